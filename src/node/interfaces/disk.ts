import type { Row, RowChange, RowStore } from "../../kv/mvcc/row-store.ts";
import type { Vote } from "../../raft/context.ts";
import type { Entry, LogId } from "../../raft/entry.ts";
import type { Membership, NodeIdentity } from "../../raft/membership.ts";

export interface Identity extends NodeIdentity {
  /** Empty until the node has bootstrapped a cluster or been admitted to one. */
  readonly clusterId: string;
  /** Set by import and restore. Only directories with the same `fingerprint` bootstrap a cluster together. */
  readonly bootstrapSource?:
    { readonly kind: "import" | "restore"; readonly fingerprint: string } | undefined;
}

export type { Vote };

/** The last log entry that a state includes, and the membership at that entry. */
export interface Checkpoint {
  readonly applied: LogId;
  readonly membership: Membership;
}

/** A complete state at one checkpoint. Iterating `rows` throws if any row is missing or corrupt. Must be closed. */
export interface Snapshot {
  readonly checkpoint: Checkpoint;
  readonly rows: AsyncIterable<Row[]>;
  close(): Promise<void>;
}

/** The contents of the log when it was opened. */
export interface StoredLog {
  /** The id of the last purged entry. */
  readonly purged: LogId;
  readonly lastIndex: number;
  /** The first entry of each term after `purged`. */
  readonly termStarts: readonly LogId[];
  /** The memberships in the entries after `purged`, in log order. */
  readonly memberships: readonly Membership[];
  /** The last persisted commit index, which may be lower than the actual one. */
  readonly commit: number;
}

/**
 * A write is durable when it resolves, and the caller must not start a write while another is in flight. After a
 * rejection (WRITE_FAILED) the store accepts no further write.
 */
export interface LogStore {
  readonly stored: StoredLog;
  /** Throws DATA_DAMAGED if the entry is missing or fails its checksum. */
  read(index: number): Entry;
  /** Atomically replaces everything from the first entry's index on. With no entries, records only `commit`. */
  append(entries: readonly Entry[], commit: number): Promise<void>;
  /** Deletes the entries up to and including `through`. Disk space is reclaimed in the background. */
  purge(through: LogId): Promise<void>;
  /** Drops every entry. The log then continues after `purged`. */
  reset(purged: LogId): Promise<void>;
  /** The total size of the stored payloads, to within a few percent. */
  readonly bytes: number;
}

export interface StateStore extends RowStore {
  /** The checkpoint of the latest completed write or installation. */
  readonly checkpoint: Checkpoint;
  /** One atomic, durable write. Consumes `changes` in chunks, so that it does not block the event loop. */
  write(changes: Iterable<RowChange>, checkpoint: Checkpoint): Promise<void>;
  /** Returns the stored rows and their checkpoint, which are consistent even while a write is in flight. */
  snapshot(): Snapshot;
  /** Copies `snapshot` to disk without changing the current state. A failure removes the partial copy. */
  stage(snapshot: Snapshot): Promise<StagedState>;
}

export interface StagedState {
  /**
   * Replaces the current state, atomically and durably. Reads work throughout, first from the old state and then from
   * the new; views of the old state then fail with UNAVAILABLE. The caller resets the log next, also after a crash.
   */
  install(): Promise<void>;
  discard(): Promise<void>;
}

/** The reason why a data directory is quarantined. */
export interface QuarantineReason {
  /** `superseded`: the data is intact, but a forced recovery has evicted the node. */
  readonly kind: "damaged" | "superseded";
  readonly reason: string;
}

/** A member's data directory. */
export interface Disk {
  /**
   * When set, `identity` is a new incarnation that is not persisted yet, the stores appear empty, and nothing may be
   * written before `reinitialize`. The cluster id and the local metadata keep their old values if those were readable.
   */
  readonly quarantineReason: QuarantineReason | undefined;
  readonly identity: Identity;
  readonly vote: Vote;
  /** The serialized `LocalMetadata`. Initially empty. */
  readonly localMetadata: string;
  readonly log: LogStore;
  readonly state: StateStore;
  saveClusterId(clusterId: string): Promise<void>;
  /** May be called while other writes are in flight. Votes are persisted in call order. */
  saveVote(vote: Vote): Promise<void>;
  saveLocalMetadata(json: string): Promise<void>;
  /** Makes a release that does not support `version` reject the data directory before it changes any file. */
  saveClusterVersion(version: number): Promise<void>;
  /**
   * Records the log's last index, so that a lost tail is detected. Truncating the log lowers the mark automatically.
   */
  saveHighWaterMark(): Promise<void>;
  /** From the next start on, the directory opens with `quarantineReason` set. */
  markQuarantined(reason: QuarantineReason): Promise<void>;
  /** Quarantines the old files, creates empty stores for `identity`, and returns the quarantine directory. */
  reinitialize(): Promise<string>;
  /** If the log is on a separate file system, reports the file system with less free space. */
  getDiskSpace(): Promise<{ readonly freeBytes: number; readonly totalBytes: number }>;
}
