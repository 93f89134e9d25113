import type { LatencyHistogram } from "../../metrics/request-counters.ts";
import { getNotReadyReason, type AdminContext } from "../context.ts";
import { countOpenFiles } from "../process-stats.ts";
import {
  createCounter,
  toDistribution,
  createGauge,
  createHistogram,
  convertToSeconds,
  keepCoarseBounds,
  addNamePrefix,
  type MetricFamily,
} from "./families.ts";
import type { PeerMetrics } from "./peer-metrics.ts";
import { getRequestMetrics } from "./request-metrics.ts";
import { getStatusMetrics } from "./status-metrics.ts";

/** Reads existing counters at scrape time, so metrics add no cost between scrapes. */
export async function renderMetrics(
  context: AdminContext,
  eventLoopDelay: LatencyHistogram,
  peerMetrics: PeerMetrics,
): Promise<{ contentType: string; text: string }> {
  const { Registry } = await import("@prometheus-io/client");
  const node = context.getNode();
  const status = node?.getStatus();
  const families = [
    ...addNamePrefix("metasrv_server_", [
      createGauge("version", "The running version.", [
        { labels: { component: "metasrv", semver: context.version, sha: "" }, value: 1 },
      ]),
      createGauge("ready", "1 while this node can serve requests.", getNotReadyReason(status) === undefined),
      ...getTimingMetrics(context, eventLoopDelay),
    ]),
    ...(node && status ? getStatusMetrics(node, status) : []),
    ...getRequestMetrics(context.stats),
    ...peerMetrics.collectFamilies(),
    ...(await getProcessMetrics()),
  ];
  // `Registry.aggregate` is the library's way to build a registry from plain data.
  const registry = Registry.aggregate([families.map((family) => ({ ...family, aggregator: "first" }))]);
  registry.setContentType(Registry.OPENMETRICS_CONTENT_TYPE);
  return { contentType: registry.contentType, text: await registry.metrics() };
}

function getTimingMetrics({ timings }: AdminContext, eventLoopDelay: LatencyHistogram): MetricFamily[] {
  const toCoarseSeconds = (latencies: LatencyHistogram) => [
    convertToSeconds(keepCoarseBounds(toDistribution(latencies))),
  ];
  return [
    createHistogram("log_sync_seconds", "Time to write and fsync the log.", toCoarseSeconds(timings.logSync)),
    createHistogram(
      "state_flush_seconds",
      "Time to store the applied state.",
      toCoarseSeconds(timings.stateFlush),
    ),
    createHistogram(
      "commit_seconds",
      "Time to commit and apply a batch of writes.",
      toCoarseSeconds(timings.commit),
    ),
    createHistogram(
      "event_loop_delay_seconds",
      "The delay of the event loop.",
      toCoarseSeconds(eventLoopDelay),
    ),
  ];
}

async function getProcessMetrics(): Promise<MetricFamily[]> {
  const { user, system } = process.cpuUsage();
  const { rss, heapUsed } = process.memoryUsage();
  return [
    createCounter("process_cpu_seconds", "User and system CPU time.", (user + system) / 1e6),
    createGauge("process_resident_memory_bytes", "Resident memory, with mapped data files.", rss),
    createGauge("process_open_fds", "Open file descriptors.", await countOpenFiles()),
    createGauge(
      "process_start_time_seconds",
      "The process start time, in Unix seconds.",
      Math.round(performance.timeOrigin / 1000),
    ),
    createGauge("nodejs_heap_size_used_bytes", "The JavaScript heap in use.", heapUsed),
  ];
}
