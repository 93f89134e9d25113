import { findMember, type Membership, getParticipants } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { PeerStatusReport } from "./peer-status-report.ts";

/** Tracks whether this node is a member. Only committed memberships count: the local one, or a peer's newer one. */
export class LocalMembershipState {
  readonly #raft: RaftStatus;
  /** The newest membership that is known to exclude this node. */
  #lastExcludingMembership = { epoch: 0, version: 0 };
  /** The peer report with the newest committed membership. */
  #newestPeerReport: PeerStatusReport | undefined;
  /** The newest committed membership for which a peer has reported that `recover` mode is off or may have ended. */
  #lastNonRecoverMembership: MembershipId | undefined;
  #hasServed = false;

  constructor(raft: RaftStatus) {
    this.#raft = raft;
  }

  get isInMembership(): boolean {
    const { log, self } = this.#raft;
    const { epoch, version } = log.committedMembership;
    const isOutdated =
      this.#lastExcludingMembership.epoch === epoch && this.#lastExcludingMembership.version > version;
    return !isOutdated && findMember(log.committedMembership, self) !== undefined;
  }

  /** Whether this node is in the committed membership with a role other than `joining`. */
  get isMember(): boolean {
    const { log, self } = this.#raft;
    return this.isInMembership && findMember(log.committedMembership, self)?.role !== "joining";
  }

  get wasRemoved(): boolean {
    return !this.isInMembership && this.#lastExcludingMembership.version > 0;
  }

  /** Whether, since it started, this node has been a member while it was caught up with the leader. */
  get hasServed(): boolean {
    return this.#hasServed;
  }

  /** A node that is removed while it is running does not rejoin until it is restarted. */
  get mustJoin(): boolean {
    return !this.isMember && !this.#hasServed;
  }

  /**
   * Whether no membership in this node's log or in a peer's report ends `recover` mode. The end may be committed
   * without this node's knowledge, and from then on restarted nodes do not wait for clearance.
   */
  get isRecoverModeCertain(): boolean {
    const { membership, committedMembership } = this.#raft.log;
    const isLogged = [membership, committedMembership].every(({ watchdog }) => watchdog.mode === "recover");
    return isLogged && this.getNewestMembership().isInRecoverMode;
  }

  /**
   * Returns the newest committed membership, local or reported by a peer. A node that this node clears may start a
   * recovery without contacting another peer, so it needs this value.
   */
  getNewestMembership(): PeerStatusReport["newestMembership"] {
    const { version, epoch, watchdog } = this.#raft.log.committedMembership;
    const own = { version, epoch, isInRecoverMode: watchdog.mode === "recover" };
    const known = this.#getNewerPeerReport()?.newestMembership ?? own;
    return this.#mayHaveEndedAfter(known) ? { ...known, isInRecoverMode: false } : known;
  }

  /** Returns the ids that a recovery must keep or fence. A lagging node's log may not contain all current voters. */
  getKnownIds(): number[] {
    const { membership, committedMembership } = this.#raft.log;
    const reportedIds = this.#getNewerPeerReport()?.knownIds ?? [];
    const logged = [committedMembership, membership].flatMap(getParticipants).map(({ id }) => id);
    return [...new Set([...logged, ...reportedIds])];
  }

  /** Call it when the node has applied everything that a leader had committed at some time after the node started. */
  onCaughtUp(): void {
    this.#hasServed ||= this.isMember;
  }

  onPeerReport(peer: PeerStatusReport): void {
    const { log, self } = this.#raft;
    const { membership } = peer;
    if (!this.#newestPeerReport || isNewer(peer.newestMembership, this.#newestPeerReport.newestMembership))
      this.#newestPeerReport = peer;
    if (
      !peer.newestMembership.isInRecoverMode &&
      (!this.#lastNonRecoverMembership || isNewer(peer.newestMembership, this.#lastNonRecoverMembership))
    )
      this.#lastNonRecoverMembership = peer.newestMembership;
    if (membership.epoch !== log.committedMembership.epoch || membership.members.includes(self.incarnation))
      return;
    if (
      membership.epoch !== this.#lastExcludingMembership.epoch ||
      membership.version > this.#lastExcludingMembership.version
    ) {
      this.#lastExcludingMembership = { epoch: membership.epoch, version: membership.version };
    }
  }

  /** Whether a membership after `known`, in this node's log or in a peer's, ends `recover` mode. */
  #mayHaveEndedAfter(known: MembershipId): boolean {
    const { membership } = this.#raft.log;
    if (membership.watchdog.mode !== "recover" && isNewer(membership, known)) return true;
    // A node that has caught up has missed no change, and an end that was truncated must not block recovery forever.
    return (
      !this.#hasServed &&
      this.#lastNonRecoverMembership !== undefined &&
      !isNewer(known, this.#lastNonRecoverMembership)
    );
  }

  #getNewerPeerReport(): PeerStatusReport | undefined {
    const peer = this.#newestPeerReport;
    return peer && isNewer(peer.newestMembership, this.#raft.log.committedMembership) ? peer : undefined;
  }
}

type MembershipId = Pick<Membership, "epoch" | "version">;

function isNewer(a: MembershipId, b: MembershipId): boolean {
  return (a.epoch - b.epoch || a.version - b.version) > 0;
}
