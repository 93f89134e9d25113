import { assert } from "../common/assert.ts";
import { MAX_ELECTION_TICKS, type RoleContext } from "./context.ts";
import {
  hasVote,
  isSameNode,
  type Membership,
  type NodeIdentity,
  getParticipants,
  getVoters,
} from "./membership.ts";
import type { AppendAccepted, AppendRejected, HeartbeatReply } from "./messages.ts";
import { Progress } from "./progress.ts";
import { haveSameVoterConfig } from "./quorum.ts";
import { LEASE_MS } from "./read-lease.ts";
import type { LeaderStatus } from "./status.ts";

const REMOVAL_GRACE_TICKS = 2 * MAX_ELECTION_TICKS;

export interface LeaderHost {
  /** Whether this node requests a read lease while it is the leader. It honours other leaders' leases regardless. */
  readonly usesReadLease: boolean;
  /** Used only for read leases. */
  monotonicMs(): number;
  /** Creates the payload of an entry that Raft appends itself: the first entry of a term, or a membership change. */
  createNoopPayload(): Buffer;
}

/** `readQuorum` selects the voters that were the first to confirm the previous round. */
type RoundRecipients = "members" | "voters" | "readQuorum";

/** The leader role for one term: replication, commit, read confirmation, membership changes and leadership transfer. */
export class Leader implements LeaderStatus {
  readonly kind = "leader";
  readonly #context: RoleContext;
  readonly #host: LeaderHost;
  /** The origin of lease times, chosen so that they are positive. */
  readonly #leaseOriginMs: number;
  readonly #firstIndexOfTerm: number;
  readonly #progressByIncarnation = new Map<string, Progress>();
  #round = 0;
  #confirmedRound = 0;
  #requestedRound: RoundRecipients | undefined;
  #usesReadLease: boolean;
  #transfer: { readonly to: Progress; ticksLeft: number; isTimeoutNowSent: boolean } | undefined;

  constructor(context: RoleContext, host: LeaderHost) {
    this.#context = context;
    this.#host = host;
    this.#usesReadLease = host.usesReadLease;
    this.#leaseOriginMs = host.monotonicMs() - 1;
    this.#firstIndexOfTerm = context.log.lastIndex + 1;
    this.#trackMembers(context.log.committedMembership);
    this.#trackMembers(context.log.membership);
    this.append(host.createNoopPayload());
    this.#startRound("members");
  }

  get term(): number {
    return this.#context.term;
  }

  get canPropose(): boolean {
    return !this.#transfer && !this.#isRemovedFromVoters();
  }

  get canProposeConfChange(): boolean {
    const { log } = this.#context;
    const isMembershipCommitted = log.membership === log.committedMembership && !log.membership.outgoing;
    return this.canPropose && isMembershipCommitted && log.commit >= this.#firstIndexOfTerm;
  }

  get readIndex(): number {
    return Math.max(this.#context.log.commit, this.#firstIndexOfTerm);
  }

  get confirmedRound(): number {
    return this.#confirmedRound;
  }

  get hasReadLease(): boolean {
    const { log, self } = this.#context;
    const hasLease = this.#usesReadLease && hasVote(log.membership, self);
    const oldestStartMs = hasLease ? Math.max(0, this.#getLeaseClockMs() - LEASE_MS) : Infinity;
    return log.quorum.isReachedBy(
      (voter) => this.#isSelf(voter) || (this.getProgress(voter)?.leaseStartMs ?? 0) > oldestStartMs,
    );
  }

  get replicatedThrough(): number {
    let index = Infinity;
    for (const progress of this.#progressByIncarnation.values())
      index = Math.min(index, progress.replicatedThrough);
    return index;
  }

  getProgress(node: NodeIdentity): Progress | undefined {
    return this.#progressByIncarnation.get(node.incarnation);
  }

  requestRound(recipients: "voters" | "readQuorum"): number {
    if (this.#requestedRound !== "voters") this.#requestedRound = recipients;
    return this.#round + 1;
  }

  append(payload: Buffer, membership?: Omit<Membership, "version">): number {
    const { term, log } = this.#context;
    const index = log.lastIndex + 1;
    const versioned = membership && { ...membership, version: index };
    if (versioned) this.#trackMembers(versioned);
    log.append({ term, index, payload, membership: versioned });
    return index;
  }

  /** Appends a joint membership first if `next` changes the quorums. Returns the index of the appended entry. */
  proposeConfChange(next: Membership): number {
    assert(this.canProposeConfChange, () => "a membership change is already in progress");
    const voters = getVoters(this.#context.log.membership.members);
    const outgoing = haveSameVoterConfig(voters, getVoters(next.members)) ? undefined : voters;
    return this.append(this.#host.createNoopPayload(), { ...next, outgoing });
  }

  /** `target` defaults to the responsive voter with the highest `match`. Returns false if there is no target. */
  transferLeadership(target?: NodeIdentity): boolean {
    const to = target ? this.getProgress(target) : this.#selectTransferTarget();
    if (!to) return false;
    if (to !== this.#transfer?.to)
      this.#transfer = { to, ticksLeft: MAX_ELECTION_TICKS, isTimeoutNowSent: false };
    return true;
  }

  /** Returns false if the leader must step down. */
  tick(): boolean {
    for (const [incarnation, progress] of this.#progressByIncarnation) {
      progress.tick();
      if (progress.removalGraceTicks <= 0) this.#progressByIncarnation.delete(incarnation);
    }
    if (this.#transfer) {
      this.#transfer.isTimeoutNowSent = false;
      if (--this.#transfer.ticksLeft === 0) this.#transfer = undefined;
    }
    if (!this.#transfer && this.#isRemovedFromVoters()) return false;
    this.#startRound("members");
    return this.#context.log.quorum.isReachedBy(
      (voter) => this.#isSelf(voter) || this.getProgress(voter)?.isRecentlyActive === true,
    );
  }

  receive(from: NodeIdentity, message: AppendAccepted | AppendRejected | HeartbeatReply): void {
    const progress = this.getProgress(from);
    if (!progress) return;
    progress.ticksSinceLastContact = 0;
    switch (message.kind) {
      case "accepted":
        if (message.index > this.#context.log.lastIndex) return;
        progress.onAccepted(message);
        return this.advanceCommit();
      case "rejected":
        return progress.onRejected(message);
      case "heartbeatReply":
        if (message.leaseStartMs > this.#getLeaseClockMs()) return;
        progress.onHeartbeatReply(Math.min(message.round, this.#round), message.leaseStartMs);
        return this.#confirmRounds();
    }
  }

  advanceCommit(): void {
    const { log } = this.#context;
    const index = log.quorum.getQuorumValue((voter) =>
      this.#isSelf(voter) ? log.durable : (this.getProgress(voter)?.match ?? 0),
    );
    // A quorum that stores an entry of an earlier term does not make the entry safe: a candidate whose log ends in a
    // later term can still be elected and overwrite it. Committing an entry of the current term commits all earlier
    // entries (Raft dissertation, 3.6.2).
    if (index < this.#firstIndexOfTerm || index <= log.commit) return;
    log.commitThrough(index);
    if (log.membership !== log.committedMembership) return;
    if (log.membership.outgoing)
      this.append(this.#host.createNoopPayload(), { ...log.membership, outgoing: undefined });
    else if (!this.#transfer && this.#isRemovedFromVoters()) this.transferLeadership();
  }

  /** Sends the appends, heartbeats and `TimeoutNow` that have become due since the last call. */
  sendDue(): void {
    for (const progress of this.#progressByIncarnation.values()) progress.replicate();
    if (this.#requestedRound) this.#startRound(this.#requestedRound);
    const transfer = this.#transfer;
    if (transfer && !transfer.isTimeoutNowSent && transfer.to.match === this.#context.log.lastIndex) {
      transfer.isTimeoutNowSent = true;
      // Disable the lease for the rest of the term, even if the transfer times out: `TimeoutNow` may be delivered at
      // any later time, and the election that it starts overrides the followers' lease promises.
      this.#usesReadLease = false;
      this.#context.send(transfer.to.node, { kind: "takeOver", term: this.term });
    }
  }

  #startRound(recipients: RoundRecipients): void {
    const { log } = this.#context;
    this.#round++;
    this.#requestedRound = undefined;
    const usesReadQuorum = recipients === "readQuorum" && log.quorum.isReachedBy(this.#isInReadQuorum);
    const leaseStartMs = this.#usesReadLease ? Math.floor(this.#getLeaseClockMs()) : 0;
    for (const progress of this.#progressByIncarnation.values()) {
      const isRecipient = usesReadQuorum
        ? progress.isInReadQuorum
        : recipients === "members" || hasVote(log.membership, progress.node);
      if (isRecipient) progress.sendHeartbeat(this.#round, leaseStartMs);
    }
    this.#confirmRounds();
  }

  #confirmRounds(): void {
    const { quorum, membership } = this.#context.log;
    const round = quorum.getQuorumValue((voter) =>
      this.#isSelf(voter) ? this.#round : (this.getProgress(voter)?.round ?? 0),
    );
    if (round <= this.#confirmedRound) return;
    this.#confirmedRound = round;
    // The periodic heartbeat goes to all members, so the read quorum is reselected at least once per tick.
    for (const progress of this.#progressByIncarnation.values()) {
      progress.isInReadQuorum = progress.round >= round && hasVote(membership, progress.node);
    }
  }

  readonly #isInReadQuorum = (voter: NodeIdentity): boolean =>
    this.#isSelf(voter) || this.getProgress(voter)?.isInReadQuorum === true;

  #getLeaseClockMs(): number {
    return this.#host.monotonicMs() - this.#leaseOriginMs;
  }

  #trackMembers(membership: Membership): void {
    for (const progress of this.#progressByIncarnation.values()) {
      progress.removalGraceTicks = Math.min(progress.removalGraceTicks, REMOVAL_GRACE_TICKS);
    }
    for (const member of getParticipants(membership)) {
      if (this.#isSelf(member)) continue;
      const { id, incarnation } = member;
      const progress =
        this.getProgress(member) ??
        new Progress(this.#context, { id, incarnation }, this.#context.log.lastIndex + 1);
      progress.removalGraceTicks = Infinity;
      this.#progressByIncarnation.set(incarnation, progress);
    }
  }

  #selectTransferTarget(): Progress | undefined {
    return getVoters(this.#context.log.membership.members)
      .flatMap((voter) => this.getProgress(voter) ?? [])
      .filter((progress) => progress.isResponsive)
      .sort((a, b) => b.match - a.match || a.ticksSinceLastContact - b.ticksSinceLastContact)[0];
  }

  /** Whether this leader's own removal or demotion is committed. */
  #isRemovedFromVoters(): boolean {
    const { log, self } = this.#context;
    return log.membership === log.committedMembership && !hasVote(log.membership, self);
  }

  #isSelf(node: NodeIdentity): boolean {
    return isSameNode(node, this.#context.self);
  }
}
