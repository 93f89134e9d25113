import type { NodeApi } from "../../node/interfaces/api.ts";
import type { AlarmKind, NodeStatus } from "../../node/interfaces/status.ts";
import { createMemberViews } from "../member-views.ts";
import { createCounter, createGauge, addNamePrefix, type MetricFamily } from "./families.ts";

const ALARM_LABELS: Record<AlarmKind, string> = {
  quorumLost: "quorum_lost",
  deadVoter: "dead_voter",
  diskSpace: "disk_space",
  diskStalled: "disk_stalled",
  clockSkew: "clock_skew",
  digestMismatch: "digest_mismatch",
  damaged: "damaged",
  otherCluster: "other_cluster",
  writesSetAside: "writes_set_aside",
};

/** Metrics for the status of this node and its view of the cluster. */
export function getStatusMetrics(node: NodeApi, status: NodeStatus): MetricFamily[] {
  return [
    ...addNamePrefix("metasrv_server_", [
      ...getRaftMetrics(status),
      ...getClusterMetrics(status),
      ...getDataMetrics(status),
      createGauge("watchers", "Open watches.", node.watches.size),
      createGauge("watch_backlog_bytes", "The size of the queued watch events.", node.watches.backlogBytes),
    ]),
    createGauge(
      "metasrv_raft_storage_snapshot_building",
      "1 while the state is being flushed.",
      status.flushing,
    ),
  ];
}

function getRaftMetrics(status: NodeStatus): MetricFamily[] {
  const { role } = status;
  return [
    createGauge("current_leader_id", "The leader's id, or 0 if there is none.", status.leader?.id ?? 0),
    createGauge("has_leader", "1 while this node knows a leader.", status.leader !== undefined),
    createGauge("is_leader", "1 on the leader.", role === "leader"),
    createGauge("node_is_health", "1 on a leader or a follower.", role === "leader" || role === "follower"),
    createGauge("current_term", "The Raft term.", status.term),
    createGauge("last_log_index", "The index of the last log entry.", status.lastLog.index),
    createGauge("commit_index", "The last index known to be committed.", status.commitIndex),
    createGauge("proposals_applied", "The last applied index.", status.applied.index),
    createGauge("proposals_pending", "Writes awaiting their results.", status.pendingWrites),
    createGauge("applying_snapshot", "1 while a snapshot is being installed.", status.installingSnapshot),
    createCounter("leader_changes", "Leader changes observed since start-up.", status.leaderChanges),
  ];
}

function getClusterMetrics(status: NodeStatus): MetricFamily[] {
  const members = createMemberViews(status);
  const roles = ["voter", "joining", "learner"].map((role) => ({
    labels: { role },
    value: members.filter((member) => member.role === role).length,
  }));
  const alive = members.map(({ id, alive }) => ({ labels: { member: id }, value: Number(alive) }));
  const lags = members.flatMap(({ id, lag }) => (lag === null ? [] : { labels: { member: id }, value: lag }));
  const alarms = Object.entries(ALARM_LABELS).map(([kind, label]) => ({
    labels: { kind: label },
    value: Number(status.alarms.some((alarm) => alarm.kind === kind)),
  }));
  return [
    createGauge("members", "Committed members, by role.", roles),
    createGauge("member_alive", "1 for each member that is reachable.", alive),
    createGauge(
      "replication_lag_entries",
      "Committed entries that each member lacks. Only the leader reports it.",
      status.role === "leader" ? lags : undefined,
    ),
    createGauge(
      "failures_tolerated",
      "Voter failures that the quorum still tolerates.",
      status.failuresTolerated,
    ),
    createGauge("alarm", "1 for each kind of alarm that is raised.", alarms),
  ];
}

function getDataMetrics({ state, flushedState: flushed, logBytes, diskSpace }: NodeStatus): MetricFamily[] {
  return [
    createGauge("last_seq", "The seq counter.", state.lastSeq),
    createGauge("keys", "Stored keys.", state.keyCount),
    createGauge("data_bytes", "The size of all keys and values.", state.dataBytes),
    createGauge("leases", "Live leases.", state.leaseCount),
    createGauge("locks", "Locks and semaphores that are held.", state.lockCount),
    createGauge("raft_log_size", "The size of the Raft log in bytes.", logBytes),
    createGauge(
      "snapshot_key_count",
      "Flushed keys and expiry entries.",
      flushed.keyCount + flushed.expiringKeyCount,
    ),
    createGauge("snapshot_primary_index_count", "Flushed keys.", flushed.keyCount),
    createGauge("snapshot_expire_index_count", "Flushed expiry entries.", flushed.expiringKeyCount),
    createGauge("snapshot_data_size", "The size of the flushed keys and values in bytes.", flushed.dataBytes),
    createGauge("disk_free_bytes", "The lowest free space among the data disks.", diskSpace?.freeBytes),
    createGauge(
      "disk_total_bytes",
      "The capacity of the data disk with the least free space.",
      diskSpace?.totalBytes,
    ),
  ];
}
