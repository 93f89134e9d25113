import { getNotReadyReason } from "../context.ts";
import { parseTraceMask, listTracedKinds } from "../trace-mask.ts";
import { defineCommand, type CommandContext } from "./command.ts";
import { formatConnectionLine, listConnections, getRequestCounterStats } from "./connections.ts";
import { formatTruncationNotice, formatHex, formatLines } from "./text.ts";
import { isReadOnly, getServerMode, getServerState, formatVersion, computeZxid } from "./zookeeper-terms.ts";

/** ZooKeeper's exact message, which monitoring tools search for. */
const NOT_SERVING = "This ZooKeeper instance is not currently serving requests";

export function getServerStats({ stats, status, version }: CommandContext) {
  return {
    version: formatVersion(version),
    read_only: isReadOnly(status),
    server_stats: {
      server_state: getServerState(status),
      ...getRequestCounterStats(stats.counters),
      outstanding_requests: stats.pendingRequestCount,
      last_processed_zxid: status && computeZxid(status.applied),
      num_alive_client_connections: stats.connectionCount,
      uptime: Math.round(performance.now()),
    },
    node_count: status?.state.keyCount,
    mode: getServerMode(status),
    has_quorum: status?.leader !== undefined,
    not_ready: getNotReadyReason(status),
  };
}

function formatServerLines(result: ReturnType<typeof getServerStats>): (string | undefined)[] {
  const stats = result.server_stats;
  const formatField = (label: string, value: string | number | undefined) =>
    value === undefined ? undefined : `${label}: ${value}`;
  return [
    `Latency min/avg/max: ${stats.min_latency}/${formatJavaDouble(stats.avg_latency)}/${stats.max_latency}`,
    `Received: ${stats.packets_received}`,
    `Sent: ${stats.packets_sent}`,
    `Connections: ${stats.num_alive_client_connections}`,
    `Outstanding: ${stats.outstanding_requests}`,
    formatField(
      "Zxid",
      stats.last_processed_zxid === undefined ? undefined : formatHex(stats.last_processed_zxid),
    ),
    formatField("Mode", result.mode),
    formatField("Node count", result.node_count),
    `Quorum: ${result.has_quorum ? "yes" : "no"}`,
    formatField(result.mode === undefined ? NOT_SERVING : "Not ready", result.not_ready),
  ];
}

/** Formats `number` as Java prints a double: an integer gets ".0". */
function formatJavaDouble(number: number): string {
  return Number.isInteger(number) ? number.toFixed(1) : String(number);
}

const getTraceSettings = ({ stats }: CommandContext) => ({
  tracemask: stats.traceMask,
  kinds: listTracedKinds(stats.traceMask),
});

export const serverCommands = [
  defineCommand({
    name: "ruok",
    shortName: "ruok",
    help: "Liveness check, which also passes without a quorum",
    level: "status",
    execute: () => ({}),
    formatText: () => "imok",
  }),
  defineCommand({
    name: "is_read_only",
    shortName: "isro",
    help: "Whether this node serves requests, and whether it is read-only",
    level: "status",
    execute: ({ status }) => ({
      read_only: isReadOnly(status),
      serving: getServerMode(status) !== undefined,
    }),
    formatText: ({ serving, read_only: readOnly }) => (serving ? (readOnly ? "ro" : "rw") : "null"),
  }),
  defineCommand({
    name: "server_stats",
    shortName: "srvr",
    help: "Mode, zxid, request counts and latency",
    level: "status",
    execute: getServerStats,
    formatText: (result) => formatLines(`Zookeeper version: ${result.version}`, ...formatServerLines(result)),
  }),
  defineCommand({
    name: "stats",
    shortName: "stat",
    help: "The output of srvr, and the client connections",
    level: "admin",
    execute: (context) => ({ ...getServerStats(context), ...listConnections(context.stats) }),
    formatText: (result) =>
      formatLines(
        `Zookeeper version: ${result.version}`,
        "Clients:",
        ...result.connections.map((connection) => formatConnectionLine(connection)),
        formatTruncationNotice(result.truncated),
        "",
        ...formatServerLines(result),
      ),
  }),
  defineCommand({
    name: "stat_reset",
    shortName: "srst",
    help: "Resets the request and fsync statistics of srvr and mntr",
    level: "control",
    execute: ({ stats, timings }) => {
      stats.counters.reset();
      timings.recentLogSyncs.reset();
      return {};
    },
    formatText: () => formatLines("Server stats reset."),
  }),
  defineCommand({
    name: "get_trace_mask",
    shortName: "gtmk",
    help: "Which kinds of request are logged",
    level: "status",
    execute: getTraceSettings,
    formatText: ({ tracemask }) => String(tracemask),
  }),
  defineCommand({
    name: "set_trace_mask",
    shortName: "stmk",
    help: "Logs requests by kind: ?traceMask=write,read or a number",
    level: "control",
    execute: (context) => {
      context.stats.traceMask = parseTraceMask(context.argument);
      return getTraceSettings(context);
    },
    formatText: ({ tracemask }) => String(tracemask),
  }),
];
