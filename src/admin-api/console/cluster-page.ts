import { Chart, type ChartSettings } from "./chart.ts";
import { el, renderChildren } from "./dom.ts";
import type { PageFactory } from "./node-status-poller.ts";
import { formatBytes, formatCount, formatLatency, pluralize, formatCompact } from "./format.ts";
import { createMemberTable } from "./member-table.ts";
import { drawTopology } from "./topology.ts";
import type { ClusterView, NodeView } from "./wire.ts";

const CHARTS: ChartSettings[] = [
  {
    title: "Requests per second",
    series: { writes: "Writes", reads: "Reads", errors: "Errors", cluster_writes: "Cluster writes" },
    format: formatCompact,
  },
  {
    title: "Request latency",
    series: { write_p50_ms: "Write p50", read_p99_ms: "Read p99", write_p99_ms: "Write p99" },
    format: formatLatency,
  },
  {
    title: "Disk and CPU stalls",
    series: { log_sync_p99_ms: "Fsync p99", event_loop_delay_p99_ms: "Event loop p99" },
    format: formatLatency,
  },
];

export const createClusterPage: PageFactory = (poller, signal) => {
  const overview = el("div", { class: "stack" });
  const charts = CHARTS.map((settings) => new Chart(settings));
  poller.subscribe(signal, () => {
    const { node } = poller;
    const cluster = node?.cluster;
    renderChildren(
      overview,
      cluster &&
        cluster.members.length > 0 &&
        el(
          "section",
          { class: "card members", "aria-label": "Members" },
          drawTopology(cluster.members),
          el(
            "div",
            { class: "scroll" },
            createMemberTable(poller, cluster),
            el("small", {}, `Cluster version ${cluster.cluster_version}`),
          ),
        ),
      cluster && createStatistics(node, cluster),
    );
    for (const chart of charts) chart.draw(poller.samples);
  });
  return el(
    "div",
    { class: "stack" },
    overview,
    el("div", { class: "charts" }, ...charts.map(({ element }) => element)),
  );
};

function createStatistics(node: NodeView, cluster: ClusterView): HTMLElement {
  const { disk, watchdog } = cluster;
  const createStatistic = (label: string, value: string, note: string) =>
    el("div", { class: "card" }, el("dt", {}, label), el("dd", {}, value, el("small", {}, note)));
  return el(
    "dl",
    { class: "statistics" },
    createStatistic(
      "Failures tolerated",
      formatCount(cluster.failures_tolerated),
      `watchdog: ${watchdog.paused ? "paused" : watchdog.mode}`,
    ),
    createStatistic(
      "Committed index",
      formatCount(cluster.commit_index),
      `term ${cluster.term}, ${formatCount(cluster.pending_writes)} pending`,
    ),
    createStatistic("Keys", formatCount(cluster.keys), formatBytes(cluster.data_bytes)),
    createStatistic("Leases", formatCount(cluster.leases), pluralize(cluster.locks, "lock")),
    createStatistic("Connections", formatCount(node.connections), pluralize(cluster.watches, "watcher")),
    createStatistic(
      "Disk free",
      disk ? formatBytes(disk.free_bytes) : "unknown",
      disk ? `of ${formatBytes(disk.total_bytes)}` : "",
    ),
  );
}
