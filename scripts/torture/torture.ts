import { setTimeout as sleep } from "node:timers/promises";
import { connect, type MetaClient, MetaError } from "../../src/client/index.ts";
import { assertDefined } from "../../src/common/assert.ts";
import { Random } from "../../test/simulation/fakes/random.ts";
import { getDistinctDigests } from "../../test/support/faults/digests.ts";
import { FaultyCluster } from "../../test/support/faults/faulty-cluster.ts";
import type { NodeProcess } from "../../test/support/processes/node-process.ts";
import { checkHistory } from "./checks/check-history.ts";
import { DATA_LOSS_FAULTS, type Fault, FAULTS, RETAINED_LOG_BYTES } from "./faults.ts";
import type { History } from "./history.ts";
import { Recorder } from "./recorder.ts";
import { Supervisor } from "./supervisor.ts";
import { Workload } from "./workload.ts";

const NODE_COUNT = 5;
/** Each round's history is checked and dropped, so a long run fails early and needs no more memory than a short one. */
const ROUND_MS = 30_000;
const MAX_REPORTED_VIOLATIONS = 10;
/** Small, so that a stalled flush blocks the apply path within one episode. */
const FLUSH_BYTES = 16 * 1024;

export interface JournalEntry {
  readonly elapsedMs: number;
  readonly message: string;
}

/** One run: rounds of client load, each with episodes of overlapping faults that are followed by a repair. */
export class TortureRun {
  readonly cluster = new FaultyCluster(({ id }) => ({
    // The supervisor reads every line.
    log: { file: { limit: 0 } },
    raft_config: {
      read_mode: id % 2 === 0 ? "lease" : "quorum",
      flush_interval: 300,
      flush_size: FLUSH_BYTES,
      keep_log_size: RETAINED_LOG_BYTES,
      catch_up_log_size: RETAINED_LOG_BYTES,
    },
  }));
  readonly journal: JournalEntry[] = [];
  /** By fault kind. */
  readonly injectedFaultCounts = new Map<string, number>();
  readonly checkedCounts = { completed: 0, rejected: 0, unknown: 0, "watch events": 0, "lock grants": 0 };
  /** The history of the current round. */
  history: History | undefined;
  #supervisor: Supervisor | undefined;
  readonly #seed: number;
  readonly #random: Random;
  /** Faults are drawn without replacement, so that a short run has many kinds. */
  #remainingFaultKinds: string[] = [];

  constructor(seed: number) {
    this.#seed = seed;
    this.#random = new Random(seed);
  }

  get faultCount(): number {
    return this.injectedFaultCounts.values().reduce((sum, count) => sum + count, 0);
  }

  get logEventCounts(): Record<string, number> {
    return this.#supervisor?.logEventCounts ?? {};
  }

  /** Throws when a guarantee is violated. */
  async run(durationMs: number): Promise<void> {
    await this.cluster.bootstrap(NODE_COUNT);
    const adminClient = await connect({ endpoints: this.cluster.endpoints, timeoutMs: 60_000 });
    try {
      const supervisor = (this.#supervisor = new Supervisor(this.cluster, adminClient));
      const endMs = performance.now() + durationMs;
      for (let round = 1; round === 1 || performance.now() < endMs; round++) {
        await this.#runRound(round, Math.min(endMs, performance.now() + ROUND_MS), supervisor, adminClient);
      }
    } finally {
      await adminClient.close();
    }
  }

  async #runRound(
    round: number,
    endMs: number,
    supervisor: Supervisor,
    adminClient: MetaClient,
  ): Promise<void> {
    const recorder = new Recorder(`round-${round}`);
    this.history = recorder.history;
    const workload = await Workload.start(this.cluster.nodes, recorder, new Random(this.#seed + round));
    try {
      await supervisor.repair(workload);
      do {
        await this.#runEpisode(supervisor, adminClient);
        this.#appendToJournal("repair");
        await supervisor.repair(workload);
      } while (performance.now() < endMs);
      await workload.finish();
    } finally {
      await workload.close();
    }

    const violations = checkHistory(recorder.history);
    if (violations.length > 0) throw new Error(violations.slice(0, MAX_REPORTED_VIOLATIONS).join("\n"));
    const digests = await getDistinctDigests(this.cluster.nodes);
    if (digests.length !== 1)
      throw new Error(`the members have different final digests: ${digests.join(", ")}`);
    await supervisor.checkNodes();
    this.#updateCheckedCounts(recorder.history);
    this.#appendToJournal(
      `round ${round} passed; so far ${this.faultCount} faults and ${this.checkedCounts.completed} completed calls`,
    );
    await adminClient.deletePrefix(`round-${round}/`);
  }

  /**
   * Each fault has its own `Random`, because its number of draws depends on the cluster's state and must not change the
   * sequence of later faults.
   */
  async #runEpisode({ corruptedNodes, fullDiskNodes }: Supervisor, adminClient: MetaClient): Promise<void> {
    const { cluster } = this;
    const leader = await cluster.waitForLeader();
    for (const kind of this.#pickFaultKinds()) {
      const random = new Random(this.#random.integer(0, 2 ** 31));
      const shuffledNodes = random.toShuffled(cluster.nodes);
      const primaryTarget = random.drawBoolean(0.5) ? leader : random.pick(shuffledNodes);
      const targets: [NodeProcess, ...NodeProcess[]] = [
        primaryTarget,
        ...shuffledNodes.filter((node) => node !== primaryTarget),
      ];
      const fault: Fault = assertDefined(FAULTS[kind] ?? DATA_LOSS_FAULTS[kind], kind);
      try {
        this.#appendToJournal(
          `${kind}: ${await fault({ cluster, adminClient, random, targets, corruptedNodes, fullDiskNodes })}`,
        );
        this.injectedFaultCounts.set(kind, (this.injectedFaultCounts.get(kind) ?? 0) + 1);
      } catch (error) {
        if (!(error instanceof MetaError)) throw error;
        this.#appendToJournal(`${kind}, not counted: ${error.message}`);
      }
      await sleep(this.#random.logUniform(100, 2500));
    }
    // Some episodes exceed the connection timeouts as well as the election timeout.
    await sleep(this.#random.logUniform(300, 12_000));
  }

  #pickFaultKinds(): string[] {
    const random = this.#random;
    if (this.#remainingFaultKinds.length === 0)
      this.#remainingFaultKinds = random.toShuffled(Object.keys(FAULTS));
    const kinds = this.#remainingFaultKinds.splice(0, random.integer(1, 3));
    return random.drawBoolean(0.25) ? [random.pick(Object.keys(DATA_LOSS_FAULTS)), ...kinds] : kinds;
  }

  #updateCheckedCounts({ callGroups, increments, watches, lockHolds }: History): void {
    for (const { outcome } of [...callGroups.flat(), ...increments]) this.checkedCounts[outcome.kind]++;
    this.checkedCounts["watch events"] += Object.values(watches).flat().length;
    this.checkedCounts["lock grants"] += lockHolds.length;
  }

  #appendToJournal(message: string): void {
    const elapsedMs = performance.now();
    this.journal.push({ elapsedMs, message });
    console.log(`${(elapsedMs / 1000).toFixed(1).padStart(7)} s  ${message}`);
  }
}
