import { isSameNode, type NodeIdentity, getParticipants } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { MessageHeader } from "../interfaces/network.ts";
import type { RecoveryPromises } from "./recovery-promises.ts";
import type { StartupBarrier } from "./startup-barrier.ts";

export interface EpochGuardDependencies {
  readonly raft: RaftStatus;
  readonly recoveryPromises: Pick<RecoveryPromises, "dropAbortedPromises" | "minEpoch">;
  readonly startupBarrier: Pick<
    StartupBarrier,
    "canClearPeers" | "getAwaitedVoters" | "isAwaitingClearance" | "onPeerReport"
  >;
}

/**
 * Keeps a node out of an epoch that a forced recovery may have ended. After a successful fence no node takes part in
 * the old epoch again, so there is never a second cluster:
 *
 * 1. Every member is a survivor or is fenced (`recovery-coordinator.ts`). A voter cannot miss a membership change
 *    (`conf-change-proposer.ts`).
 * 2. The survivors made a promise before the fence ran, and a promise outlasts its attempt (`recovery-promises.ts`).
 * 3. The fenced nodes were all stopped at one moment. Each waits for clearance when it restarts, and none of them can
 *    clear another (`startup-barrier.ts`).
 *
 * An evicted node rebuilds its data when it sees the new epoch (`stale-epoch.ts`). Safety does not depend on that.
 */
export class EpochGuard {
  readonly #dependencies: EpochGuardDependencies;

  constructor(dependencies: EpochGuardDependencies) {
    this.#dependencies = dependencies;
  }

  get isAwaitingClearance(): boolean {
    return this.#dependencies.startupBarrier.isAwaitingClearance;
  }

  get canClearPeers(): boolean {
    return this.#dependencies.startupBarrier.canClearPeers;
  }

  /** Whether this node may take part in the epoch of its latest membership. */
  get mayParticipate(): boolean {
    const { raft, recoveryPromises } = this.#dependencies;
    return !this.isAwaitingClearance && recoveryPromises.minEpoch === raft.log.membership.epoch;
  }

  getAwaitedVoters(): NodeIdentity[] {
    return this.#dependencies.startupBarrier.getAwaitedVoters();
  }

  /** Whether to process a message that is addressed to this incarnation. */
  acceptsMessage({ epoch, from }: MessageHeader): boolean {
    const { raft, recoveryPromises } = this.#dependencies;
    if (this.isAwaitingClearance) return false;
    if (epoch >= recoveryPromises.minEpoch) return true;
    // A member of this epoch sends an older epoch until it has caught up.
    return (
      this.mayParticipate && getParticipants(raft.log.membership).some((member) => isSameNode(member, from))
    );
  }

  onPeerReport(peer: PeerStatusReport, requestedAtMs: number): void {
    const { recoveryPromises, startupBarrier } = this.#dependencies;
    recoveryPromises.dropAbortedPromises(peer, requestedAtMs);
    startupBarrier.onPeerReport(peer);
  }
}
