import {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  connect,
  type IncomingHttpHeaders,
} from "node:http2";
import type { Socket } from "node:net";
import { unescape } from "node:querystring";
import { TLSSocket } from "node:tls";
import { status } from "@grpc/grpc-js";
import { ERROR_CODE_HEADER, parseErrorCode, MetaError } from "../common/errors.ts";
import {
  FLOW_CONTROL_WINDOW_BYTES,
  KEEPALIVE_INTERVAL_MS,
  KEEPALIVE_TIMEOUT_MS,
} from "../grpc/channel-options.ts";
import { frameMessages } from "./message-framing.ts";
import { MessageReader } from "./message-reader.ts";

export interface ClientCallOptions {
  /** A connected socket that has completed any TLS handshake. The call takes ownership of it. */
  readonly socket: Socket;
  /** `host:port`. */
  readonly authority: string;
  readonly path: string;
  readonly maxMessageBytes: number;
}

/** The error that the server sent. */
export class RemoteError extends MetaError {}

/** The server ended the call with a status that has no raft-meta error code. */
export class ForeignStatusError extends Error {
  readonly status: number;

  constructor(code: number, details: string) {
    super(details);
    this.status = code;
  }
}

/** One bidirectional gRPC call on a dedicated HTTP/2 connection. The owner must call `close`. */
export class ClientCall {
  /** Fails with a `RemoteError` or a `ForeignStatusError` if the server sent a status other than OK. */
  readonly responses: MessageReader;
  readonly #socket: Socket;
  readonly #session: ClientHttp2Session;
  readonly #stream: ClientHttp2Stream;
  #keepaliveTimer: NodeJS.Timeout | undefined;

  constructor({ socket, authority, path, maxMessageBytes }: ClientCallOptions) {
    this.#socket = socket;
    const scheme = socket instanceof TLSSocket ? "https" : "http";
    // The URL only selects the scheme. It does not use `authority`, because some valid hosts are invalid in a URL.
    const session = (this.#session = connect(`${scheme}://localhost`, {
      createConnection: () => socket,
      settings: { initialWindowSize: FLOW_CONTROL_WINDOW_BYTES, enablePush: false },
      // In MiB. The users of this class limit how much they write.
      maxSessionMemory: 4096,
    }));
    const headers = {
      ":method": "POST",
      ":authority": authority,
      ":path": path,
      "content-type": "application/grpc",
      te: "trailers",
    };
    const stream = (this.#stream = session.request(headers));
    this.responses = new MessageReader(stream, { maxMessageBytes });

    let lastHeaders: IncomingHttpHeaders = {};
    stream.on("response", (received) => (lastHeaders = received));
    stream.on("trailers", (received: IncomingHttpHeaders) => (lastHeaders = received));
    stream.on("end", () => this.responses.end(parseStatus(lastHeaders)));
    stream.on("error", (error) => this.responses.end(error));
    // If `close` is emitted without `end`, Node has discarded unread messages, so even an OK status is a failure.
    stream.on("close", () =>
      this.responses.end(parseStatus(lastHeaders) ?? new Error("the stream closed before its end")),
    );
    session.on("error", (error: Error) => this.close(error));
    session.once("connect", () => session.destroyed || session.setLocalWindowSize(FLOW_CONTROL_WINDOW_BYTES));
    this.#schedulePing();
  }

  /** `onWritten` may never be called if the call fails. */
  write(message: Buffer, onWritten?: () => void): void {
    if (!this.#stream.writable) return;
    this.#stream.write(frameMessages([message]), (error) => error ?? onWritten?.());
  }

  /** Does not wait for the server, which may be unresponsive. */
  close(reason = new Error("the call was cancelled")): void {
    clearTimeout(this.#keepaliveTimer);
    this.responses.close(() => reason);
    this.#session.destroy();
    this.#socket.destroy();
  }

  /** Without pings, a connection whose packets are dropped would stay open indefinitely. */
  #schedulePing(): void {
    if (this.#session.destroyed) return;
    this.#keepaliveTimer = setTimeout(() => {
      if (this.#session.destroyed) return;
      const onTimeout = () =>
        this.close(new Error(`no response to a ping within ${KEEPALIVE_TIMEOUT_MS} ms`));
      this.#keepaliveTimer = setTimeout(onTimeout, KEEPALIVE_TIMEOUT_MS).unref();
      this.#session.ping((error) => {
        if (error) return;
        clearTimeout(this.#keepaliveTimer);
        this.#schedulePing();
      });
    }, KEEPALIVE_INTERVAL_MS).unref();
  }
}

/** Returns `undefined` for the status OK. */
function parseStatus(trailers: IncomingHttpHeaders): Error | undefined {
  const { "grpc-status": code, "grpc-message": encodedDetails = "", ":status": httpStatus } = trailers;
  if (code === "0") return undefined;
  if (Number(httpStatus) === 404) return new ForeignStatusError(status.UNIMPLEMENTED, "HTTP status 404");
  if (code === undefined) return new Error("the stream ended without a gRPC status");
  const details = unescape(String(encodedDetails));
  const errorCode = parseErrorCode(trailers[ERROR_CODE_HEADER]);
  return errorCode ? new RemoteError(errorCode, details) : new ForeignStatusError(Number(code), details);
}
