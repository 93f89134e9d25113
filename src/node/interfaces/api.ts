import type { Cancel } from "../../common/clock.ts";
import type { StateReader } from "../../kv/interfaces.ts";
import type { UpgradeOutcome } from "../../protocol/cluster-version.ts";
import type {
  MembershipReport,
  Reconfiguration,
  ReconfigurationOutcome,
} from "../../protocol/reconfiguration.ts";
import type { CommandResult } from "../../protocol/results.ts";
import type { Entry, LogId } from "../../raft/entry.ts";
import type { Member, Membership } from "../../raft/membership.ts";
import type { WatchHub } from "../watches/watch-hub.ts";
import type { Snapshot } from "./disk.ts";
import type { NodeStatus } from "./status.ts";

export interface WriteOptions {
  readonly timeoutMs: number;
  /** Whether the write may increase the stored data. Such a write is rejected when the disk is nearly full. */
  readonly addsData: boolean;
  /** Called just before the write is sent to the leader. If it returns true, the write is dropped. */
  readonly isCancelled?: (() => boolean) | undefined;
}

export interface RecoveryReport {
  /** The members of the new cluster, the most up-to-date log first. */
  readonly survivors: readonly { id: number; role: string; lastLog: LogId; commitIndex: number }[];
  readonly dropped: readonly number[];
  /** A description of the data that the recovery may lose. */
  readonly possibleLoss: string;
  readonly done: boolean;
}

/** The interface of a node for the client and admin ports. `by` identifies the requester in log messages. */
export interface NodeApi {
  /**
   * Replicates one encoded, validated write request through the current leader. After a rejection with OUTCOME_UNKNOWN
   * the write may have been applied. After any other (UNAVAILABLE, OVERLOADED, CANCELLED, DISK_FULL) it is never
   * applied.
   */
  write(writeRequest: Buffer, options: WriteOptions): Promise<readonly CommandResult[]>;
  /**
   * Resolves once `state` contains every write that was acknowledged before this call. Rejects with UNAVAILABLE after
   * three election timeouts. Concurrent callers share one promise and one round of messages.
   */
  ensureLinearizable(): Promise<void>;
  /** May be stale without `ensureLinearizable`. Throws UNAVAILABLE if the node cannot serve. Do not retain it. */
  readonly state: StateReader;
  readonly watches: WatchHub;
  /** Returns a snapshot of everything that this node has applied. Works without a quorum. */
  createSnapshot(): Promise<Snapshot>;
  /** Returns the log entries after `index`, including uncommitted entries. */
  getEntriesAfter(index: number): Entry[];
  /** Persists the applied state now. */
  flush(): Promise<void>;
  /** Reports an error from a read of `state`. After DATA_DAMAGED the node stops serving and rebuilds its data. */
  onReadError(error: unknown): void;

  getStatus(): NodeStatus;
  readonly id: number;
  readonly leader: Member | undefined;
  /** The committed membership. */
  readonly membership: Membership;
  getMembershipReport(): MembershipReport;
  /** Calls `listener` after the leader or the committed membership has changed, and when a shutdown starts. */
  onClusterChange(listener: () => void): Cancel;

  /** Works on any member, and resolves once the change is committed. */
  reconfigure(
    change: Reconfiguration,
    by: string,
    isCancelled?: () => boolean,
  ): Promise<ReconfigurationOutcome>;
  /** Works on any member. Raises the cluster version to the highest that all members support. */
  upgradeCluster(by: string): Promise<UpgradeOutcome>;
  /**
   * Starts a transfer and returns the target's id, by default the next voter by id. Throws NOT_LEADER on a follower.
   */
  transferLeadership(to: number | undefined, by: string): number;
  /** Forces a new cluster of exactly the members in `keep`, after the loss of the quorum. */
  recover(keep: readonly number[], dryRun: boolean, by: string): Promise<RecoveryReport>;
}
