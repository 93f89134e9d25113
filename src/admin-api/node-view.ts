import type { NodeApi } from "../node/interfaces/api.ts";
import type { NodeStatus } from "../node/interfaces/status.ts";
import type { ClusterView, NodeView } from "./console/wire.ts";
import { getNotReadyReason, type AdminContext } from "./context.ts";
import { createMemberViews } from "./member-views.ts";
import { listTracedKinds } from "./trace-mask.ts";

/** Needs neither a quorum nor disk access. The result contains no keys, values or secrets. */
export function createNodeView(context: AdminContext): NodeView {
  const node = context.getNode();
  const status = node?.getStatus();
  return {
    id: context.settings.id,
    version: context.version,
    uptime_ms: Math.round(performance.now()),
    not_ready: getNotReadyReason(status) ?? null,
    has_users: context.access.hasUsers,
    connections: context.stats.connectionCount,
    log_level: context.logger.level,
    tracing: listTracedKinds(context.stats.traceMask),
    cluster: node && status ? createClusterView(node, status) : null,
  };
}

function createClusterView(node: NodeApi, status: NodeStatus): ClusterView {
  const { membership, state, diskSpace } = status;
  return {
    cluster_id: status.identity.clusterId,
    cluster_version: state.clusterVersion,
    epoch: membership.epoch,
    phase: status.phase,
    role: status.role,
    term: status.term,
    leader_id: status.leader?.id ?? null,
    commit_index: status.commitIndex,
    applied_index: status.applied.index,
    membership_version: membership.version,
    members: createMemberViews(status),
    failures_tolerated: status.failuresTolerated,
    watchdog: membership.watchdog,
    alarms: status.alarms,
    keys: state.keyCount,
    data_bytes: state.dataBytes,
    log_bytes: status.logBytes,
    leases: state.leaseCount,
    locks: state.lockCount,
    watches: node.watches.size,
    pending_writes: status.pendingWrites,
    disk: diskSpace ? { free_bytes: diskSpace.freeBytes, total_bytes: diskSpace.totalBytes } : null,
  };
}
