import type { Clock } from "../../common/clock.ts";
import { getParticipants } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { AppliedState } from "../apply/applied-state.ts";
import type { LocalMembershipState } from "../cluster/local-membership-state.ts";
import type { LocalMetadata } from "../cluster/local-metadata.ts";
import type { PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Peers } from "../cluster/peers.ts";
import { getVotersAndSuspended } from "../confchange/plan.ts";
import type { DiskSpaceMonitor } from "../health/disk-space-monitor.ts";
import type { AckedIndexTracker } from "../integrity/acked-index-tracker.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { EpochGuard } from "../recovery/epoch-guard.ts";

export interface StatusReportDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "clusterId" | "getAddress">;
  readonly disk: Pick<Disk, "identity" | "quarantineReason">;
  readonly clock: Clock;
  readonly settings: Pick<
    NodeSettings,
    "addresses" | "autoUpgrade" | "maxClusterVersion" | "release" | "single"
  >;
  readonly localMetadata: Pick<LocalMetadata, "values">;
  readonly appliedState: Pick<AppliedState, "machine" | "position">;
  readonly membershipState: Pick<LocalMembershipState, "getKnownIds" | "getNewestMembership" | "wasRemoved">;
  readonly epochGuard: Pick<EpochGuard, "canClearPeers">;
  readonly diskSpaceMonitor: Pick<DiskSpaceMonitor, "isLowOnSpace">;
  readonly ackedIndexTracker: Pick<AckedIndexTracker, "getAckedIndexes">;
}

/** Builds the status report that this node sends to its peers. */
export function buildStatusReport(dependencies: StatusReportDependencies): PeerStatusReport {
  const { raft, disk, peers, settings, localMetadata, clock } = dependencies;
  const { appliedState, membershipState, epochGuard, ackedIndexTracker, diskSpaceMonitor } = dependencies;
  const { log, self, leader } = raft;
  const committed = log.committedMembership;
  const isEmpty = peers.clusterId === "" && !disk.identity.bootstrapSource;
  return {
    id: self.id,
    incarnation: self.incarnation,
    addresses: settings.addresses,
    clusterId: peers.clusterId,
    sourceFingerprint: disk.identity.bootstrapSource?.fingerprint,
    directory: disk.quarantineReason ? "unusable" : isEmpty ? "empty" : "used",
    single: settings.single,
    term: raft.term,
    lastLog: log.last,
    commit: log.idAt(log.commit),
    appliedIndex: appliedState.position.applied.index,
    leader: raft.leaderStatus ? settings.addresses.raft : leader && peers.getAddress(leader),
    membership: {
      version: committed.version,
      epoch: committed.epoch,
      members: getParticipants(committed).map(({ incarnation }) => incarnation),
      epochBoundaries: committed.epochBoundaries ?? [],
    },
    newestMembership: membershipState.getNewestMembership(),
    epoch: log.membership.epoch,
    voters: getVotersAndSuspended(log.membership).map(({ id, incarnation }) => ({ id, incarnation })),
    knownIds: membershipState.getKnownIds(),
    recoveryPromises: localMetadata.values.recoveryPromises,
    canClearPeers: epochGuard.canClearPeers && !membershipState.wasRemoved,
    ackedIndexes: ackedIndexTracker.getAckedIndexes(),
    digest: appliedState.machine.digestCheckpoint,
    wallMs: clock.wallMs(),
    lowOnSpace: diskSpaceMonitor.isLowOnSpace,
    release: settings.release,
    maxClusterVersion: settings.maxClusterVersion,
    autoUpgrade: settings.autoUpgrade,
  };
}
