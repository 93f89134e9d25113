import { LRUCache } from "lru-cache";
import { LatencyHistogram } from "../../metrics/request-counters.ts";
import {
  MAX_PEERS,
  type PeerTraffic,
  type SnapshotCounts,
  type InboundTraffic,
  type TrafficObserver,
  type OutboundTraffic,
} from "../../metrics/peer-traffic.ts";
import {
  createCounter,
  toDistribution,
  createGauge,
  createHistogram,
  convertToSeconds,
  addNamePrefix,
  type MetricFamily,
} from "./families.ts";

function createPeerHistograms(firstBoundMs: number, boundCount: number) {
  const boundsMs = Array.from({ length: boundCount }, (_, index) => firstBoundMs * 2 ** index);
  return new LRUCache<string | number, LatencyHistogram>({
    max: MAX_PEERS,
    memoMethod: () => new LatencyHistogram(boundsMs),
  });
}

/** Metrics for the traffic on the Raft port. */
export class PeerMetrics implements TrafficObserver {
  readonly #traffic: PeerTraffic;
  readonly #appendDurations = createPeerHistograms(1, 20);
  readonly #snapshotSendDurations = createPeerHistograms(1000, 10);
  readonly #snapshotReceiveDurations = createPeerHistograms(1000, 10);

  constructor(traffic: PeerTraffic) {
    this.#traffic = traffic;
    traffic.observer = this;
  }

  onAppendSent(to: number, seconds: number): void {
    this.#appendDurations.memo(to).record(seconds * 1000, 1);
  }

  onSnapshotSent(to: number, seconds: number): void {
    this.#snapshotSendDurations.memo(to).record(seconds * 1000, 1);
  }

  onSnapshotReceived(from: string, seconds: number): void {
    this.#snapshotReceiveDurations.memo(from).record(seconds * 1000, 1);
  }

  collectFamilies(): MetricFamily[] {
    const outbound = [...this.#traffic.listOutbound()];
    const inbound = [...this.#traffic.listInbound()];
    const sampleConnections = (getValue: (traffic: OutboundTraffic) => number) =>
      outbound.map(([id, traffic]) => ({ labels: { id, addr: traffic.address }, value: getValue(traffic) }));
    const sampleOutbound = (getValue: (traffic: OutboundTraffic) => number) =>
      outbound.map(([id, traffic]) => ({ labels: { to: id }, value: getValue(traffic) }));
    const sampleInbound = (getValue: (traffic: InboundTraffic) => number) =>
      inbound.map(([address, traffic]) => ({ labels: { from: address }, value: getValue(traffic) }));
    const getDistributions = (label: string, histograms: ReturnType<typeof createPeerHistograms>) =>
      [...histograms].map(([peer, peerHistogram]) => ({
        ...convertToSeconds(toDistribution(peerHistogram)),
        labels: { [label]: peer },
      }));

    const connected = sampleConnections(({ isConnected }) => Number(isConnected));
    const connectFailures = sampleConnections(({ connectFailures }) => connectFailures);
    const sentBytes = sampleOutbound(({ sentBytes }) => sentBytes);
    const receivedBytes = sampleInbound(({ receivedBytes }) => receivedBytes);
    const dropped = sampleOutbound(({ droppedMessages }) => droppedMessages);
    const sampleSnapshotSends = (count: Exclude<keyof SnapshotCounts, "begin">) =>
      sampleOutbound(({ snapshots }) => snapshots[count]);
    const sampleSnapshotReceives = (count: Exclude<keyof SnapshotCounts, "begin">) =>
      sampleInbound(({ snapshots }) => snapshots[count]);
    return addNamePrefix("metasrv_raft_network_", [
      createGauge("active_peers", "1 for each peer that is connected.", connected),
      createGauge("fail_connect_to_peer", "Failed attempts since the last connection.", connectFailures),
      createCounter("sent_bytes", "Bytes sent to a peer.", sentBytes),
      createCounter("recv_bytes", "Bytes received from a peer.", receivedBytes),
      createCounter("sent_failures", "Messages that could not be sent.", dropped),
      createGauge("snapshot_send_inflights", "Snapshots being sent.", sampleSnapshotSends("inFlight")),
      createCounter(
        "snapshot_send_success",
        "Snapshots sent successfully.",
        sampleSnapshotSends("succeeded"),
      ),
      createCounter("snapshot_send_failure", "Failed snapshot sends.", sampleSnapshotSends("failed")),
      createGauge("snapshot_recv_inflights", "Snapshots being received.", sampleSnapshotReceives("inFlight")),
      createCounter(
        "snapshot_recv_success",
        "Snapshots received successfully.",
        sampleSnapshotReceives("succeeded"),
      ),
      createCounter("snapshot_recv_failures", "Failed snapshot receives.", sampleSnapshotReceives("failed")),
      createHistogram(
        "append_sent_seconds",
        "Time to write appends to the socket.",
        getDistributions("to", this.#appendDurations),
      ),
      createHistogram(
        "snapshot_sent_seconds",
        "Time to send a snapshot.",
        getDistributions("to", this.#snapshotSendDurations),
      ),
      createHistogram(
        "snapshot_recv_seconds",
        "Time to receive a snapshot.",
        getDistributions("from", this.#snapshotReceiveDurations),
      ),
    ]);
  }
}
