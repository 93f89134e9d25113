import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { assertDefined } from "../../../src/common/assert.ts";
import type { NodeProcess } from "../processes/node-process.ts";
import { type ExtraSettings, ProcessCluster } from "../processes/process-cluster.ts";
import type { ProcessResult } from "../processes/program.ts";
import { Proxy } from "./proxy.ts";
import { FaultEnvironment } from "./fault-environment.ts";

type Nodes = readonly NodeProcess[];

interface Link {
  readonly from: NodeProcess;
  readonly to: NodeProcess;
  readonly proxy: Proxy;
}

const getRaftPort = (node: NodeProcess) => node.raftPort;

/** A cluster with network, clock and disk fault injection that needs no root. Client connections are unaffected. */
export class FaultyCluster extends ProcessCluster {
  /** The results of the processes that exited for any reason but SIGKILL. */
  readonly exits: (ProcessResult & { readonly node: NodeProcess })[] = [];
  readonly #faultEnvironments = new Map<NodeProcess, FaultEnvironment>();
  #links: Link[] = [];

  /** A `fence_command` that checks whether the nodes' processes have exited. */
  get fenceCommand(): string[] {
    return [process.execPath, join(import.meta.dirname, "pid-fence.mjs"), this.directory];
  }

  override async create(id: number, settings: ExtraSettings = {}): Promise<NodeProcess> {
    const node = await super.create(id, settings);
    const faultEnvironment = new FaultEnvironment(node.directory);
    for (const other of this.#faultEnvironments.keys()) {
      this.#links.push({ from: node, to: other, proxy: await Proxy.listen(getRaftPort(other)) });
      this.#links.push({ from: other, to: node, proxy: await Proxy.listen(getRaftPort(node)) });
    }
    this.#faultEnvironments.set(node, faultEnvironment);

    const start = node.start.bind(node);
    node.start = (flags, options) => {
      this.#updateRoutes(node);
      start(flags, { ...options, env: { ...faultEnvironment.processEnv, ...options?.env } });
      const { program } = node;
      writeFileSync(join(this.directory, `pid-${id}`), String(program.pid));
      void program.exited.then((outcome) => {
        if (program.exitSignal !== "SIGKILL") this.exits.push({ ...outcome, node });
        this.#updateRoutes();
      });
      return node;
    };
    return node;
  }

  getFaultEnvironment(node: NodeProcess): FaultEnvironment {
    return assertDefined(this.#faultEnvironments.get(node), `the fault environment of node ${node.id}`);
  }

  /** Blocks the connections that `senders` open to `receivers`. The opposite direction is unaffected. */
  block(senders: Nodes, receivers: Nodes): void {
    for (const proxy of this.#getProxies(senders, receivers)) proxy.block();
    this.#updateRoutes();
  }

  /** Blocks both directions. A node in neither `side` nor `otherSide` stays connected to both. */
  partition(side: Nodes, otherSide: Nodes = this.nodes.filter((node) => !side.includes(node))): void {
    this.block(side, otherSide);
    this.block(otherSide, side);
  }

  delay(senders: Nodes, receivers: Nodes, delayMs: number): void {
    for (const proxy of this.#getProxies(senders, receivers)) proxy.delayMs = delayMs;
  }

  /** Removes every partition and delay. */
  heal(): void {
    for (const { proxy } of this.#links) proxy.heal();
    this.#updateRoutes();
  }

  override async close(): Promise<void> {
    await this.killAll();
    for (const { proxy } of this.#links) proxy.close();
    this.#links = [];
    this.#faultEnvironments.clear();
    await super.close();
  }

  #getProxies(senders: Nodes, receivers: Nodes): Proxy[] {
    return this.#links
      .filter(({ from, to }) => senders.includes(from) && receivers.includes(to))
      .map(({ proxy }) => proxy);
  }

  /** Bypasses the proxy to a stopped node, because its peers detect the exit by ECONNREFUSED. */
  #updateRoutes(startingNode?: NodeProcess): void {
    for (const [node, faultEnvironment] of this.#faultEnvironments) {
      const routes = this.#links
        .filter(
          ({ from, to, proxy }) => from === node && (to.isRunning || to === startingNode || proxy.isBlocked),
        )
        .map(({ to, proxy }) => [getRaftPort(to), proxy.port] as const);
      faultEnvironment.update({ proxyPorts: Object.fromEntries(routes) });
    }
  }
}
