import type { DigestCheckpoint, StateSummary } from "../../kv/interfaces.ts";
import type { LogId } from "../../raft/entry.ts";
import type { Member, Membership } from "../../raft/membership.ts";
import type { Identity } from "./disk.ts";

export type AlarmKind =
  | "quorumLost"
  | "deadVoter"
  | "diskSpace"
  | "diskStalled"
  | "clockSkew"
  | "digestMismatch"
  | "damaged"
  | "otherCluster"
  | "writesSetAside";

export interface Alarm {
  readonly kind: AlarmKind;
  /** The problem and its remedy. Never contains keys, values or secrets. */
  readonly message: string;
}

/** A stable code for each cause of unreadiness. If several causes apply, the first in this list is reported. */
export type NotReadyCode =
  | "stopping"
  | "removed"
  | "dataUnusable"
  | "notMember"
  | "awaitingClearance"
  | "recoveryPending"
  | "quorumLost"
  | "noLeader"
  | "installingSnapshot"
  | "diskStalled"
  | "noQuorumContact"
  | "overloaded"
  | "diskSpace";

/** This node's view of another member. */
export interface PeerStatus {
  readonly id: number;
  readonly alive: boolean;
  /** The time since the last contact. Undefined if there has been none since this node started. */
  readonly msSinceLastContact: number | undefined;
  /** From the member's last status report. Undefined while the member is unreachable. */
  readonly appliedIndex: number | undefined;
  readonly release: string | undefined;
  /** The last entry that the member has acknowledged. Defined only on the leader. */
  readonly matched: LogId | undefined;
}

/** Gathered once, from memory, and then rendered as JSON, gRPC, four-letter text, metrics or the console. */
export interface NodeStatus {
  readonly identity: Identity;
  readonly release: string;
  readonly phase: "founding" | "joining" | "waiting" | "member" | "removed" | "stopping";
  readonly role: "leader" | "follower" | "candidate" | "learner";
  /** The reason why the node cannot serve requests, or undefined if it can. */
  readonly notReady: string | undefined;
  /** The machine-readable form of `notReady`, defined exactly when `notReady` is. No external API exposes it. */
  readonly notReadyCode: NotReadyCode | undefined;
  readonly term: number;
  readonly leader: Member | undefined;
  readonly lastLog: LogId;
  readonly commitIndex: number;
  readonly applied: LogId;
  /** The stored state, which is also the snapshot. */
  readonly flushed: LogId;
  readonly flushedAtMs: number | undefined;
  readonly flushedState: StateSummary;
  readonly purged: LogId;
  readonly logBytes: number;
  /** The committed membership. */
  readonly membership: Membership;
  readonly peers: readonly PeerStatus[];
  /** How many more live voters may fail, in the worst case, without the loss of the quorum. */
  readonly failuresTolerated: number;
  readonly alarms: readonly Alarm[];
  readonly state: StateSummary;
  readonly digestCheckpoint: DigestCheckpoint | undefined;
  readonly diskSpace: { readonly freeBytes: number; readonly totalBytes: number } | undefined;
  readonly flushing: boolean;
  readonly installingSnapshot: boolean;
  readonly pendingWrites: number;
  readonly uptimeMs: number;
  /** Since this node started. */
  readonly leaderChanges: number;
}
