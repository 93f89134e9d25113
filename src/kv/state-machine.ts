import { assert } from "../common/assert.ts";
import type { Key } from "../protocol/key.ts";
import type { KvRecord } from "../protocol/results.ts";
import { EntryApplier } from "./entry-applier.ts";
import type {
  Applier,
  ApplyBatch,
  ApplyOutcome,
  LeaseState,
  LockRequest,
  LockState,
  DigestCheckpoint,
  EntryTimestamps,
  StateSummary,
  StateView,
} from "./interfaces.ts";
import type { Lease } from "./tables/leases.ts";
import { type StoredLockRequest, encodeLockRequestKey } from "./tables/locks.ts";
import type { ReadonlySortedMap } from "./mvcc/copy-on-write-map.ts";
import { ExpiryCollector } from "./expiry-collector.ts";
import { decodeLiveRecord } from "./tables/record-rows.ts";
import type { RowChange, RowStore } from "./mvcc/row-store.ts";
import type { YieldToEventLoop } from "./mvcc/layered-view.ts";
import { encodeRecordRowKey } from "./tables/row-keys.ts";
import { PointInTimeView } from "./state-view.ts";
import { computeStateDigest, type StoredSummary, encodeSummaryRow } from "./tables/summary.ts";
import { openTables, type Tables } from "./tables/tables.ts";
import { runCoroutine, type Coroutine } from "./coroutine.ts";

export interface StateMachineOptions {
  /** The index of the last entry whose changes are in the store. */
  readonly appliedIndex: number;
  readonly cacheBytes: number;
  /** A member passes a random 32-bit number, so that clients cannot choose keys that collide in `KeyIndex`. */
  readonly hashSeed?: number | undefined;
  /** Awaited periodically during long operations. A member passes a function that lets its heartbeats be processed. */
  readonly yieldToEventLoop?: YieldToEventLoop | undefined;
}

export async function openStateMachine(store: RowStore, options: StateMachineOptions): Promise<Applier> {
  const { appliedIndex, cacheBytes, hashSeed = 0 } = options;
  const yieldToEventLoop = options.yieldToEventLoop ?? (() => Promise.resolve());
  return new StateMachine(await openTables(store, { cacheBytes, hashSeed, yieldToEventLoop }), appliedIndex);
}

/** The state that readers see, as of the last fully applied entry. */
interface PublishedState {
  readonly index: number;
  readonly summary: StoredSummary;
  readonly leases: ReadonlySortedMap<number, Lease>;
  readonly lockRequests: ReadonlySortedMap<string, StoredLockRequest>;
  readonly lockCount: number;
  readonly sessionCount: number;
  readonly nextExpiry: EntryTimestamps;
}

class StateMachine implements Applier {
  readonly #tables: Tables;
  readonly #expiryCollector: ExpiryCollector;
  #published: PublishedState;
  /** Stays set after an entry has failed, since part of it may have been applied. */
  #isApplying = false;

  constructor(tables: Tables, appliedIndex: number) {
    this.#tables = tables;
    this.#expiryCollector = new ExpiryCollector(tables);
    this.#published = this.#publish(appliedIndex);
  }

  apply(batch: ApplyBatch): ApplyOutcome | Promise<ApplyOutcome> {
    assert(
      !this.#isApplying,
      () =>
        `apply() was called for entry ${batch.index} while entry ${this.appliedIndex + 1} was being applied`,
    );
    this.#isApplying = true;
    return runCoroutine(this.#apply(batch));
  }

  flush(write: (changes: Iterable<RowChange>) => Promise<void>): Promise<void> {
    assert(
      !this.#isApplying,
      () => `flush() was called while entry ${this.appliedIndex + 1} was being applied`,
    );
    return this.#tables.rows.flush(encodeSummaryRow(this.#published.summary), write);
  }

  get unflushedBytes(): number {
    return this.#tables.rows.unflushedBytes;
  }

  get appliedIndex(): number {
    return this.#published.index;
  }

  get clusterVersion(): number {
    return this.#published.summary.clusterVersion;
  }

  get timestamps(): EntryTimestamps {
    return this.#published.summary.timestamps;
  }

  get digestCheckpoint(): DigestCheckpoint | undefined {
    return this.#published.summary.digestCheckpoint;
  }

  getNextExpiry(): EntryTimestamps {
    return this.#published.nextExpiry;
  }

  computeDigest(): string {
    return computeStateDigest(this.#published.summary);
  }

  get(key: Key): KvRecord | undefined {
    return decodeLiveRecord(
      this.#tables.rows.getPublished(encodeRecordRowKey(key)),
      this.timestamps,
      this.#published.leases,
    );
  }

  openView(): StateView {
    const { index, leases } = this.#published;
    return new PointInTimeView(this.#tables.rows.openPublishedView(), {
      index,
      timestamps: this.timestamps,
      leases,
    });
  }

  getLock(key: Key): LockState | undefined {
    return getLockState(this.#published.lockRequests, key);
  }

  getLockRequest(key: Key, ticket: number): LockRequest | undefined {
    const request = this.#published.lockRequests.get(encodeLockRequestKey(key, ticket));
    return request && toLockRequest(request);
  }

  *listLocks(): Generator<LockState> {
    const { lockRequests } = this.#published;
    let lock: LockState | undefined;
    for (const { key } of lockRequests.values()) {
      if (key !== lock?.key && (lock = getLockState(lockRequests, key))) yield lock;
    }
  }

  *listLeases(): Generator<LeaseState> {
    for (const { lease, user, ttlMs, endsAtMs } of this.#published.leases.values())
      yield { lease, user, ttlMs, endsAtMs };
  }

  getSummary(): StateSummary {
    const { summary, leases, lockCount, sessionCount } = this.#published;
    const { lastSeq, keyCount, expiringKeyCount, leasedKeyCount, dataBytes, enabledFeatures } = summary;
    return {
      clusterVersion: summary.clusterVersion,
      lastSeq,
      keyCount,
      expiringKeyCount,
      leasedKeyCount,
      dataBytes,
      leaseCount: leases.size,
      lockCount,
      sessionCount,
      enabledFeatures,
    };
  }

  *#apply(batch: ApplyBatch): Coroutine<ApplyOutcome> {
    const { counters, records, locks } = this.#tables;
    const entryApplier = new EntryApplier(this.#tables, batch);
    const results = yield* entryApplier.apply(this.#expiryCollector);
    if (entryApplier.isDigestCheckpointRequested)
      counters.digestCheckpoint = { index: batch.index, digest: computeStateDigest(this.#buildSummary()) };
    this.#published = this.#publish(batch.index);
    this.#isApplying = false;
    const outcome = { results, changes: records.takeChanges(), changedLocks: locks.takeChangedKeys() };
    batch.onApplied?.(outcome);
    return outcome;
  }

  #buildSummary(): StoredSummary {
    const { counters, rows } = this.#tables;
    const { lastSeq, lastId, keyCount, expiringKeyCount, leasedKeyCount, dataBytes } = counters;
    // Spreading `counters` would take V8's slow path once per entry.
    return {
      clusterVersion: counters.clusterVersion,
      timestamps: counters.timestamps,
      lastSeq,
      lastId,
      keyCount,
      expiringKeyCount,
      leasedKeyCount,
      dataBytes,
      enabledFeatures: counters.enabledFeatures,
      digestCheckpoint: counters.digestCheckpoint,
      rowCount: rows.rowDigest.rowCount,
      checksumSum: rows.rowDigest.checksumSum,
    };
  }

  #publish(index: number): PublishedState {
    const { rows, leases, locks, sessions } = this.#tables;
    rows.publish();
    return {
      index,
      summary: this.#buildSummary(),
      leases: leases.publish(),
      lockRequests: locks.publish(),
      lockCount: locks.count,
      sessionCount: sessions.count,
      nextExpiry: this.#expiryCollector.getNextExpiry(),
    };
  }
}

function getLockState(
  lockRequests: ReadonlySortedMap<string, StoredLockRequest>,
  key: Key,
): LockState | undefined {
  const range = lockRequests.getRange(
    encodeLockRequestKey(key, 0),
    encodeLockRequestKey(key, Number.MAX_SAFE_INTEGER),
    true,
  );
  const permits = range[0]?.[1].permits;
  if (permits === undefined) return undefined;
  return { key, permits, requests: range.map(([, request]) => toLockRequest(request)) };
}

function toLockRequest({ ticket, lease, value, token }: StoredLockRequest): LockRequest {
  return { ticket, lease, value: Buffer.from(value, "latin1"), token };
}
