/** Read-only views of the Raft objects. Other directories change them only through the commands of `Raft`. */
import type { Entry, LogId } from "./entry.ts";
import type { Membership, NodeIdentity } from "./membership.ts";
import type { Quorum } from "./quorum.ts";

export interface ReadonlyRaftLog {
  /** The id of the last purged entry. */
  readonly purged: LogId;
  readonly lastIndex: number;
  readonly last: LogId;
  readonly commit: number;
  /** The index through which the local log is on disk. */
  readonly durable: number;
  /** The latest membership. A membership takes effect when it is appended. */
  readonly membership: Membership;
  readonly committedMembership: Membership;
  /** The quorum rule of `membership`. */
  readonly quorum: Quorum;
  /** Returns undefined if `index` is above `lastIndex` or below `purged.index`. */
  termAt(index: number): number | undefined;
  idAt(index: number): LogId;
  /** Whether the log contains `logId`. A purged index matches any term: it was committed, so every leader has it. */
  matchTerm(logId: LogId): boolean;
  getEntry(index: number): Entry;
}

/** The leader's view of one follower. */
export interface ProgressStatus {
  /** The follower's durable log matches the leader's through this index. */
  readonly match: number;
  /** The latest heartbeat round that the follower replied to. */
  readonly round: number;
  /** The follower replied, or was added, within the maximum election timeout. */
  readonly isRecentlyActive: boolean;
  /** The follower has replied to a heartbeat in this term, and was in contact within the minimum election timeout. */
  readonly isResponsive: boolean;
}

/** There is one object per term of leadership, so comparing references detects a change of leadership. */
export interface LeaderStatus {
  readonly term: number;
  /** False during a leadership transfer, which needs a fixed last index, and after the leader's own removal. */
  readonly canPropose: boolean;
  /** False while a membership change is in progress, and until the leader has committed an entry of its term. */
  readonly canProposeConfChange: boolean;
  /** Once a new round is confirmed, every write that any leader has acknowledged so far is at or below this index. */
  readonly readIndex: number;
  /** A quorum still followed this leader after this round had started. */
  readonly confirmedRound: number;
  /** No other leader can have been elected yet, so `readIndex` needs no round. Always true for a sole voter. */
  readonly hasReadLease: boolean;
  /** No recently active follower needs the entries through this index. */
  readonly replicatedThrough: number;
  getProgress(node: NodeIdentity): ProgressStatus | undefined;
}

export interface RaftStatus {
  readonly self: NodeIdentity;
  readonly log: ReadonlyRaftLog;
  readonly term: number;
  /** Defined while this node is the leader. */
  readonly leaderStatus: LeaderStatus | undefined;
  /** The known leader of the current term, which may be this node. */
  readonly leader: NodeIdentity | undefined;
  readonly isCandidate: boolean;
  /** For how much longer a lease promise prevents this node from voting and campaigning. */
  readonly promiseRemainingMs: number;
}
