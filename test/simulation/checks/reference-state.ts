import { assertDefined } from "../../../src/common/assert.ts";
import type { Applier } from "../../../src/kv/interfaces.ts";
import { openStateMachine } from "../../../src/kv/state-machine.ts";
import { decodePayload } from "../../../src/node/log/payload.ts";
import type { Key } from "../../../src/protocol/key.ts";
import type { Change, CommandResult, KvRecord } from "../../../src/protocol/results.ts";
import type { LogId } from "../../../src/raft/entry.ts";
import { MemoryRowStore } from "../../support/memory-row-store.ts";
import type { Simulation } from "../fakes/simulation.ts";
import type { KnownEntry } from "./entry-tree.ts";
import { Violation } from "./violation.ts";

/** The changes that one committed entry made, and the records after it. */
export interface AppliedEntry {
  readonly entry: KnownEntry;
  readonly previous: AppliedEntry | undefined;
  readonly changes: readonly Change[];
  readonly records: ReadonlyMap<Key, KvRecord>;
}

type OnApplied = (
  writeRequest: Buffer,
  results: readonly CommandResult[],
  appliedEntry: AppliedEntry,
) => void;

/**
 * The reference model: the committed log applied to a state machine that never crashes, flushes or installs a snapshot.
 */
export class ReferenceState {
  /** Maps a lease id to the simulated time at which the expiry or revocation of that lease was committed. */
  readonly leaseEndTimesMs = new Map<number, number>();
  readonly #simulation: Simulation;
  readonly #onApplied: OnApplied;
  readonly #appliedEntries: AppliedEntry[][] = [];
  #stateMachine: Applier | undefined;
  #last: AppliedEntry | undefined;
  #leases: number[] = [];
  #queue = Promise.resolve();

  constructor(simulation: Simulation, onApplied: OnApplied) {
    this.#simulation = simulation;
    this.#onApplied = onApplied;
  }

  /** Applies `entry` asynchronously. The apply completes before the scheduler's next event. */
  commit(entry: KnownEntry): void {
    this.#queue = this.#queue.then(() => this.#apply(entry));
    this.#simulation.scheduler.spawn(() => this.#queue);
  }

  getAppliedEntry({ term, index }: LogId): AppliedEntry {
    const appliedEntry = this.#appliedEntries[index]?.find(({ entry }) => entry.term === term);
    return assertDefined(appliedEntry, `the outcome of entry ${index}`);
  }

  async #apply(entry: KnownEntry): Promise<void> {
    if (this.#last?.entry !== entry.parent) await this.#replayThrough(entry.parent!);
    const stateMachine = this.#stateMachine!;
    const { writeRequests, results, changes } = await applyEntry(stateMachine, entry);
    if ((entry.digest ??= stateMachine.computeDigest()) !== stateMachine.computeDigest()) {
      throw new Violation(
        "StateDiverged",
        `a member's state at ${entry.index} differs from the reference state`,
      );
    }
    const appliedEntry = {
      entry,
      previous: this.#last,
      changes,
      records: applyChanges(this.#last?.records, changes),
    };
    (this.#appliedEntries[entry.index] ??= []).push(appliedEntry);
    this.#last = appliedEntry;
    writeRequests.forEach((writeRequest, index) =>
      this.#onApplied(writeRequest, results[index]!, appliedEntry),
    );

    const leases = [...stateMachine.listLeases()].map(({ lease }) => lease);
    for (const lease of this.#leases) {
      if (!leases.includes(lease)) this.leaseEndTimesMs.set(lease, this.#simulation.nowMs);
    }
    this.#leases = leases;
  }

  /**
   * Rebuilds the state machine from the log. Needed at the start, and after a forced recovery discards committed
   * entries.
   */
  async #replayThrough(last: KnownEntry): Promise<void> {
    this.#stateMachine = await openStateMachine(new MemoryRowStore(), {
      appliedIndex: 0,
      cacheBytes: 1024,
      yieldToEventLoop: () => Promise.resolve(),
    });
    const log: KnownEntry[] = [];
    for (let entry = last; entry.parent; entry = entry.parent) log.push(entry);
    for (const entry of log.reverse()) await applyEntry(this.#stateMachine, entry);
    this.#last = last.parent && this.getAppliedEntry(last);
  }
}

async function applyEntry(stateMachine: Applier, { index, payload }: KnownEntry) {
  const { timeMs, leaseClockMs, proposals } = decodePayload(payload);
  if (timeMs < stateMachine.timestamps.timeMs || leaseClockMs < stateMachine.timestamps.leaseClockMs) {
    throw new Violation("TimeWentBack", `entry ${index} has an earlier timestamp than the previous entry`);
  }
  const writeRequests = proposals.flatMap((proposal) => proposal.submissions);
  const outcome = await stateMachine.apply({
    index,
    timeMs,
    leaseClockMs,
    writeRequests,
  });
  return { writeRequests, results: outcome.results, changes: outcome.changes };
}

function applyChanges(
  before: AppliedEntry["records"] = new Map(),
  changes: readonly Change[],
): AppliedEntry["records"] {
  if (changes.length === 0) return before;
  const records = new Map(before);
  for (const { key, current } of changes) {
    if (current) records.set(key, current);
    else records.delete(key);
  }
  return records;
}
