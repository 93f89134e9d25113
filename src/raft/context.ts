import type { RaftLog } from "./log.ts";
import type { NodeIdentity } from "./membership.ts";
import type { RaftMessage } from "./messages.ts";

/** Time is counted in ticks, and a leader sends a heartbeat on each. */
export const MIN_ELECTION_TICKS = 5;
export const MAX_ELECTION_TICKS = 10;

export interface Vote {
  readonly term: number;
  readonly votedFor: NodeIdentity | undefined;
}

/** An action that Raft requires its host to perform. */
export type Effect =
  | { readonly kind: "send"; readonly to: NodeIdentity; readonly message: RaftMessage }
  /** Persist `vote`, then call `Raft.onVoteSaved`. */
  | { readonly kind: "saveVote"; readonly vote: Vote }
  /** A lease promise prevented a campaign. Call `Raft.campaign` again after `promiseRemainingMs`. */
  | { readonly kind: "retryCampaign" }
  | { readonly kind: "pullSnapshot"; readonly from: NodeIdentity; readonly index: number }
  /** This node acknowledged the committed entry at `index`, and its log no longer contains that entry. */
  | { readonly kind: "logReverted"; readonly index: number };

/** The part of `Raft` that a role object uses. A role object lasts for at most one term. */
export interface RoleContext {
  readonly self: NodeIdentity;
  readonly term: number;
  readonly log: RaftLog;
  send(to: NodeIdentity, message: RaftMessage): void;
  emit(effect: Effect): void;
}
