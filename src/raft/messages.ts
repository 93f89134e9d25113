import type { Entry, LogId } from "./entry.ts";

/** A pre-vote (`pre`) asks whether the sender could win `term`, and changes no node's term or vote. */
export interface VoteRequest {
  readonly kind: "vote";
  readonly term: number;
  readonly pre: boolean;
  /** The election is part of a leadership transfer, so voters may grant it despite recent contact with the leader. */
  readonly transfer: boolean;
  readonly last: LogId;
}

export interface VoteReply {
  readonly kind: "voteReply";
  readonly term: number;
  readonly pre: boolean;
  readonly granted: boolean;
}

export interface Append {
  readonly kind: "append";
  readonly term: number;
  readonly previous: LogId;
  /** Contiguous entries, starting directly after `previous`. */
  readonly entries: readonly Entry[];
  readonly commit: number;
}

/** The sender's log matches the leader's through `index`, on disk. */
export interface AppendAccepted {
  readonly kind: "accepted";
  readonly term: number;
  readonly index: number;
  /** The sender has requests that wait for commits, so the leader must send commit updates before the next append. */
  readonly eager: boolean;
}

/** The sender's log does not contain the leader's entry at `index`, and cannot match beyond `hint`. */
export interface AppendRejected {
  readonly kind: "rejected";
  readonly term: number;
  readonly index: number;
  readonly hint: LogId;
}

/** `commit` never exceeds the index that the receiver has acknowledged. Round 0 only updates it and gets no reply. */
export interface Heartbeat {
  readonly kind: "heartbeat";
  readonly term: number;
  readonly round: number;
  readonly commit: number;
  /** The send time on the leader's lease clock. A value above 0 requests the lease promise (see `read-lease.ts`). */
  readonly leaseStartMs: number;
}

export interface HeartbeatReply {
  readonly kind: "heartbeatReply";
  readonly term: number;
  readonly round: number;
  /** The heartbeat's `leaseStartMs` if the sender has made the lease promise, otherwise 0. */
  readonly leaseStartMs: number;
}

/** The entries that the receiver needs are purged: it must pull a snapshot that reaches `index`. */
export interface NeedSnapshot {
  readonly kind: "needSnapshot";
  readonly term: number;
  readonly index: number;
}

/** Leadership transfer: the receiver starts an election immediately. */
export interface TimeoutNow {
  readonly kind: "takeOver";
  readonly term: number;
}

export type RaftMessage =
  | VoteRequest
  | VoteReply
  | Append
  | AppendAccepted
  | AppendRejected
  | Heartbeat
  | HeartbeatReply
  | NeedSnapshot
  | TimeoutNow;
