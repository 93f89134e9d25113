import { LRUCache } from "lru-cache";
import type { HostPort } from "../common/address.ts";
import { hasCode, MetaError, getErrorMessage } from "../common/errors.ts";
import { toGrpcStatus } from "../grpc/status.ts";
import type { Logger } from "../common/logger.ts";
import type { PeerHandler } from "../node/interfaces/network.ts";
import { startGrpcServer } from "../transport/grpc-server.ts";
import { PreAuthLimiter } from "../transport/admission/pre-auth-limiter.ts";
import type { MessageReader } from "../transport/message-reader.ts";
import type { ServerCall } from "../transport/server-call.ts";
import type { CallHandler } from "../transport/serve-call.ts";
import { raceWithAbort, withDeadline } from "./deadline.ts";
import {
  decodeFrame,
  MAX_FRAME_BYTES,
  type PeerMethod,
  parseJson,
  getMethodPath,
  PEER_SERVICE,
} from "./frames.ts";
import { runListenerHandshake } from "./handshake.ts";
import { parseWithSchema, snapshotRequestSchema } from "./message-codec.ts";
import type { PeerSecurity } from "./peer-security.ts";
import { PeerStream } from "./peer-stream.ts";
import { receiveFrames } from "./receive-frames.ts";
import type { ResponseStreams } from "./response-streams.ts";
import { sendSnapshot, type SnapshotEncoder } from "./snapshot-transfer.ts";
import type { PeerTraffic } from "../metrics/peer-traffic.ts";

/** Applies to the handshake, and separately to the snapshot request that follows it. */
const STREAM_SETUP_TIMEOUT_MS = 10_000;
const REJECTION_LOG_INTERVAL_MS = 60_000;

export interface PeerServerOptions {
  readonly address: HostPort;
  readonly security: PeerSecurity;
  readonly encodeSnapshot: SnapshotEncoder;
  readonly traffic: PeerTraffic;
  readonly responseStreams: ResponseStreams;
  readonly logger: Logger;
}

export interface PeerServer {
  readonly address: HostPort;
  /** While no handler is attached, messages are dropped and calls fail with UNAVAILABLE. */
  attach(handler: PeerHandler | undefined): void;
  close(): Promise<void>;
}

/** Starts the server side of the Raft port. */
export async function startPeerServer(options: PeerServerOptions): Promise<PeerServer> {
  const service = new PeerService(options);
  const server = await startGrpcServer({
    address: options.address,
    setting: "raft_listen_host and raft_api_port",
    services: [{ name: PEER_SERVICE, handlers: service.handlers }],
    maxMessageBytes: MAX_FRAME_BYTES,
    preAuthLimiter: service.preAuthLimiter,
    tls: options.security.tls,
  });
  const unsubscribeFromSecurity = options.security.onChange(() =>
    service.closeStreams("its secrets have changed"),
  );
  return {
    address: server.address,
    attach: (handler) => (service.handler = handler),
    close() {
      unsubscribeFromSecurity();
      const closePromise = server.close();
      service.closeStreams("it is stopping");
      return closePromise;
    },
  };
}

/** One stream that a dialer opened. */
interface InboundStream {
  readonly stream: PeerStream;
  readonly address: string;
  /** Aborted when the dialer disconnects. Aborting it ends the stream with the abort reason. */
  readonly abortController: AbortController;
  acceptsResponses: boolean;
  /** A request is being handled. `closeStreams` lets it finish before the stream ends. */
  isHandlingRequest: boolean;
  closeReason: MetaError | undefined;
}

class PeerService {
  handler: PeerHandler | undefined;
  /** Peers authenticate in the handshake, never with headers. */
  readonly preAuthLimiter = new PreAuthLimiter(() => false);
  readonly handlers = {
    Deliver: this.#createAuthenticatedHandler("Deliver", (inbound) => this.#serveMessages(inbound)),
    Call: this.#createAuthenticatedHandler("Call", (inbound) => this.#serveRequests(inbound)),
    PullSnapshot: this.#createAuthenticatedHandler("PullSnapshot", (inbound) => this.#serveSnapshot(inbound)),
  };
  readonly #inboundStreams = new Set<InboundStream>();
  readonly #loggedAddresses = new LRUCache<string, true>({ max: 1024, ttl: REJECTION_LOG_INTERVAL_MS });
  readonly #options: PeerServerOptions;

  constructor(options: PeerServerOptions) {
    this.#options = options;
  }

  closeStreams(cause: string): void {
    const reason = new MetaError("UNAVAILABLE", `the peer closed the stream because ${cause}.`);
    for (const inbound of this.#inboundStreams) {
      inbound.closeReason = reason;
      if (!inbound.isHandlingRequest) inbound.abortController.abort(reason);
    }
  }

  #createAuthenticatedHandler(
    method: PeerMethod,
    serve: (inbound: InboundStream) => Promise<void>,
  ): CallHandler {
    const onRequestStream = async (call: ServerCall, requests: MessageReader) => {
      const stream = new PeerStream(requests, (bytes, onWritten) => {
        call.send(bytes);
        call.flush(onWritten);
      });
      const { address } = call.connection;
      const abortController = new AbortController();
      const inbound: InboundStream = {
        stream,
        address,
        abortController,
        acceptsResponses: false,
        isHandlingRequest: false,
        closeReason: undefined,
      };
      const { security } = this.#options;
      this.#inboundStreams.add(inbound);
      call.onClose(() => abortController.abort());
      try {
        const handshake = await withDeadline(STREAM_SETUP_TIMEOUT_MS, abortController.signal, (signal) =>
          runListenerHandshake({ stream, path: getMethodPath(method), security, signal }, address),
        );
        inbound.acceptsResponses = handshake.acceptsResponses;
        this.preAuthLimiter.markAuthenticated(call.connection);
        await raceWithAbort(serve(inbound), abortController.signal);
        call.end();
      } catch (error) {
        this.#logRejection(address, error);
        call.fail(toGrpcStatus(error));
      }
      this.#inboundStreams.delete(inbound);
    };
    return { onRequestStream };
  }

  #serveMessages({ stream, abortController: { signal }, acceptsResponses }: InboundStream): Promise<void> {
    const { traffic, responseStreams } = this.#options;
    const recordRoute = acceptsResponses ? responseStreams.register(stream, signal) : undefined;
    return receiveFrames(stream, { traffic, signal }, ({ route, message }) => {
      recordRoute?.(route);
      this.handler?.receive(route, message);
    });
  }

  async #serveRequests(inbound: InboundStream): Promise<void> {
    while (!inbound.closeReason) {
      const bytes = await inbound.stream.readBytes();
      if (!bytes || inbound.abortController.signal.aborted) return;
      inbound.isHandlingRequest = true;
      const response = await this.#requireHandler().handleRequest(
        parseJson(decodeFrame(bytes).json),
        inbound.address,
      );
      inbound.stream.write({ json: JSON.stringify(response ?? null) });
      inbound.isHandlingRequest = false;
    }
    throw inbound.closeReason;
  }

  async #serveSnapshot(inbound: InboundStream): Promise<void> {
    const { traffic, encodeSnapshot } = this.#options;
    const frame = await withDeadline(STREAM_SETUP_TIMEOUT_MS, inbound.abortController.signal, (signal) =>
      inbound.stream.read(signal),
    );
    const { route, reachingIndex } = parseWithSchema(snapshotRequestSchema, frame.snapshotRequest);
    const snapshot = await this.#requireHandler().serveSnapshot(route, reachingIndex);
    const counters = traffic.getOutbound(route.from.id);
    const endTransfer = counters.snapshots.begin();
    try {
      await sendSnapshot(inbound.stream, encodeSnapshot(snapshot), {
        signal: inbound.abortController.signal,
        onBytes: (byteCount) => (counters.sentBytes += byteCount),
      });
      const seconds = endTransfer(true);
      traffic.observer?.onSnapshotSent(route.from.id, seconds);
    } catch (error) {
      endTransfer(false);
      throw error;
    } finally {
      await snapshot.close();
    }
  }

  #requireHandler(): PeerHandler {
    if (!this.handler)
      throw new MetaError("UNAVAILABLE", "the node is starting or stopping. Try again shortly.");
    return this.handler;
  }

  #logRejection(address: string, error: unknown): void {
    if (!hasCode(error, "UNAUTHENTICATED", "INVALID_ARGUMENT") || this.#loggedAddresses.has(address)) return;
    this.#loggedAddresses.set(address, true);
    this.#options.logger.warn(
      { address, reason: getErrorMessage(error) },
      "rejected a caller on the Raft port",
    );
  }
}
