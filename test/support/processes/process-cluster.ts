import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { assertDefined } from "../../../src/common/assert.ts";
import { NodeProcess, type Settings } from "./node-process.ts";
import { type PortBlock, reservePorts } from "./ports.ts";
import { waitUntil } from "./wait-until.ts";

/** Settings for every node, or a function that computes them per node. */
export type ExtraSettings = Settings | ((node: NodeProcess) => Settings);

/** Real `meta` processes on loopback, under one temporary directory. */
export class ProcessCluster {
  readonly directory = mkdtempSync(join(tmpdir(), "meta-cluster-"));
  readonly nodes: NodeProcess[] = [];
  readonly #portBlocks: PortBlock[] = [];
  readonly #settings: ExtraSettings;

  constructor(settings: ExtraSettings = {}) {
    this.#settings = settings;
  }

  node(id: number): NodeProcess {
    return assertDefined(
      this.nodes.find((node) => node.id === id),
      `node ${id}`,
    );
  }

  /** The nodes that are running and not paused. */
  get activeNodes(): NodeProcess[] {
    return this.nodes.filter((node) => node.isRunning && !node.isPaused);
  }

  get endpoints(): string[] {
    return this.nodes.map((node) => node.grpcAddress);
  }

  async allocatePorts(): Promise<PortBlock["ports"]> {
    const block = await reservePorts();
    this.#portBlocks.push(block);
    return block.ports;
  }

  /** Creates a node without starting it. `single` and `join` are unset unless the settings include them. */
  async create(id: number, settings: ExtraSettings = {}): Promise<NodeProcess> {
    const ports = await this.allocatePorts();
    const node = new NodeProcess(id, join(this.directory, `${this.nodes.length}-node-${id}`), ports);
    for (const extra of [this.#settings, settings])
      node.configure(typeof extra === "function" ? extra(node) : extra);
    this.nodes.push(node);
    return node;
  }

  /** Creates nodes without starting them. Each has the others in `join`, and the first also has `single`. */
  async createAll(ids: readonly number[]): Promise<NodeProcess[]> {
    const nodes: NodeProcess[] = [];
    for (const id of ids) nodes.push(await this.create(id));
    for (const node of nodes) {
      const others = nodes.filter((other) => other !== node).map((other) => other.raftAddress);
      node.configure({ raft_config: { single: node === nodes[0], join: others } });
    }
    return nodes;
  }

  /** Starts nodes 1 to `size`, and waits until each is ready and reports all of them as voters. */
  async bootstrap(size: number): Promise<this> {
    const ids = Array.from({ length: size }, (_, index) => index + 1);
    for (const node of await this.createAll(ids)) node.start();
    await this.waitUntilReady();
    await this.waitForVoters(ids);
    return this;
  }

  /** Starts a node that joins through the others, and waits until it is ready. */
  async add(id: number, settings: ExtraSettings = {}): Promise<NodeProcess> {
    const join = this.nodes.map((node) => node.raftAddress);
    return (await this.create(id, settings)).configure({ raft_config: { join } }).start().waitUntilReady();
  }

  async waitUntilReady(): Promise<void> {
    await Promise.all(this.activeNodes.map((node) => node.waitUntilReady()));
  }

  /** Waits until an active node is the leader in the highest term that any active node reports, and returns it. */
  waitForLeader(): Promise<NodeProcess> {
    return waitUntil("a leader", async () => {
      const nodes = this.activeNodes;
      const statuses = await Promise.all(nodes.map((node) => node.getStatus()));
      const term = Math.max(...statuses.map((status) => status.current_term));
      return nodes[statuses.findIndex((status) => status.is_leader && status.current_term === term)];
    });
  }

  async getFollowers(): Promise<NodeProcess[]> {
    const leader = await this.waitForLeader();
    return this.activeNodes.filter((node) => node !== leader);
  }

  /** Waits until each active node in `roles` reports exactly `roles` as the committed membership. */
  async waitForRoles(roles: Record<number, string>): Promise<void> {
    await waitUntil(`the members ${JSON.stringify(roles)}`, async () => {
      const roleViews = await Promise.all(
        this.activeNodes.filter((node) => node.id in roles).map((node) => node.getRoles()),
      );
      if (roleViews.length > 0 && roleViews.every((view) => isDeepStrictEqual(view, roles))) return true;
      throw new Error(`the nodes report ${JSON.stringify(roleViews)}`);
    });
  }

  waitForVoters(ids: readonly number[]): Promise<void> {
    return this.waitForRoles(Object.fromEntries(ids.map((id) => [id, "voter"])));
  }

  async killAll(): Promise<void> {
    await Promise.all(this.nodes.map((node) => node.kill()));
  }

  formatDiagnostics(): string {
    return this.nodes.map((node) => node.formatDiagnostics()).join("\n");
  }

  async close(): Promise<void> {
    await this.killAll();
    for (const block of this.#portBlocks) block.release();
    rmSync(this.directory, { recursive: true, force: true });
  }
}
