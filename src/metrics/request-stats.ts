import type { Socket } from "node:net";
import type { Logger } from "../common/logger.ts";
import { formatPeerAddress } from "../common/remote-address.ts";
import { RpcMetrics } from "./rpc-metrics.ts";
import { LatencyHistogram, RequestCounters } from "./request-counters.ts";

/** The trace mask bit of each request kind, equal to ZooKeeper's bit for the most similar kind. */
export const TRACE_BITS = { write: 2, read: 4, session: 32, watch: 64, cluster: 512 } as const;

/** `session` is logging in and connecting; `cluster` is status, membership, export and backup. */
export type RequestKind = keyof typeof TRACE_BITS;

/** A type of request that a port serves. Define each as a constant, so that recording allocates nothing. */
export interface RequestType {
  readonly kind: RequestKind;
  readonly name: string;
}

/** Request statistics of the client ports, read by the metrics, the four-letter commands and the console. */
export class RequestStats {
  /** Counts since the last reset. The other fields count from the start of the process. */
  readonly counters = new RequestCounters();
  readonly latency: Readonly<Record<RequestKind, LatencyHistogram>> = {
    write: new LatencyHistogram(),
    read: new LatencyHistogram(),
    session: new LatencyHistogram(),
    watch: new LatencyHistogram(),
    cluster: new LatencyHistogram(),
  };
  readonly failureCounts: Record<RequestKind, number> = {
    write: 0,
    read: 0,
    session: 0,
    watch: 0,
    cluster: 0,
  };
  /** Incremented by the handlers that send the items. */
  readonly itemsSent = { get: 0, mget: 0, list: 0, watchInitialization: 0, watchChange: 0 };
  readonly rpcs = new RpcMetrics();
  readonly logger: Logger;
  pendingRequestCount = 0;
  traceMask = 0;

  readonly #openConnections = new Map<string, { connection: ConnectionStats; socket: Socket }>();
  readonly #closedConnectionBytes = { received: 0, sent: 0 };

  constructor(logger: Logger) {
    this.logger = logger;
  }

  /** Registers `socket` as a client connection, and counts its bytes, until it closes. */
  trackSocket(socket: Socket): ConnectionStats {
    const peer = formatPeerAddress(socket);
    const existing = this.#openConnections.get(peer);
    if (existing?.socket === socket) return existing.connection;
    const connection = new ConnectionStats(peer, this);
    if (socket.destroyed) return connection;
    this.#openConnections.set(peer, { connection, socket });
    this.trace("session", { peer }, "connection opened");
    socket.once("close", () => {
      if (this.#openConnections.get(peer)?.socket === socket) this.#openConnections.delete(peer);
      this.#closedConnectionBytes.received += socket.bytesRead;
      this.#closedConnectionBytes.sent += socket.bytesWritten;
      this.trace("session", { peer, user: connection.user }, "connection closed");
    });
    return connection;
  }

  /** `peer` has the format of `getPeer()`. Requests of a closed connection still count towards the server's totals. */
  getConnection(peer: string): ConnectionStats {
    return this.#openConnections.get(peer)?.connection ?? new ConnectionStats(peer, this);
  }

  get connectionCount(): number {
    return this.#openConnections.size;
  }

  *listConnections(): Iterable<ConnectionStats> {
    for (const { connection } of this.#openConnections.values()) yield connection;
  }

  /** Returns the bytes on the wire, including framing and TLS. Uses the sockets' counters, at no per-request cost. */
  getByteCounts(): { received: number; sent: number } {
    let { received, sent } = this.#closedConnectionBytes;
    for (const { socket } of this.#openConnections.values()) {
      received += socket.bytesRead;
      sent += socket.bytesWritten;
    }
    return { received, sent };
  }

  isTraced(kind: RequestKind): boolean {
    return (this.traceMask & TRACE_BITS[kind]) !== 0;
  }

  /** Logs if `traceMask` includes `kind`. On a hot path, check `isTraced` before building `fields`. */
  trace(kind: RequestKind, fields: object, message: string): void {
    if (this.isTraced(kind)) this.logger.info({ trace: kind, ...fields }, message);
  }
}

/** Records one connection's requests. Follow each `begin` with one `end` of the same count. */
export class ConnectionStats {
  readonly peer: string;
  /** Set by the service after authentication. */
  user = "";
  readonly openedAtMs = Date.now();
  readonly counters = new RequestCounters();
  pendingRequestCount = 0;
  lastRequestName = "";
  lastLatencyMs = 0;
  /** A `performance.now()` timestamp, or 0 before the first response. */
  lastResponseAtMs = 0;

  readonly #stats: RequestStats;

  constructor(peer: string, stats: RequestStats) {
    this.peer = peer;
    this.#stats = stats;
  }

  /** Records the arrival of `count` requests. Returns the `startedAtMs` argument for `end`. */
  begin(count = 1): number {
    const stats = this.#stats;
    this.pendingRequestCount += count;
    this.counters.receivedCount += count;
    stats.pendingRequestCount += count;
    stats.counters.receivedCount += count;
    return performance.now();
  }

  /**
   * Records `count` responses, of which `failureCount` are errors. For a watch, call this after setup, not at close.
   */
  end(type: RequestType, startedAtMs: number, count = 1, failureCount = 0): void {
    if (count === 0) return;
    const stats = this.#stats;
    const nowMs = performance.now();
    const latencyMs = nowMs - startedAtMs;
    this.pendingRequestCount -= count;
    this.counters.recordLatency(latencyMs, count);
    this.lastRequestName = type.name;
    this.lastLatencyMs = latencyMs;
    this.lastResponseAtMs = nowMs;
    stats.pendingRequestCount -= count;
    stats.counters.recordLatency(latencyMs, count);
    stats.latency[type.kind].record(latencyMs, count);
    stats.failureCounts[type.kind] += failureCount;
    if (stats.isTraced(type.kind)) {
      const { peer, user } = this;
      stats.trace(
        type.kind,
        { request: type.name, peer, user, count, failed: failureCount, ms: latencyMs },
        "request completed",
      );
    }
  }
}
