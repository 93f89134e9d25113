import type { Logger } from "../../common/logger.ts";
import { compareLogIds } from "../../raft/entry.ts";
import { hasVote, isSameNode, type NodeIdentity } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Peers } from "../cluster/peers.ts";
import { getVotersAndSuspended } from "../confchange/plan.ts";
import { getLatestEpoch, includesPromise, type RecoveryPromises } from "./recovery-promises.ts";

export interface StartupBarrierDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "getOtherMembers">;
  readonly logger: Logger;
  readonly recoveryPromises: Pick<RecoveryPromises, "all" | "minEpoch">;
}

/**
 * In `recover` mode a restarted node waits for clearance, because it may have been fenced while it was down. Replies to
 * probes that it sends after its start prove that it was not. A reply is *clean* if the peer is part of no recovery
 * attempt that excludes this node. Either of these conditions clears the node:
 *
 * - A clean reply from one cleared voter. A recovery would have obtained that voter's promise, or fenced it too.
 * - Clean replies from all voters. A recovery needs a voter among its survivors, whose reply would not be clean.
 */
export class StartupBarrier {
  readonly #dependencies: StartupBarrierDependencies;
  #isAwaitingClearance: boolean;
  /** The incarnations that have sent a clean reply. */
  readonly #cleanReplies = new Set<string>();
  /** The latest known epoch that includes this node. Voters that were evicted by that epoch are not awaited. */
  #epoch: number;
  /** The voters of `#epoch`, by incarnation. */
  readonly #voters = new Map<string, NodeIdentity>();

  constructor(dependencies: StartupBarrierDependencies) {
    this.#dependencies = dependencies;
    const { membership, committedMembership } = dependencies.raft.log;
    this.#epoch = membership.epoch;
    for (const logged of [committedMembership, membership])
      this.#recordVoters(logged.epoch, getVotersAndSuspended(logged));
    this.#isAwaitingClearance = this.#mayBeInRecoverMode() && this.getAwaitedVoters().length > 0;
  }

  get isAwaitingClearance(): boolean {
    return this.#isAwaitingClearance;
  }

  /**
   * Whether this node counts as a cleared voter. A leader does in any mode: a waiting peer may have missed a mode
   * change.
   */
  get canClearPeers(): boolean {
    const { log, self, leaderStatus } = this.#dependencies.raft;
    if (leaderStatus) return true;
    return !this.#isAwaitingClearance && this.#mayBeInRecoverMode() && hasVote(log.membership, self);
  }

  /** Returns the voters that have not sent a clean reply yet. */
  getAwaitedVoters(): NodeIdentity[] {
    const { self } = this.#dependencies.raft;
    // An imported directory lists members whose incarnations are not known yet.
    return [...this.#voters.values()].filter(
      ({ incarnation }) =>
        incarnation !== "" && incarnation !== self.incarnation && !this.#cleanReplies.has(incarnation),
    );
  }

  onPeerReport(peer: PeerStatusReport): void {
    if (!this.#isAwaitingClearance) return;
    const { raft, logger } = this.#dependencies;
    // A member that joined this epoch reports an older epoch until it has caught up. Its reply counts only for itself.
    const isBehind = getLatestEpoch(peer) < raft.log.membership.epoch;
    if (!isBehind && !this.#peerEpochsIncludeSelf(peer)) return;
    this.#cleanReplies.add(peer.incarnation);
    // A quorum of the known voters has stored any change that this node missed, so this finds the current voters.
    if (compareLogIds(peer.lastLog, raft.log.last) > 0) this.#recordVoters(peer.epoch, peer.voters);
    if ((!isBehind && this.#acceptsClearanceFrom(peer)) || this.getAwaitedVoters().length === 0) {
      this.clear();
      logger.info({ by: peer.id }, "passed the start-up barrier: no recovery has evicted this node");
    }
  }

  /** Also called on the node that has just forced a new epoch, which no later recovery can have ended yet. */
  clear(): void {
    this.#isAwaitingClearance = false;
  }

  #recordVoters(epoch: number, voters: readonly NodeIdentity[]): void {
    if (epoch < this.#epoch) return;
    if (epoch > this.#epoch) this.#voters.clear();
    this.#epoch = epoch;
    for (const voter of voters) this.#voters.set(voter.incarnation, voter);
  }

  /**
   * Whether `peer` has reached this node's epoch, and every later epoch that it is in or has promised includes this
   * node.
   */
  #peerEpochsIncludeSelf(peer: PeerStatusReport): boolean {
    const { log, self } = this.#dependencies.raft;
    const localPromises = this.#dependencies.recoveryPromises.all;
    const { membership } = peer;
    const isInMembership = membership.epoch === peer.epoch && membership.members.includes(self.incarnation);
    const peerEpochIncludesSelf =
      peer.epoch <= log.membership.epoch ||
      isInMembership ||
      localPromises.some(({ epoch }) => epoch === peer.epoch);
    const reached = Math.max(log.membership.epoch, peer.epoch);
    return (
      getLatestEpoch(peer) >= this.#dependencies.recoveryPromises.minEpoch &&
      peerEpochIncludesSelf &&
      peer.recoveryPromises.every(
        (promise) => promise.epoch <= reached || includesPromise(localPromises, promise),
      )
    );
  }

  /**
   * Accepts clearance only from a peer in the local membership or with a newer membership. Any other peer may have
   * missed its own removal, and a recovery does not fence removed nodes.
   */
  #acceptsClearanceFrom(peer: PeerStatusReport): boolean {
    const { raft, peers } = this.#dependencies;
    const own = raft.log.committedMembership;
    const hasNewerMembership = peer.membership.epoch > own.epoch || peer.membership.version > own.version;
    return (
      peer.canClearPeers &&
      (hasNewerMembership || peers.getOtherMembers().some((member) => isSameNode(member, peer)))
    );
  }

  /** A change of mode that is not committed yet may still be undone. */
  #mayBeInRecoverMode(): boolean {
    const { membership, committedMembership } = this.#dependencies.raft.log;
    return [membership, committedMembership].some(({ watchdog }) => watchdog.mode === "recover");
  }
}
