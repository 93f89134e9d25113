import type { RequestStats } from "../../metrics/request-stats.ts";
import type { LatencyHistogram } from "../../metrics/request-counters.ts";
import {
  createCounter,
  toDistribution,
  createGauge,
  createHistogram,
  convertToSeconds,
  keepCoarseBounds,
  filterBounds,
  addNamePrefix,
  type MetricFamily,
} from "./families.ts";

/** Metrics for the requests served to clients. */
export function getRequestMetrics(stats: RequestStats): MetricFamily[] {
  const { latency, itemsSent } = stats;
  const responseCount = toDistribution(...Object.values(latency)).count;
  const failureCount = Object.values(stats.failureCounts).reduce((sum, count) => sum + count);
  const byteCounts = stats.getByteCounts();
  return [
    ...addNamePrefix("metasrv_meta_network_", [
      createGauge("req_inflights", "Requests in flight.", stats.pendingRequestCount),
      createGauge("connections", "Open client connections.", stats.connectionCount),
      createCounter("req_success", "Successful requests.", responseCount - failureCount),
      createCounter("req_failed", "Failed requests.", failureCount),
      createCounter("sent_bytes", "Bytes sent to clients.", byteCounts.sent),
      createCounter("recv_bytes", "Bytes received from clients.", byteCounts.received),
      createCounter(
        "watch_initialization",
        "Records sent at the start of watches.",
        itemsSent.watchInitialization,
      ),
      createCounter("watch_change", "Changes sent to watchers.", itemsSent.watchChange),
      createCounter("stream_get_item_sent", "Records sent by gets.", itemsSent.get),
      createCounter("stream_mget_item_sent", "Records sent by multi-key gets.", itemsSent.mget),
      createCounter("stream_list_item_sent", "Records sent by lists.", itemsSent.list),
      createDelayHistogram("rpc_delay_ms", "Request latency.", Object.values(latency)),
      createDelayHistogram("rpc_delay_read_ms", "Read latency.", [latency.read]),
      createDelayHistogram("rpc_delay_write_ms", "Write latency.", [latency.write]),
      ...getRpcMetrics(stats),
    ]),
    createCounter("metasrv_server_proposals_failed", "Failed writes.", stats.failureCounts.write),
    createCounter("metasrv_server_read_failed", "Failed reads.", stats.failureCounts.read),
  ];
}

function getRpcMetrics({ rpcs }: RequestStats): MetricFamily[] {
  const distributions = rpcs.listSeries().map(({ method, status, durations }) => ({
    ...convertToSeconds(keepCoarseBounds(toDistribution(durations))),
    labels: { method, status },
  }));
  const counts = distributions.map(({ labels, count }) => ({ labels, value: count }));
  return [
    createCounter("grpc_calls", "Finished gRPC calls.", counts),
    createHistogram(
      "grpc_call_seconds",
      "Time from the headers of a gRPC call to its status.",
      distributions,
    ),
  ];
}

/** Uses exactly databend-meta's bucket bounds, so that the queries of its dashboards still work. */
function createDelayHistogram(name: string, help: string, histograms: LatencyHistogram[]): MetricFamily {
  return createHistogram(name, help, [filterBounds(toDistribution(...histograms), (ms) => ms >= 1)]);
}
