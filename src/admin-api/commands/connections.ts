import type { ConnectionStats, RequestStats } from "../../metrics/request-stats.ts";
import type { RequestCounters } from "../../metrics/request-counters.ts";
import { collectBoundedList } from "../bounded-list.ts";
import { defineCommand } from "./command.ts";
import { formatTruncationNotice, formatLines } from "./text.ts";
import { roundMs } from "./zookeeper-terms.ts";

type ConnectionSummary = ReturnType<typeof summarizeConnection>;

export function getRequestCounterStats(counters: RequestCounters) {
  return {
    packets_received: counters.receivedCount,
    packets_sent: counters.completedCount,
    // Integer milliseconds, because monitoring tools parse these as integers. Rounded outward to still bound the
    // average.
    min_latency: Math.floor(counters.minMs),
    avg_latency: roundMs(counters.averageMs),
    max_latency: Math.ceil(counters.maxMs),
  };
}

function summarizeConnection(connection: ConnectionStats) {
  const { lastResponseAtMs } = connection;
  return {
    remote_socket_address: connection.peer,
    // Java's `SelectionKey.OP_READ`: the socket is being read.
    interest_ops: 1,
    outstanding_requests: connection.pendingRequestCount,
    ...getRequestCounterStats(connection.counters),
    user: connection.user,
    last_operation: connection.lastRequestName || "NA",
    established: connection.openedAtMs,
    last_response_time: lastResponseAtMs === 0 ? 0 : Math.round(performance.timeOrigin + lastResponseAtMs),
    last_latency: Math.round(connection.lastLatencyMs),
  };
}

export function listConnections(stats: RequestStats) {
  const { items, truncated } = collectBoundedList(stats.listConnections(), summarizeConnection);
  return { connections: items, truncated };
}

export function formatConnectionLine(summary: ConnectionSummary, details = ""): string {
  const counts = `queued=${summary.outstanding_requests},recved=${summary.packets_received},sent=${summary.packets_sent}`;
  return ` /${summary.remote_socket_address}[${summary.interest_ops}](${counts}${details})`;
}

function formatConnectionDetails(summary: ConnectionSummary): string {
  const details = {
    lop: summary.last_operation,
    est: summary.established,
    lresp: summary.last_response_time,
    llat: summary.last_latency,
    minlat: summary.min_latency,
    avglat: Math.round(summary.avg_latency),
    maxlat: summary.max_latency,
    ...(summary.user && { user: summary.user }),
  };
  return Object.entries(details)
    .map(([name, value]) => `,${name}=${value}`)
    .join("");
}

export const connectionCommands = [
  defineCommand({
    name: "connections",
    shortName: "cons",
    help: "Each client connection, with its request counts and latency",
    level: "admin",
    execute: ({ stats }) => listConnections(stats),
    formatText: ({ connections, truncated }) =>
      formatLines(
        ...connections.map((summary) => formatConnectionLine(summary, formatConnectionDetails(summary))),
        formatTruncationNotice(truncated),
        "",
      ),
  }),
  defineCommand({
    name: "connection_stat_reset",
    shortName: "crst",
    help: "Resets the statistics of every connection",
    level: "control",
    execute: ({ stats }) => {
      for (const connection of stats.listConnections()) connection.counters.reset();
      return {};
    },
    formatText: () => formatLines("Connection stats reset."),
  }),
];
