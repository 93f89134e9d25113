import type { Key, KeyRange } from "../protocol/key.ts";
import type { Change, CommandResult, KeyedRecord, KvRecord } from "../protocol/results.ts";
import type { RowChange } from "./mvcc/row-store.ts";

/** The two clocks that the leader writes into each entry. Neither decreases along the log. */
export interface EntryTimestamps {
  /** Cluster time in epoch ms, for TTLs. */
  readonly timeMs: number;
  /** Advanced only by leaders' monotonic time, for leases. */
  readonly leaseClockMs: number;
}

/** The contents of one committed log entry. */
export interface ApplyBatch extends EntryTimestamps {
  readonly index: number;
  readonly writeRequests: readonly Buffer[];
  /** Called synchronously when the changes become readable, so that no view can be opened between the two events. */
  onApplied?(outcome: ApplyOutcome): void;
}

export interface ApplyOutcome {
  /** Indexed by write request. */
  readonly results: readonly (readonly CommandResult[])[];
  /** In the order in which they were applied. */
  readonly changes: readonly Change[];
  /** The names of the locks whose holders or waiters changed. */
  readonly changedLocks: readonly Key[];
}

/** The state as of one log index. Must be closed. */
export interface StateView {
  readonly index: number;
  get(key: Key): KvRecord | undefined;
  /** Yields the records in key order, in chunks of bounded size. */
  list(range: KeyRange, limit?: number): AsyncIterable<KeyedRecord[]>;
  /** Returns the first `limit` keys attached to `lease`, in key order. */
  listLeasedKeys(lease: number, limit: number): Promise<Key[]>;
  close(): Promise<void>;
}

/** A holder of a lock, or a waiter for it. */
export interface LockRequest {
  readonly ticket: number;
  readonly lease: number;
  readonly value: Buffer;
  /** The fencing token. Undefined until the lock is granted. */
  readonly token: number | undefined;
}

export interface LockState {
  readonly key: Key;
  readonly permits: number;
  /** Holders, then waiters, in the order of their tickets. */
  readonly requests: readonly LockRequest[];
}

export interface LeaseState {
  readonly lease: number;
  readonly user: string;
  readonly ttlMs: number;
  /** The expiry time on the lease clock. */
  readonly endsAtMs: number;
}

export interface StateSummary {
  readonly clusterVersion: number;
  readonly lastSeq: number;
  readonly keyCount: number;
  readonly expiringKeyCount: number;
  readonly leasedKeyCount: number;
  /** The total size of all keys and values. */
  readonly dataBytes: number;
  readonly leaseCount: number;
  readonly lockCount: number;
  readonly sessionCount: number;
  readonly enabledFeatures: readonly string[];
}

export interface DigestCheckpoint {
  readonly index: number;
  readonly digest: string;
}

/**
 * The applied state. Reads never return a partially applied command, or a record that is expired at the applied time.
 * Reading a stored row that fails its checksum throws DATA_DAMAGED.
 */
export interface StateReader {
  readonly appliedIndex: number;
  readonly clusterVersion: number;
  readonly timestamps: EntryTimestamps;
  get(key: Key): KvRecord | undefined;
  openView(): StateView;
  getLock(key: Key): LockState | undefined;
  /** Looks up one holder or waiter without iterating over the lock's queue. */
  getLockRequest(key: Key, ticket: number): LockRequest | undefined;
  listLocks(): Iterable<LockState>;
  listLeases(): Iterable<LeaseState>;
  getSummary(): StateSummary;
  /** Returns the digest of all replicated state as of `appliedIndex`. */
  computeDigest(): string;
}

/** The state machine interface for a member, or for an offline tool that replays a log. */
export interface Applier extends StateReader {
  /**
   * Returns a promise only if the entry needs a range scan or yields to the event loop. Until the promise settles,
   * readers see the state before `batch`, and neither `apply` nor `flush` may be called.
   */
  apply(batch: ApplyBatch): ApplyOutcome | Promise<ApplyOutcome>;
  /** Returns, for each clock, the earliest time at which an entry would delete expired data, or Infinity. */
  getNextExpiry(): EntryTimestamps;
  /** The digest at the latest `noteDigest` command. */
  readonly digestCheckpoint: DigestCheckpoint | undefined;
  /** The memory used by changes that have not been passed to a flush. */
  readonly unflushedBytes: number;
  /**
   * Synchronously captures all unflushed changes and passes them to `write`, which must store them atomically. `apply`
   * may be called during a flush. Flushes must not overlap.
   */
  flush(write: (changes: Iterable<RowChange>) => Promise<void>): Promise<void>;
}
