import { compareLogIds } from "../../raft/entry.ts";
import type { RaftStatus, ReadonlyRaftLog } from "../../raft/status.ts";
import type { LocalMetadata } from "../cluster/local-metadata.ts";
import type { PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Peers } from "../cluster/peers.ts";
import type { Disk, QuarantineReason } from "../interfaces/disk.ts";
import { decodePayload } from "../log/payload.ts";
import type { Scheduler } from "../scheduler.ts";

/** Searching more entries for a write would block the node, so it then assumes that a write was lost. */
const MAX_SEARCHED_ENTRIES = 1000;

export interface StaleEpochDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "getAddress" | "isReachable">;
  readonly scheduler: Pick<Scheduler, "onResolved">;
  readonly disk: Pick<Disk, "quarantineReason">;
  readonly localMetadata: Pick<LocalMetadata, "update" | "values">;
  readonly quarantineDataDirectory: (reason: QuarantineReason) => void;
}

/**
 * If `peer` shows that a forced recovery has evicted this node, the local log has diverged from the cluster's. The node
 * then quarantines its data directory and rejoins as a new incarnation.
 */
export function quarantineIfEpochIsStale(dependencies: StaleEpochDependencies, peer: PeerStatusReport): void {
  const { raft, peers, localMetadata, scheduler, disk, quarantineDataDirectory } = dependencies;
  const { epoch, members } = peer.membership;
  if (disk.quarantineReason || raft.log.lastIndex === 0) return;
  if (epoch <= raft.log.membership.epoch || members.includes(raft.self.incarnation)) return;
  // A node that is catching up on the new epoch's log passes through the memberships of the old epoch.
  if (raft.leader && peer.leader === peers.getAddress(raft.leader) && !raft.leaderStatus) return;
  // An attempt with a higher epoch may need this node's vote. If its coordinator is unreachable, it has most likely
  // been fenced and will never abort the attempt. Quarantining breaks no promise, because this incarnation ends.
  if (
    localMetadata.values.recoveryPromises.some(
      (other) => other.epoch > epoch && peers.isReachable(other.coordinator),
    )
  )
    return;
  const contacts = [...new Set([peer.addresses.raft, ...localMetadata.values.contacts])];
  scheduler.onResolved(
    localMetadata.update({ contacts, eviction: { epoch, lostWrites: hasLostWrites(raft.log, peer) } }),
  );
  quarantineDataDirectory({ kind: "superseded", reason: "a forced recovery evicted this node" });
}

function hasLostWrites(log: ReadonlyRaftLog, peer: PeerStatusReport): boolean {
  const lastKeptLogId = peer.membership.epochBoundaries.find(
    (boundary) => boundary.epoch === log.membership.epoch,
  )?.last;
  if (!lastKeptLogId) return true;
  for (let index = log.lastIndex; index > log.lastIndex - MAX_SEARCHED_ENTRIES; index--) {
    if (compareLogIds(log.idAt(index), lastKeptLogId) <= 0) return false;
    if (index === log.purged.index || decodePayload(log.getEntry(index).payload).proposals.length > 0)
      return true;
  }
  return true;
}
