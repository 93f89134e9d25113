import { hasVote, type Member } from "../../raft/membership.ts";
import { Quorum } from "../../raft/quorum.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { AppliedState } from "../apply/applied-state.ts";
import type { SnapshotInstaller } from "../apply/snapshot-installer.ts";
import type { Joiner } from "../bootstrap/joiner.ts";
import { formatNodeIds, formatRemovedMessage } from "../cluster/errors.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { Peers } from "../cluster/peers.ts";
import type { DiskSpaceMonitor } from "../health/disk-space-monitor.ts";
import type { HealthMonitor } from "../health/health-monitor.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { NodeStatus, NotReadyCode, PeerStatus } from "../interfaces/status.ts";
import { findLeaderMember } from "../leadership/find-leader-member.ts";
import type { ProposalForwarder } from "../proposals/proposal-forwarder.ts";
import type { EpochGuard } from "../recovery/epoch-guard.ts";
import type { Alarms } from "./alarms.ts";

export interface StatusCollectorDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "clusterId" | "getMsSinceLastContact" | "isReachable">;
  readonly disk: Pick<Disk, "identity" | "log" | "state">;
  readonly settings: Pick<NodeSettings, "release">;
  readonly forwarder: Pick<ProposalForwarder, "isFull" | "size">;
  readonly appliedState: Pick<
    AppliedState,
    "flushedAtMs" | "flushedSummary" | "isFlushing" | "machine" | "position"
  >;
  readonly snapshotInstaller: Pick<SnapshotInstaller, "isBusy">;
  readonly prober: Pick<PeerProber, "getProbeResult">;
  readonly epochGuard: Pick<EpochGuard, "getAwaitedVoters" | "isAwaitingClearance" | "mayParticipate">;
  readonly joiner: Pick<Joiner, "phase" | "progress">;
  readonly healthMonitor: Pick<HealthMonitor, "hasQuorumContact" | "uptimeMs">;
  readonly diskSpaceMonitor: Pick<DiskSpaceMonitor, "isLowOnSpace" | "space">;
  readonly alarms: Pick<
    Alarms,
    | "describeDiskSpace"
    | "describeDiskStall"
    | "describeQuorumLoss"
    | "describeQuarantine"
    | "getActiveAlarms"
  >;
}

interface NotReadyReason {
  readonly code: NotReadyCode;
  readonly message: string;
}

/** Builds the `NodeStatus` from the in-memory state of the node's components. */
export class StatusCollector {
  readonly #dependencies: StatusCollectorDependencies;

  constructor(dependencies: StatusCollectorDependencies) {
    this.#dependencies = dependencies;
  }

  collectStatus(isStopping: boolean, leaderChangeCount: number): NodeStatus {
    const { raft, disk, peers, settings, appliedState, snapshotInstaller, forwarder } = this.#dependencies;
    const { joiner, alarms, healthMonitor, diskSpaceMonitor } = this.#dependencies;
    const { log } = raft;
    const membership = log.committedMembership;
    const notReady = this.#getNotReadyReason(isStopping);
    return {
      identity: { ...disk.identity, clusterId: peers.clusterId },
      release: settings.release,
      phase: isStopping ? "stopping" : joiner.phase,
      role: getRole(raft),
      notReady: notReady?.message,
      notReadyCode: notReady?.code,
      term: raft.term,
      leader: findLeaderMember(raft),
      lastLog: log.last,
      commitIndex: log.commit,
      applied: appliedState.position.applied,
      flushed: disk.state.checkpoint.applied,
      flushedAtMs: appliedState.flushedAtMs,
      flushedState: appliedState.flushedSummary,
      purged: log.purged,
      logBytes: disk.log.bytes,
      membership,
      peers: membership.members
        .filter(({ id }) => id !== raft.self.id)
        .map((member) => this.#getPeerStatus(member)),
      failuresTolerated: new Quorum(membership).countToleratedFailures(peers.isReachable),
      alarms: alarms.getActiveAlarms(),
      state: appliedState.machine.getSummary(),
      digestCheckpoint: appliedState.machine.digestCheckpoint,
      diskSpace: diskSpaceMonitor.space,
      flushing: appliedState.isFlushing,
      installingSnapshot: snapshotInstaller.isBusy,
      pendingWrites: forwarder.size,
      uptimeMs: healthMonitor.uptimeMs,
      leaderChanges: leaderChangeCount,
    };
  }

  #getNotReadyReason(isStopping: boolean): NotReadyReason | undefined {
    const { raft, snapshotInstaller, forwarder, joiner, epochGuard } = this.#dependencies;
    const { alarms, healthMonitor, diskSpaceMonitor } = this.#dependencies;
    if (isStopping) return { code: "stopping", message: "this node is stopping." };
    const { phase } = joiner;
    if (phase === "removed") return { code: "removed", message: formatRemovedMessage(raft.self.id) };
    if (phase !== "member") {
      const message = `not a member yet: ${joiner.progress}.`;
      const quarantineMessage = alarms.describeQuarantine();
      return quarantineMessage
        ? { code: "dataUnusable", message: `${quarantineMessage} ${message}` }
        : { code: "notMember", message };
    }
    if (epochGuard.isAwaitingClearance) {
      const ids = epochGuard.getAwaitedVoters().map(({ id }) => id);
      return {
        code: "awaitingClearance",
        message:
          `in recover mode a restarted node waits for a running voter, or for all of them, and ${formatNodeIds(ids)} ` +
          "did not respond. Start the stopped voters, or if they are permanently lost, run `metactl recover`.",
      };
    }
    if (!epochGuard.mayParticipate) {
      return {
        code: "recoveryPending",
        message: "this node has made a promise to a forced recovery that has not completed.",
      };
    }
    if (!raft.leader) {
      const message = alarms.describeQuorumLoss();
      return message
        ? { code: "quorumLost", message }
        : { code: "noLeader", message: "there is no leader at the moment." };
    }
    if (snapshotInstaller.isBusy)
      return { code: "installingSnapshot", message: "catching up from a snapshot." };
    if (!healthMonitor.hasQuorumContact) {
      const message = alarms.describeDiskStall();
      return message
        ? { code: "diskStalled", message }
        : {
            code: "noQuorumContact",
            message: "catching up with the leader, or the leader does not receive this node's messages.",
          };
    }
    if (forwarder.isFull) return { code: "overloaded", message: "overloaded: the queue of writes is full." };
    const message = diskSpaceMonitor.isLowOnSpace ? alarms.describeDiskSpace() : undefined;
    return message ? { code: "diskSpace", message } : undefined;
  }

  #getPeerStatus(member: Member): PeerStatus {
    const { raft, peers, prober } = this.#dependencies;
    const msSinceLastContact = peers.getMsSinceLastContact(member);
    const report = prober.getProbeResult(member)?.report;
    const match = raft.leaderStatus?.getProgress(member)?.match;
    return {
      id: member.id,
      alive: peers.isReachable(member),
      msSinceLastContact: msSinceLastContact === Infinity ? undefined : Math.round(msSinceLastContact),
      appliedIndex: report?.appliedIndex,
      release: report?.release,
      // The term of a purged entry is no longer known.
      matched: match ? { term: raft.log.termAt(match) ?? 0, index: match } : undefined,
    };
  }
}

function getRole(raft: RaftStatus): NodeStatus["role"] {
  if (raft.leaderStatus) return "leader";
  if (raft.isCandidate) return "candidate";
  return hasVote(raft.log.membership, raft.self) ? "follower" : "learner";
}
