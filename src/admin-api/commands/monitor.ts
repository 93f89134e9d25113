import type { NodeStatus } from "../../node/interfaces/status.ts";
import { getVoters } from "../../raft/membership.ts";
import { countOpenFiles } from "../process-stats.ts";
import { defineCommand, type CommandContext } from "./command.ts";
import { getServerStats } from "./server-stats.ts";
import { formatFields } from "./text.ts";
import { roundMs, countSyncedMembers, getZabState } from "./zookeeper-terms.ts";

async function getMonitorStats(context: CommandContext) {
  const { currentNode, status, timings } = context;
  const {
    version,
    server_stats: stats,
    has_quorum: hasQuorum,
    not_ready: notReady,
  } = getServerStats(context);
  const logSyncs = timings.recentLogSyncs;
  return {
    version,
    server_state: stats.server_state,
    peer_state: `${getPeerState(status)} - ${getZabState(status)}`,
    avg_latency: stats.avg_latency,
    max_latency: stats.max_latency,
    min_latency: stats.min_latency,
    packets_received: stats.packets_received,
    packets_sent: stats.packets_sent,
    num_alive_connections: stats.num_alive_client_connections,
    outstanding_requests: stats.outstanding_requests,
    uptime: stats.uptime,
    avg_fsynctime: roundMs(logSyncs.averageMs),
    min_fsynctime: Math.floor(logSyncs.minMs),
    max_fsynctime: Math.ceil(logSyncs.maxMs),
    cnt_fsynctime: logSyncs.completedCount,
    sum_fsynctime: Math.round(logSyncs.averageMs * logSyncs.completedCount),
    watch_count: currentNode?.watches.size,
    ...(status && getMemberStats(status)),
    ...(status?.role === "leader" && getLeaderStats(status)),
    ready: Number(notReady === undefined),
    has_quorum: Number(hasQuorum),
    open_file_descriptor_count: await countOpenFiles(),
  };
}

function getMemberStats({ state, membership, failuresTolerated, alarms }: NodeStatus) {
  return {
    znode_count: state.keyCount,
    ephemerals_count: state.leasedKeyCount,
    approximate_data_size: state.dataBytes,
    global_sessions: state.leaseCount,
    quorum_size: getVoters(membership.members).length,
    failures_tolerated: failuresTolerated,
    alarms: alarms.length,
  };
}

function getLeaderStats(status: NodeStatus) {
  const learners = status.peers.filter(({ alive }) => alive).length;
  return {
    // In ZooKeeper, "learners" are all members that follow the leader. Older releases call them "followers".
    learners,
    followers: learners,
    synced_followers: countSyncedMembers(status, "voter"),
    synced_non_voting_followers: countSyncedMembers(status, "joining"),
    synced_observers: countSyncedMembers(status, "learner"),
  };
}

function getPeerState(status: NodeStatus | undefined): string {
  if (!status?.leader) return "looking";
  return { leader: "leading", follower: "following", candidate: "looking", learner: "observing" }[
    status.role
  ];
}

export const monitorCommand = defineCommand({
  name: "monitor",
  shortName: "mntr",
  help: "Monitoring statistics, under ZooKeeper's names",
  level: "status",
  execute: getMonitorStats,
  formatText: (stats) => formatFields(stats, (name, value) => `zk_${name}\t${value}`),
});
