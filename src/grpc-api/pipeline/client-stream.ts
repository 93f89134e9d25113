import type { ServerDuplexStream } from "@grpc/grpc-js";
import type { Caller } from "../../access/caller.ts";
import { MetaError } from "../../common/errors.ts";
import { toGrpcStatus } from "../../grpc/status.ts";
import { encodeAuthor } from "../../protocol/codec/encode-commands.ts";
import type { ClientMessage, Cluster, Request, ServerMessage } from "../../pipeline/messages.ts";
import { PendingRequest, type ServiceContext, type StreamContext } from "./pending-request.ts";
import { serveAwaitGrant, serveHolders } from "./locks.ts";
import { serveMembership, serveReconfigure } from "./membership.ts";
import { ResponseQueue } from "./response-queue.ts";
import { serveGet, serveList } from "./reads.ts";
import { serveWatch } from "./watches.ts";
import { serveWrite } from "./writes.ts";

export type PipelineCall = ServerDuplexStream<ClientMessage | MetaError, ServerMessage>;

const MAX_OPEN_REQUESTS = 65_536;
/** The stream is paused while its pending writes and gets total this many bytes. */
const MAX_PENDING_BYTES = 8 * 1024 * 1024;
const REQUEST_OVERHEAD_BYTES = 1024;
const KEY_OVERHEAD_BYTES = 32;

/** The server side of one authenticated pipeline stream. */
export class ClientStream {
  readonly #call: PipelineCall;
  readonly #context: StreamContext;
  readonly #onClose: () => void;
  #pendingBytes = 0;
  #isClosed = false;

  constructor(call: PipelineCall, caller: Caller, service: ServiceContext, onClose: () => void) {
    const connection = service.stats.getConnection(call.getPeer());
    connection.user = caller.author.user;
    this.#call = call;
    this.#context = {
      service,
      caller,
      author: encodeAuthor(caller.author),
      connection,
      responseQueue: new ResponseQueue(call, () => this.#onDrain()),
      openRequests: new Map(),
      blockedRequests: new Set(),
    };
    const unsubscribe = caller.onRevoked((error) => this.end(error));
    this.#onClose = () => {
      unsubscribe();
      onClose();
    };
    call.on("data", (message: ClientMessage | MetaError) =>
      message instanceof MetaError ? this.end(message) : this.#onMessage(message),
    );
    call.on("close", () => this.#close());
  }

  sendClusterInfo(cluster: Cluster): void {
    this.#context.responseQueue.sendClusterInfo(cluster);
  }

  /** Sends a keepalive message, which also advances the position of the watches that have no queued events. */
  sendKeepalive(): void {
    const { openRequests, responseQueue, service } = this.#context;
    // A client that has half-closed the stream, as grpcurl does immediately, still receives its responses.
    if (this.#call.readableEnded && openRequests.size === 0 && responseQueue.isEmpty)
      return void this.#call.end();
    const nowMs = performance.now();
    const caughtUp: PendingRequest[] = [];
    for (const pending of openRequests.values()) {
      pending.failIfStalled(nowMs);
      if (pending.liveWatch && !pending.liveWatch.peek()) caughtUp.push(pending);
    }
    if (caughtUp.length === 0 || responseQueue.isFull) responseQueue.scheduleFlush();
    else responseQueue.sendToAll(caughtUp, { kind: "progress", progress: service.node.watches.index });
  }

  end(error: MetaError): void {
    if (this.#isClosed) return;
    this.#close();
    this.#call.emit("error", toGrpcStatus(error));
  }

  #close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    for (const pending of this.#context.openRequests.values()) pending.close();
    this.#onClose();
  }

  #onMessage({ requests }: ClientMessage): void {
    for (const request of requests) if (!this.#isClosed) this.#handleRequest(request);
    this.#updateBackpressure();
  }

  #handleRequest(request: Request): void {
    const { openRequests } = this.#context;
    const { id, credit = 0 } = request;
    if (request.kind === "cancel") return openRequests.get(id)?.close();
    if (request.kind === undefined && credit > 0) return openRequests.get(id)?.addCredit(credit);
    if (openRequests.has(id)) {
      return this.end(
        new MetaError("INVALID_ARGUMENT", `request ${id} is still open. Give each its own id.`),
      );
    }
    const pending = new PendingRequest(id, credit, this.#context);
    if (openRequests.size > MAX_OPEN_REQUESTS) {
      const message = `a stream may have ${MAX_OPEN_REQUESTS} open requests. Wait for some to complete.`;
      return pending.fail(new MetaError("OVERLOADED", message));
    }
    this.#trackPendingBytes(pending, request);
    dispatchRequest(pending, request).catch((error: unknown) => pending.fail(error));
  }

  /**
   * Counts the request in `#pendingBytes`. Only writes and gets count, because they finish without further input. Other
   * requests wait for credit, which a paused stream could not receive.
   */
  #trackPendingBytes(pending: PendingRequest, request: Request): void {
    if (request.kind !== "write" && request.kind !== "get") return;
    const bytes =
      request.kind === "write"
        ? REQUEST_OVERHEAD_BYTES + request.write.length
        : request.get.keys.reduce(
            (sum, key) => sum + KEY_OVERHEAD_BYTES + key.length,
            REQUEST_OVERHEAD_BYTES,
          );
    this.#pendingBytes += bytes;
    pending.onClose(() => {
      this.#pendingBytes -= bytes;
      this.#updateBackpressure();
    });
  }

  #onDrain(): void {
    const { blockedRequests } = this.#context;
    for (const pending of blockedRequests) pending.scheduleProducer();
    blockedRequests.clear();
    this.#updateBackpressure();
  }

  #updateBackpressure(): void {
    if (this.#pendingBytes >= MAX_PENDING_BYTES || this.#context.responseQueue.isFull) this.#call.pause();
    else if (this.#call.isPaused()) this.#call.resume();
  }
}

function dispatchRequest(pending: PendingRequest, request: Request): Promise<void> {
  switch (request.kind) {
    case "write":
      return serveWrite(pending, request.write);
    case "get":
      return serveGet(pending, request.get);
    case "list":
      return serveList(pending, request.list);
    case "watch":
      return serveWatch(pending, request.watch);
    case "awaitGrant":
      return serveAwaitGrant(pending, request.awaitGrant);
    case "watchHolders":
      return serveHolders(pending, request.watchHolders);
    case "watchMembership":
      return serveMembership(pending);
    case "reconfigure":
      return serveReconfigure(pending, request.reconfigure);
    default:
      return Promise.reject(
        new MetaError(
          "UNKNOWN_FORMAT",
          "this member does not know the kind of this request. Set one of those in raftmeta/v1/service.proto, or upgrade the member.",
        ),
      );
  }
}
