import type { RaftStatus } from "../../raft/status.ts";
import type { LocalMetadata } from "../cluster/local-metadata.ts";
import type { PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Disk, QuarantineReason } from "../interfaces/disk.ts";

export interface AckedIndexTrackerDependencies {
  readonly raft: RaftStatus;
  readonly disk: Pick<Disk, "quarantineReason">;
  readonly localMetadata: Pick<LocalMetadata, "values">;
  readonly quarantineDataDirectory: (reason: QuarantineReason) => void;
}

/**
 * Tracks the highest committed index that each member is known to have stored. Members gossip these indexes, so that a
 * node whose data directory was replaced by an old copy learns from any peer that it has lost acknowledged entries.
 */
export class AckedIndexTracker {
  readonly #dependencies: AckedIndexTrackerDependencies;
  #ackedIndexes: Record<string, number>;

  constructor(dependencies: AckedIndexTrackerDependencies) {
    this.#dependencies = dependencies;
    this.#ackedIndexes = dependencies.localMetadata.values.ackedIndexes;
  }

  /** Returns the indexes by incarnation. Only committed entries count, because uncommitted entries may be truncated. */
  getAckedIndexes(): Record<string, number> {
    return this.#merge({});
  }

  onPeerReport(peer: PeerStatusReport): void {
    const { raft, disk } = this.#dependencies;
    // The indexes of a peer in another epoch may refer to a log that has diverged from this node's.
    if (disk.quarantineReason || peer.epoch !== raft.log.membership.epoch) return;
    const ackedIndex = peer.ackedIndexes[raft.self.incarnation] ?? 0;
    if (ackedIndex > raft.log.lastIndex)
      this.#dependencies.quarantineDataDirectory(createLogRevertedReason(ackedIndex));
    else this.#merge(peer.ackedIndexes);
  }

  #merge(reported: Record<string, number>): Record<string, number> {
    const { log, leaderStatus, self } = this.#dependencies.raft;
    const entries = log.membership.members.map((member) => {
      const { incarnation } = member;
      const stored =
        incarnation === self.incarnation ? log.durable : (leaderStatus?.getProgress(member)?.match ?? 0);
      const observed = Math.min(stored, log.commit);
      return [
        incarnation,
        Math.max(observed, this.#ackedIndexes[incarnation] ?? 0, reported[incarnation] ?? 0),
      ] as const;
    });
    return (this.#ackedIndexes = Object.fromEntries(entries));
  }
}

export function createLogRevertedReason(index: number): QuarantineReason {
  return {
    kind: "damaged",
    reason: `log entry ${index} was acknowledged but is missing, so the data directory may be an old copy`,
  };
}
