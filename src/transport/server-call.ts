import {
  constants,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
  type ServerHttp2Stream,
} from "node:http2";
import { status, type StatusObject } from "@grpc/grpc-js";
import { MetaError } from "../common/errors.ts";
import { toGrpcStatus } from "../grpc/status.ts";
import type { GrpcConnection } from "./grpc-connection.ts";
import { frameMessages, type OutgoingMessage, PREFIX_BYTES } from "./message-framing.ts";
import { endWithChunk, sendOkTrailers } from "./node-http2-internals.ts";
import type { AdmissionController } from "./admission/admission-controller.ts";
import type { ResponseScheduler } from "./response-scheduler.ts";

const RESPONSE_HEADERS = { "content-type": "application/grpc+proto" };
const WITH_TRAILERS = { waitForTrailers: true, sendDate: false };
/** `isWritable` becomes false when this many bytes are queued for the next write. */
const MAX_PENDING_BYTES = 64 * 1024;
/** A final chunk below this size uses little memory, so it may be deferred, and is not counted as unread. */
const SHORT_RESPONSE_BYTES = 16 * 1024;
/** A handler that waits for its caller may hold a `StateView`, which prevents old data from being freed. */
const IDLE_TIMEOUT_MINUTES = 5;

/** The state that all calls of one method share. */
export interface MethodContext {
  readonly admission: AdmissionController;
  readonly responseScheduler: ResponseScheduler;
  /** Writes shorter than this are padded with an unknown protobuf field. */
  readonly minResponseChunkBytes: number;
  readonly recordCall: (code: number, durationMs: number) => void;
}

/**
 * The response side of one gRPC call, written directly to its HTTP/2 stream. Messages sent in the same iteration share
 * one write, as do the headers and trailers of a short response. After the call has closed, output is dropped and the
 * `wait` methods throw.
 */
export class ServerCall {
  readonly stream: ServerHttp2Stream;
  readonly headers: IncomingHttpHeaders;
  readonly connection: GrpcConnection;
  /** Sent with the response headers. */
  responseMetadata: OutgoingHttpHeaders | undefined;
  /** Called when `isWritable` may have become true again. */
  onDrain: (() => void) | undefined;
  /** Resolves when the header check or handler finishes, possibly after the call closes. Unset until either starts. */
  handlerPromise: Promise<unknown> | undefined;
  readonly #method: MethodContext;
  readonly #startedAtMs = performance.now();
  #pendingMessages: OutgoingMessage[] = [];
  #pendingBytes = 0;
  #pendingWriteCount = 0;
  #closeListeners: (() => void)[] | undefined;
  #isClosed = false;

  constructor(
    stream: ServerHttp2Stream,
    headers: IncomingHttpHeaders,
    connection: GrpcConnection,
    method: MethodContext,
  ) {
    this.stream = stream;
    this.headers = headers;
    this.connection = connection;
    this.#method = method;
    const onStreamClosed = () => this.#onStreamClosed();
    // After a reset with NO_ERROR, a stream emits `close` only once all of its request has been read.
    stream.on("error", ignoreError).on("aborted", onStreamClosed).on("close", onStreamClosed);
  }

  /** The status has been sent, the deadline has passed, or the caller has disconnected. */
  get isClosed(): boolean {
    return this.#isClosed || this.stream.closed;
  }

  /** Allows one write at a time, because each may pin a whole slab of Node's buffer pool until the client reads it. */
  get isWritable(): boolean {
    return !this.#isClosed && this.#pendingWriteCount === 0 && this.#pendingBytes < MAX_PENDING_BYTES;
  }

  /** After this, an error cannot be a trailers-only response, so Databend's clients will not retry the call. */
  sendHeaders(): void {
    if (this.stream.closed || this.stream.headersSent) return;
    const metadata = this.responseMetadata;
    this.stream.respond(metadata ? { ...RESPONSE_HEADERS, ...metadata } : RESPONSE_HEADERS, WITH_TRAILERS);
  }

  /** Queues the message for a write at the end of this iteration of the event loop. Returns `isWritable`. */
  send(message: OutgoingMessage): boolean {
    if (this.#isClosed) return false;
    if (this.#pendingMessages.push(message) === 1) setImmediate(flushCall, this);
    this.#pendingBytes += PREFIX_BYTES + message.length;
    return this.isWritable;
  }

  /** Writes the queued messages now. `onWritten` is not called if the call is closed first. */
  flush(onWritten?: () => void): void {
    if (this.#pendingMessages.length === 0 || this.#isClosed) return;
    this.#method.admission.recordResponseBytes(this.#pendingBytes);
    const chunk = this.#takeChunk();
    if (this.stream.closed) return;
    this.sendHeaders();
    this.#pendingWriteCount++;
    this.stream.write(chunk, () => {
      this.#pendingWriteCount--;
      if (this.isClosed) return;
      onWritten?.();
      this.onDrain?.();
    });
  }

  /** Replaces `onDrain`. */
  async waitUntilWritable(): Promise<void> {
    while (!this.isWritable) {
      this.throwIfClosed();
      await this.waitForCaller(new Promise<void>((resolve) => (this.onDrain = resolve)));
    }
  }

  /** Fails the call if `callerPromise` exceeds the idle timeout. `callerPromise` must settle when the call closes. */
  async waitForCaller<T>(callerPromise: Promise<T>): Promise<T> {
    const timer = setTimeout(() => this.fail(toGrpcStatus(createIdleError())), IDLE_TIMEOUT_MINUTES * 60_000);
    try {
      return await callerPromise;
    } finally {
      clearTimeout(timer);
    }
  }

  throwIfClosed(): void {
    if (this.isClosed) throw createClosedError();
  }

  onClose(listener: () => void): void {
    if (this.#isClosed) listener();
    else (this.#closeListeners ??= []).push(listener);
  }

  /** Ends the call with OK, after `lastMessage` if one is given. */
  end(lastMessage?: OutgoingMessage): void {
    if (lastMessage && !this.#isClosed) {
      this.#pendingMessages.push(lastMessage);
      this.#pendingBytes += PREFIX_BYTES + lastMessage.length;
    }
    if (this.#pendingWriteCount > 0 || this.#pendingBytes >= SHORT_RESPONSE_BYTES) this.flush();
    if (this.isClosed) return;
    const chunk = this.#pendingMessages.length > 0 ? this.#takeChunk() : undefined;
    const { responseScheduler } = this.#method;
    if (responseScheduler.tryAcquire()) this.#endStream(chunk);
    else responseScheduler.defer(() => this.#endStream(chunk));
    this.#close(status.OK);
  }

  /** The response is trailers-only if nothing has been sent. Databend's clients need that to retry or log in again. */
  fail({ code, details, metadata }: StatusObject): void {
    this.flush();
    if (this.isClosed) return;
    const { stream } = this;
    const trailers = {
      "grpc-status": code,
      "grpc-message": encodeURI(details),
      ...metadata.toHttp2Headers(),
    };
    if (stream.headersSent) stream.on("wantTrailers", () => stream.sendTrailers(trailers)).end();
    else stream.respond({ ...RESPONSE_HEADERS, ...this.responseMetadata, ...trailers }, { endStream: true });
    this.#close(code);
    // The rest of the request is dropped as it arrives.
    stream.resume();
  }

  #takeChunk(): Buffer {
    const chunk = frameMessages(this.#pendingMessages, this.#method.minResponseChunkBytes);
    this.#pendingMessages = [];
    this.#pendingBytes = 0;
    return chunk;
  }

  #endStream(lastChunk: Buffer | undefined): void {
    const { stream } = this;
    if (stream.closed) return;
    this.sendHeaders();
    stream.on("wantTrailers", sendOkTrailers);
    if (lastChunk) endWithChunk(stream, lastChunk);
    else stream.end();
  }

  /** For a call that grpc-js served, the status is available only from the sent headers or trailers. */
  #onStreamClosed(): void {
    if (this.#isClosed) return;
    const { headersSent, sentHeaders, sentTrailers, rstCode } = this.stream;
    // `AdmissionController` has reset the stream of a slow reader.
    if (rstCode === constants.NGHTTP2_ENHANCE_YOUR_CALM) return this.#close(status.RESOURCE_EXHAUSTED);
    const code = headersSent ? (sentTrailers ?? sentHeaders)["grpc-status"] : undefined;
    this.#close(code === undefined ? status.CANCELLED : Number(code));
  }

  #close(code: number): void {
    this.#isClosed = true;
    this.#method.recordCall(code, performance.now() - this.#startedAtMs);
    if (this.#closeListeners) for (const listener of this.#closeListeners) listener();
    this.onDrain?.();
    this.#closeListeners = this.onDrain = undefined;
  }
}

export function createClosedError(): MetaError {
  return new MetaError("CANCELLED", "the stream has been closed.");
}

function createIdleError(): MetaError {
  return new MetaError(
    "LIMIT_EXCEEDED",
    `the caller was idle for ${IDLE_TIMEOUT_MINUTES} minutes. Read the stream without long pauses.`,
  );
}

function flushCall(call: ServerCall): void {
  call.flush();
}

function ignoreError(): void {
  // A stream that fails also closes, which ends the call.
}
