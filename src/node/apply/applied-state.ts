import type { Clock } from "../../common/clock.ts";
import type { Applier, ApplyOutcome, StateSummary } from "../../kv/interfaces.ts";
import { openStateMachine } from "../../kv/state-machine.ts";
import { FIRST_CLUSTER_VERSION } from "../../protocol/cluster-version.ts";
import type { Entry } from "../../raft/entry.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { Checkpoint, Disk } from "../interfaces/disk.ts";
import type { RandomSource, NodeSettings, Timings } from "../interfaces/environment.ts";
import { decodePayload, type Proposal } from "../log/payload.ts";
import type { Scheduler } from "../scheduler.ts";

/** Applying yields to the event loop after this many bytes, so that a long replay does not delay heartbeats. */
const MAX_BYTES_PER_ITERATION = 2 * 1024 * 1024;
const ENTRY_OVERHEAD_BYTES = 512;
/**
 * A flush delays the log's fsyncs. All members apply the same entries, so they would flush at the same time and delay
 * every quorum. Each flush therefore lowers its size and age thresholds by a random fraction up to this value.
 */
const MAX_FLUSH_JITTER = 0.25;

export function loadStateMachine({
  disk,
  clock,
  random,
  settings: { cacheBytes },
}: Pick<AppliedStateDependencies, "disk" | "clock" | "random" | "settings">): Promise<Applier> {
  const yieldToEventLoop = (): Promise<void> => new Promise((resolve) => clock.setImmediate(resolve));
  return openStateMachine(disk.state, {
    appliedIndex: disk.state.checkpoint.applied.index,
    cacheBytes,
    hashSeed: Math.floor(random.fraction() * 2 ** 30),
    yieldToEventLoop,
  });
}

export interface AppliedStateDependencies {
  readonly raft: RaftStatus;
  readonly scheduler: Pick<Scheduler, "onResolved" | "waitUntil" | "wake">;
  readonly disk: Pick<Disk, "saveClusterVersion" | "state">;
  readonly clock: Clock;
  readonly random: RandomSource;
  readonly timings: Timings;
  readonly settings: Pick<NodeSettings, "cacheBytes" | "flushAgeMs" | "flushBytes">;
  /** Called in the iteration in which the entry's changes become readable. */
  readonly onEntryApplied: (entry: Entry, proposals: readonly Proposal[], outcome: ApplyOutcome) => void;
}

/** Applies committed entries to the state machine, and flushes its changes by size or age. */
export class AppliedState {
  machine: Applier;
  /** The last applied entry, and the membership at that entry. */
  position: Checkpoint;
  flushedAtMs: number | undefined;
  flushedSummary: StateSummary;
  readonly #dependencies: AppliedStateDependencies;
  #isApplying = false;
  #isFlushing = false;
  #isReplacing = false;
  /** The thresholds for the next flush. Undefined while there are no unflushed changes. */
  #flushDue: { readonly atMs: number; readonly bytes: number } | undefined;
  #flushRequestedThrough = 0;
  #savedClusterVersion = FIRST_CLUSTER_VERSION;
  #isSavingClusterVersion = false;

  constructor(dependencies: AppliedStateDependencies, machine: Applier) {
    this.#dependencies = dependencies;
    this.machine = machine;
    this.position = dependencies.disk.state.checkpoint;
    this.flushedSummary = machine.getSummary();
  }

  get isFlushing(): boolean {
    return this.#isFlushing;
  }

  /** The state store is being replaced, so `machine` must not be read. */
  get isReplacing(): boolean {
    return this.#isReplacing;
  }

  /** Applies only durable entries, so the flushed state is never ahead of the log. */
  applyCommitted(): void {
    const { raft, settings, scheduler } = this.#dependencies;
    const through = Math.min(raft.log.commit, raft.log.durable);
    let budgetBytes = MAX_BYTES_PER_ITERATION;
    while (!this.#isApplying && !this.#isReplacing) {
      this.#saveClusterVersion();
      this.#flushIfDue();
      const isFull =
        this.machine.unflushedBytes >= settings.flushBytes &&
        (this.#isFlushing || this.#isSavingClusterVersion);
      if (isFull || this.position.applied.index >= through) return;
      if (budgetBytes <= 0) return scheduler.wake();
      const entry = raft.log.getEntry(this.position.applied.index + 1);
      budgetBytes -= entry.payload.length + ENTRY_OVERHEAD_BYTES;
      this.#applyEntry(entry);
    }
  }

  /** Resolves once everything applied so far is durable. */
  async flush(): Promise<void> {
    const { disk, scheduler } = this.#dependencies;
    const { index } = this.position.applied;
    this.#flushRequestedThrough = index;
    await scheduler.waitUntil(() => disk.state.checkpoint.applied.index >= index && !this.#isReplacing);
  }

  /** Runs `swap` while nothing is being applied or flushed. `swap` returns whether it replaced the stored state. */
  async replace(swap: () => Promise<boolean>, onReplaced: () => void): Promise<void> {
    const { disk, clock, random, settings, scheduler } = this.#dependencies;
    this.#isReplacing = true;
    await scheduler.waitUntil(() => !this.#isApplying && !this.#isFlushing);
    if (await swap()) {
      this.machine = await loadStateMachine({ disk, clock, random, settings });
      this.position = disk.state.checkpoint;
      this.flushedSummary = this.machine.getSummary();
      this.#flushDue = undefined;
      onReplaced();
    }
    this.#isReplacing = false;
    scheduler.wake();
  }

  #applyEntry(entry: Entry): void {
    const { timeMs, leaseClockMs, proposals } = decodePayload(entry.payload);
    const writeRequests = proposals.flatMap((proposal) => proposal.submissions);
    const onApplied = (outcome: ApplyOutcome): void => this.#onApplied(entry, proposals, outcome);
    const applying = this.machine.apply({
      index: entry.index,
      timeMs,
      leaseClockMs,
      writeRequests,
      onApplied,
    });
    if (!(applying instanceof Promise)) return;
    this.#isApplying = true;
    this.#dependencies.scheduler.onResolved(applying, () => {
      this.#isApplying = false;
    });
  }

  #onApplied(entry: Entry, proposals: readonly Proposal[], outcome: ApplyOutcome): void {
    const applied = { term: entry.term, index: entry.index };
    this.position = { applied, membership: entry.membership ?? this.position.membership };
    this.#flushDue ??= this.#planFlush();
    this.#dependencies.onEntryApplied(entry, proposals, outcome);
  }

  #saveClusterVersion(): void {
    const { clusterVersion } = this.machine;
    if (clusterVersion <= this.#savedClusterVersion || this.#isSavingClusterVersion) return;
    const { disk, scheduler } = this.#dependencies;
    this.#isSavingClusterVersion = true;
    scheduler.onResolved(disk.saveClusterVersion(clusterVersion), () => {
      this.#savedClusterVersion = clusterVersion;
      this.#isSavingClusterVersion = false;
    });
  }

  #planFlush() {
    const { clock, settings, random } = this.#dependencies;
    const jitterFactor = 1 - MAX_FLUSH_JITTER * random.fraction();
    return {
      atMs: clock.monotonicMs() + settings.flushAgeMs * jitterFactor,
      bytes: settings.flushBytes * jitterFactor,
    };
  }

  #flushIfDue(): void {
    // An older release must find the version marker before it can find a state of that version.
    if (this.#isFlushing || this.#isSavingClusterVersion || !this.#flushDue) return;
    const { disk, clock, scheduler, timings } = this.#dependencies;
    const startedAtMs = clock.monotonicMs();
    const isDue =
      this.machine.unflushedBytes >= this.#flushDue.bytes ||
      startedAtMs >= this.#flushDue.atMs ||
      disk.state.checkpoint.applied.index < this.#flushRequestedThrough;
    if (!isDue) return;
    const { position } = this;
    const summary = this.machine.getSummary();
    this.#isFlushing = true;
    this.#flushDue = undefined;
    scheduler.onResolved(
      this.machine.flush((changes) => disk.state.write(changes, position)),
      () => {
        this.#isFlushing = false;
        this.flushedAtMs = clock.wallMs();
        this.flushedSummary = summary;
        timings.recordStateFlush(clock.monotonicMs() - startedAtMs);
      },
    );
  }
}
