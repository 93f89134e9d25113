import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { MetaClient } from "../../src/client/index.ts";
import type { FaultyCluster } from "../../test/support/faults/faulty-cluster.ts";
import type { NodeProcess } from "../../test/support/processes/node-process.ts";
import { FatalConditionError, waitUntil } from "../../test/support/processes/wait-until.ts";
import type { Workload } from "./workload.ts";

const CHANGE_TIMEOUT_MS = 5000;
/** A node whose disk write has just failed takes a moment to exit, and may respond until then. */
const EXIT_GRACE_MS = 200;
/** The delay between readiness checks, which leaves CPU time to the starting nodes. */
const POLL_INTERVAL_MS = 200;

/** Acts as service manager and operator after faults, and checks the logs for errors that nodes repair silently. */
export class Supervisor {
  readonly corruptedNodes = new Set<NodeProcess>();
  readonly fullDiskNodes = new Set<NodeProcess>();
  readonly logEventCounts = { elections: 0, "snapshot installs": 0, rebuilds: 0, "failed starts": 0 };
  readonly #cluster: FaultyCluster;
  readonly #adminClient: MetaClient;
  /** By log file. A clock jump makes a node write more than one file. */
  readonly #bytesRead = new Map<string, number>();
  readonly #terms = new Set<string>();

  constructor(cluster: FaultyCluster, adminClient: MetaClient) {
    this.#cluster = cluster;
    this.#adminClient = adminClient;
  }

  /** Removes every fault, and waits until all nodes are ready voters of weight 1 and all clients get responses. */
  async repair(workload: Workload): Promise<void> {
    const cluster = this.#cluster;
    cluster.heal();
    for (const node of cluster.nodes) {
      cluster.getFaultEnvironment(node).update({ clockOffsetMs: 0, disk: "working" });
      if (node.isPaused) node.resume();
    }
    const sinceMs = performance.now() + EXIT_GRACE_MS;
    const ids = cluster.nodes.map(({ id }) => id);
    await waitUntil("the cluster to recover", async () => {
      await this.#checkExits();
      for (const node of cluster.nodes) if (!node.isRunning) node.start();
      const blockers = (
        await Promise.all(cluster.nodes.map((node) => this.#getNotReadyReasons(node)))
      ).flat();
      blockers.push(...workload.getStalledClients(sinceMs).map((client) => `${client} receives no response`));
      if (blockers.length > 0) {
        await sleep(POLL_INTERVAL_MS);
        throw new Error(blockers.join("\n"));
      }
      const change = { voters: ids, weights: ids.map((id) => ({ id, weight: 1 })) };
      await this.#adminClient.reconfigure(change, { timeoutMs: CHANGE_TIMEOUT_MS });
      return workload.tryWrite();
    });
    await this.checkNodes();
    this.corruptedNodes.clear();
    this.fullDiskNodes.clear();
  }

  /** Throws if a node has exited or logged an error, and no injected fault explains it. */
  async checkNodes(): Promise<void> {
    await this.#checkExits();
    for (const node of this.#cluster.nodes) this.#checkLog(node);
  }

  async #getNotReadyReasons(node: NodeProcess): Promise<string[]> {
    const { status, body } = await node.get("/v1/ready").catch(() => ({ status: 0, body: "no response" }));
    if (status === 200) return [];
    // A removed node rejoins when it is restarted.
    if (body.includes("was removed")) await node.kill();
    return [`node ${node.id}: ${body}`];
  }

  async #checkExits(): Promise<void> {
    for (const { node, code, stderr } of this.#cluster.exits.splice(0)) {
      if (code === 1 && this.fullDiskNodes.has(node) && stderr.includes("no space left")) continue;
      // The "damaged disk" fault stopped the node before corrupting its data.
      if (code === 0 && this.corruptedNodes.has(node)) continue;
      const isCleanError = code === 1 && !/^\s+at /m.test(stderr);
      if (!this.corruptedNodes.has(node) || !isCleanError)
        throw new FatalConditionError(`node ${node.id} exited with ${code ?? "a signal"}:\n${stderr}`);
      this.logEventCounts["failed starts"]++;
      await node.wipe();
    }
  }

  #readNewLines({ logDirectory }: NodeProcess): string[] {
    return readdirSync(logDirectory).flatMap((name) => {
      const file = join(logDirectory, name);
      const log = readFileSync(file);
      const [start, end] = [this.#bytesRead.get(file), log.lastIndexOf("\n") + 1];
      this.#bytesRead.set(file, end);
      return log.toString("utf8", start, end).split("\n");
    });
  }

  /**
   * A member that diverges rebuilds automatically, so only its log shows the divergence: the final digests are equal.
   */
  #checkLog(node: NodeProcess): void {
    for (const line of this.#readNewLines(node)) {
      const term = line.includes("there is a new leader") && /"term":(\d+)/.exec(line)?.[1];
      if (term) this.#terms.add(term);
      if (line.includes("caught up from a snapshot")) this.logEventCounts["snapshot installs"]++;
      const isRebuild = line.includes("kept the old files aside");
      if (isRebuild) this.logEventCounts.rebuilds++;
      const isFatal = line.includes("the node cannot go on") && !this.fullDiskNodes.has(node);
      if (!this.corruptedNodes.has(node) && (isRebuild || isFatal || line.includes("digestMismatch")))
        throw new Error(`node ${node.id} logged an error that no injected fault explains: ${line}`);
    }
    this.logEventCounts.elections = this.#terms.size;
  }
}
