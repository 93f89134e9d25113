import { assert, assertDefined } from "../common/assert.ts";
import { Candidate } from "./candidate.ts";
import {
  type Effect,
  MAX_ELECTION_TICKS,
  MIN_ELECTION_TICKS,
  type RoleContext,
  type Vote,
} from "./context.ts";
import { compareLogIds, type Entry, type LogId } from "./entry.ts";
import { Follower } from "./follower.ts";
import { Leader, type LeaderHost } from "./leader.ts";
import type { RaftLog } from "./log.ts";
import { hasVote, isSameNode, type Membership, type NodeIdentity, getParticipants } from "./membership.ts";
import type { RaftMessage, VoteReply, VoteRequest } from "./messages.ts";
import { PROMISE_MS } from "./read-lease.ts";
import type { LeaderStatus, RaftStatus, ReadonlyRaftLog } from "./status.ts";

/** Messages that wait for a vote write are dropped above this count. Raft tolerates message loss. */
const MAX_DEFERRED_MESSAGES = 256;

/** The callbacks that `Raft` needs from its host. All are synchronous. */
export interface RaftHost extends LeaderHost {
  /** In [0, 1). */
  random(): number;
  /** Whether any local request waits for commits. */
  needsCommitNotification(): boolean;
  mayCampaign(): boolean;
}

/** The methods of `Raft` that change its state. */
export type RaftCommand = Exclude<keyof Raft, keyof RaftStatus>;

/** Read access to `Raft`, plus the listed commands. */
export type RaftHandle<Commands extends RaftCommand> = RaftStatus & Pick<Raft, Commands>;

/**
 * The Raft state machine: terms, votes and role transitions. The host calls commands, then executes `takeEffects` and
 * writes `takeUnstableEntries`. The methods of this class are the only way to change the role objects and the log.
 * It has no timers, disk or network, and reads the host's clock only for read leases.
 */
export class Raft implements RaftStatus {
  readonly self: NodeIdentity;
  readonly #log: RaftLog;
  #vote: Vote;
  #savedVote: Vote;
  /** Undefined while the node waits for a leader or for its election timeout. */
  #role: Leader | Follower | Candidate | undefined;
  #ticksToElection = 0;
  #ticksSinceLeader = 0;
  /** The remaining ticks for which this pre-candidate lets another candidate go first. */
  #yieldTicks = 0;
  /** Until this time the node neither votes nor campaigns, except in a leadership transfer. See `read-lease.ts`. */
  #promiseEndMs: number;
  #isInstalling = false;
  #effects: Effect[] = [];
  #deferredMessages: Effect[] = [];
  readonly #host: RaftHost;

  /** Takes ownership of `log`: the caller must not change it afterwards. */
  constructor(self: NodeIdentity, log: RaftLog, vote: Vote, host: RaftHost) {
    this.self = self;
    this.#log = log;
    this.#vote = this.#savedVote = vote;
    this.#host = host;
    // A lease promise is sent only after its term is durable, so a node in term 0 has made none. No lease depends on a
    // sole voter's promise, because a leader without a vote does not use a lease.
    const hasOtherVoter = getParticipants(log.membership).some(
      (member) => hasVote(log.membership, member) && !isSameNode(member, self),
    );
    this.#promiseEndMs = vote.term > 0 && hasOtherVoter ? host.monotonicMs() + PROMISE_MS : -Infinity;
    this.#resetElectionTimer();
    // An installed snapshot can have a later term than the vote that was durable when the process stopped.
    if (log.last.term > vote.term) this.#enterTerm(log.last.term);
  }

  get term(): number {
    return this.#vote.term;
  }

  get log(): ReadonlyRaftLog {
    return this.#log;
  }

  get leaderStatus(): LeaderStatus | undefined {
    return this.#leaderRole;
  }

  get leader(): NodeIdentity | undefined {
    if (this.#role?.kind === "follower") return this.#role.leader;
    return this.leaderStatus && this.self;
  }

  get isCandidate(): boolean {
    return this.#role?.kind === "candidate";
  }

  get promiseRemainingMs(): number {
    return Math.max(0, this.#promiseEndMs - this.#host.monotonicMs());
  }

  /** Appends an entry and returns its index. Requires `leaderStatus.canPropose`. */
  propose(payload: Buffer): number {
    return this.#requireLeaderRole().append(payload);
  }

  /** Starts a change to `next` and returns the index of its first entry. Requires `leaderStatus.canProposeConfChange`. */
  proposeConfChange(next: Membership): number {
    return this.#requireLeaderRole().proposeConfChange(next);
  }

  /** Returns the number of a heartbeat round that starts after this call. Requires `leaderStatus`. */
  requestReadRound(recipients: "voters" | "readQuorum"): number {
    return this.#requireLeaderRole().requestRound(recipients);
  }

  /** Makes the leader send commit updates to `follower` without waiting for an append. Ignored on other nodes. */
  requestCommitNotification(follower: NodeIdentity): void {
    this.#leaderRole?.getProgress(follower)?.requestCommitNotification();
  }

  /**
   * Starts a leadership transfer. `target` defaults to the responsive voter with the highest `match`. Returns false if
   * this node is not the leader or there is no target.
   */
  transferLeadership(target?: NodeIdentity): boolean {
    return this.#leaderRole?.transferLeadership(target) ?? false;
  }

  /** Drops the committed entries through `throughIndex`. The host purges the log store. */
  compactLog(throughIndex: number): void {
    this.#log.purgeThrough(throughIndex);
  }

  /** Frees the memory of the durable entries through `throughIndex`. They remain readable from the log store. */
  evictCachedEntries(throughIndex: number): void {
    this.#log.evictCachedEntries(throughIndex);
  }

  takeEffects(): Effect[] {
    this.#leaderRole?.sendDue();
    const effects = this.#effects;
    this.#effects = [];
    return effects;
  }

  /** Returns the entries to persist, once the current term is durable. Call `onEntriesSaved` after the write. */
  takeUnstableEntries(): Entry[] {
    return this.#vote === this.#savedVote ? this.#log.takeUnstableEntries() : [];
  }

  onEntriesSaved(): void {
    this.#log.markSubmittedStable();
    if (this.#role?.kind === "leader") this.#role.advanceCommit();
    else if (this.#role?.kind === "follower") this.#role.onEntriesSaved();
  }

  onVoteSaved(vote: Vote): void {
    if (vote !== this.#vote) return;
    this.#savedVote = vote;
    this.#effects.push(...this.#deferredMessages);
    this.#deferredMessages = [];
    this.#checkElection();
  }

  tick(): void {
    if (this.#role?.kind === "leader") {
      if (!this.#role.tick()) this.stepDown();
      return;
    }
    this.#ticksSinceLeader++;
    this.#yieldTicks = Math.max(0, this.#yieldTicks - 1);
    if (--this.#ticksToElection <= 0) {
      this.stepDown();
      this.campaign();
    } else if (this.#role?.kind === "candidate") {
      this.#role.requestVotes();
      this.#checkElection();
    }
  }

  /** Stops leading, following or campaigning, within the same term. */
  stepDown(): void {
    this.#role = undefined;
    this.#resetElectionTimer();
  }

  /** Starts a pre-vote, unless the node has a leader or is already a candidate. */
  campaign(): void {
    if (this.#role || !this.#mayCampaign()) return;
    if (this.promiseRemainingMs > 0) return void this.#effects.push({ kind: "retryCampaign" });
    this.#role = new Candidate(this.#createRoleContext(), "preVote");
    this.#resetElectionTimer();
    this.#checkElection();
  }

  receive(from: NodeIdentity, message: RaftMessage): void {
    if (message.kind === "vote") return this.#onVoteRequest(from, message);
    if (message.kind === "voteReply") return this.#onVoteReply(from, message);
    if (message.term < this.term) {
      // The reply informs a deposed leader of the later term.
      if (message.kind === "heartbeat")
        this.#send(from, { kind: "heartbeatReply", term: this.term, round: 0, leaseStartMs: 0 });
      return;
    }
    if (message.term > this.term) this.#enterTerm(message.term);
    switch (message.kind) {
      case "accepted":
      case "rejected":
      case "heartbeatReply":
        return this.#leaderRole?.receive(from, message);
      case "heartbeat":
        if (message.leaseStartMs > 0) this.#promiseEndMs = this.#host.monotonicMs() + PROMISE_MS;
        return this.#becomeFollower(from).onHeartbeat(message);
      case "append":
        if (!this.#isInstalling) this.#becomeFollower(from).onAppend(message);
        return;
      case "needSnapshot":
        return this.#becomeFollower(from).onNeedSnapshot(message);
      case "takeOver":
        if (this.#mayCampaign()) this.#becomeCandidate("transfer");
        return;
    }
  }

  /**
   * Returns whether the snapshot that ends at `last` is still needed. If so, appends are ignored until
   * `finishSnapshotInstall`, because the installation would drop entries that were acknowledged meanwhile.
   */
  beginSnapshotInstall(last: LogId): boolean {
    if (this.leaderStatus) return false;
    if (last.index > this.#log.commit && !this.#log.matchTerm(last)) {
      if (this.isCandidate) this.stepDown();
      this.#isInstalling = true;
      return true;
    }
    this.#log.commitThrough(last.index);
    if (this.#role?.kind === "follower") this.#role.acknowledgeCommitted();
    return false;
  }

  finishSnapshotInstall(last: LogId, membership: Membership): void {
    this.#isInstalling = false;
    this.#log.reset(last, membership);
    if (last.term > this.term) this.#enterTerm(last.term);
    if (this.#role?.kind === "follower") this.#role.acknowledgeCommitted();
  }

  /**
   * Appends a membership without consensus, in a new term above `aboveTerm`. Only bootstrap and forced recovery call
   * this, and they must ensure that no other node calls it for the same cluster and epoch.
   */
  forceNewCluster(membership: Omit<Membership, "version">, payload: Buffer, aboveTerm: number): void {
    assert(!this.#isInstalling, () => "forceNewCluster was called during a snapshot installation");
    this.#enterTerm(Math.max(this.term, aboveTerm) + 1, this.self);
    const index = this.#log.lastIndex + 1;
    this.#log.append({ term: this.term, index, payload, membership: { ...membership, version: index } });
  }

  get #leaderRole(): Leader | undefined {
    return this.#role?.kind === "leader" ? this.#role : undefined;
  }

  #requireLeaderRole(): Leader {
    return assertDefined(this.#leaderRole, "the leader role");
  }

  #onVoteRequest(from: NodeIdentity, request: VoteRequest): void {
    const { term, pre } = request;
    const createRejection = (): VoteReply => ({ kind: "voteReply", term: this.term, pre, granted: false });
    // A partitioned node must not depose a leader that the other voters can still reach.
    const isBoundToLeader = this.#inLeaderLease() || this.promiseRemainingMs > 0;
    // A transfer is exempt, because the leader disables its lease before it sends `TimeoutNow`.
    if (term < this.term || (isBoundToLeader && !request.transfer))
      return this.#send(from, createRejection());
    if (!pre && term > this.term) this.#enterTerm(term);

    const logComparison = compareLogIds(request.last, this.#log.last);
    const { votedFor } = this.#vote;
    const canGrant = term > this.term || (!pre && (!votedFor || isSameNode(votedFor, from)));
    if (logComparison < 0 || !canGrant) {
      this.#send(from, createRejection());
      // Neither node has a leader and the local log is more up to date, so campaign without waiting for the timeout.
      if (pre && logComparison < 0) this.campaign();
      return;
    }
    if (!pre) {
      if (!votedFor) this.#setVote({ term, votedFor: from });
      this.stepDown();
    } else if ((logComparison > 0 || from.id < this.self.id) && this.#role?.kind === "candidate") {
      if (this.#role.yieldOnce()) this.#yieldTicks = 2;
    }
    this.#send(from, { kind: "voteReply", term, pre, granted: true });
  }

  #onVoteReply(from: NodeIdentity, reply: VoteReply): void {
    // A granted pre-vote carries a term that has not started yet.
    if (reply.term > this.term && !reply.granted) return this.#enterTerm(reply.term);
    if (this.#role?.kind !== "candidate") return;
    this.#role.recordVote(from, reply);
    this.#checkElection();
  }

  #checkElection(): void {
    if (this.#role?.kind !== "candidate" || !this.#role.hasWon) return;
    if (this.#role.pre) {
      if (this.#yieldTicks === 0) this.#becomeCandidate("vote");
    } else if (this.#vote === this.#savedVote) {
      this.#role = new Leader(this.#createRoleContext(), this.#host);
    }
  }

  #becomeCandidate(stage: "vote" | "transfer"): void {
    this.#enterTerm(this.term + 1, this.self);
    this.#role = new Candidate(this.#createRoleContext(), stage);
    this.#resetElectionTimer();
  }

  #becomeFollower(leader: NodeIdentity): Follower {
    assert(!this.leaderStatus, () => `node ${leader.id} also leads term ${this.term}`);
    if (this.#role?.kind !== "follower") {
      this.#role = new Follower(this.#createRoleContext(), leader, () =>
        this.#host.needsCommitNotification(),
      );
    }
    this.#ticksSinceLeader = 0;
    this.#resetElectionTimer();
    return this.#role;
  }

  /** The lease is one tick shorter than the minimum election timeout, because nodes do not tick at the same time. */
  #inLeaderLease(): boolean {
    if (this.#role?.kind === "follower") return this.#ticksSinceLeader < MIN_ELECTION_TICKS - 1;
    return this.leaderStatus !== undefined;
  }

  /** Until its removal is committed, a voter may be the only node whose log can win (Raft dissertation, 4.2.2). */
  #mayCampaign(): boolean {
    const isVoter =
      hasVote(this.#log.membership, this.self) || hasVote(this.#log.committedMembership, this.self);
    return isVoter && !this.#isInstalling && this.#host.mayCampaign();
  }

  #enterTerm(term: number, votedFor?: NodeIdentity): void {
    if (this.leaderStatus) this.#resetElectionTimer();
    this.#role = undefined;
    this.#setVote({ term, votedFor });
  }

  #setVote(vote: Vote): void {
    this.#vote = vote;
    this.#effects.push({ kind: "saveVote", vote });
  }

  #resetElectionTimer(): void {
    const rangeTicks = MAX_ELECTION_TICKS - MIN_ELECTION_TICKS + 1;
    this.#ticksToElection = MIN_ELECTION_TICKS + Math.floor(this.#host.random() * rangeTicks);
  }

  /** Defers `message` until the current term and vote are durable, so that a crash cannot revert what was sent. */
  #send(to: NodeIdentity, message: RaftMessage): void {
    if (this.#vote === this.#savedVote) this.#effects.push({ kind: "send", to, message });
    else if (this.#deferredMessages.length < MAX_DEFERRED_MESSAGES)
      this.#deferredMessages.push({ kind: "send", to, message });
  }

  #createRoleContext(): RoleContext {
    return {
      self: this.self,
      term: this.term,
      log: this.#log,
      send: (to, message) => this.#send(to, message),
      emit: (effect) => this.#effects.push(effect),
    };
  }
}
