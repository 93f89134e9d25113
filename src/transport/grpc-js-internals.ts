/**
 * The only use of grpc-js's private fields. grpc-js has no API to set HTTP/2 limits, to intercept a stream before it is
 * routed, or to observe a partly received message. Its version is pinned, and each field is checked when a server
 * starts.
 */
import { EventEmitter } from "node:events";
import type {
  Http2SecureServer,
  Http2Server,
  IncomingHttpHeaders,
  ServerHttp2Stream,
  ServerOptions,
} from "node:http2";
import type { ConnectionInjector, Server, ServerCredentials } from "@grpc/grpc-js";
import { BaseServerInterceptingCall } from "@grpc/grpc-js/build/src/server-interceptors.js";
import { assert } from "../common/assert.ts";

interface ServerInternals {
  readonly commonServerOptions?: ServerOptions;
  readonly http2Servers?: Map<Http2Server | Http2SecureServer, unknown>;
}

interface StreamDecoder {
  write(chunk: Buffer): Buffer[];
  readonly readMessageSize: number;
  readonly readMessageRemaining: number;
  readPartialMessage: Buffer[];
}

interface CallInternals {
  readonly stream: ServerHttp2Stream;
  decoder: Pick<StreamDecoder, "write">;
}

export interface ExposedServer {
  readonly injector: ConnectionInjector;
  /** grpc-js's `stream` listener has been removed from this server. */
  readonly http2Server: Http2Server | Http2SecureServer;
  /** Passes a stream to grpc-js. */
  readonly serveStream: (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) => void;
}

/** Makes grpc-js create its HTTP/2 server with `options`, and takes over the routing of streams. */
export function exposeHttp2Server(
  server: Server,
  credentials: ServerCredentials,
  options: ServerOptions,
): ExposedServer {
  checkCallInternals();
  const { commonServerOptions, http2Servers } = server as unknown as ServerInternals;
  checkField(commonServerOptions !== undefined, "Server.commonServerOptions");
  Object.assign(commonServerOptions, options);
  const injector = server.createConnectionInjector(credentials);
  const http2Server = http2Servers?.keys().next().value;
  checkField(http2Server !== undefined, "Server.http2Servers");
  const [serveStream, ...otherListeners] = http2Server.listeners("stream") as ExposedServer["serveStream"][];
  checkField(serveStream !== undefined && otherListeners.length === 0, "single listener for streams");
  http2Server.off("stream", serveStream);
  return { injector, http2Server, serveStream };
}

export interface DecodingProgress {
  readonly hasCompletedMessage: boolean;
  /** The total length of the incomplete message, or 0 if there is none. */
  readonly messageBytes: number;
  readonly receivedBytes: number;
}

export interface ObservedCall {
  readonly stream: ServerHttp2Stream;
  /** Frees the incomplete message, ignores the rest of the request, and drops the responses not yet written. */
  abort(): void;
}

/** `call` is what the first interceptor receives. `onChunk` is called after each chunk of the request. */
export function observeDecoding(call: object, onChunk: (progress: DecodingProgress) => void): ObservedCall {
  const internals = call as CallInternals;
  let decoder = internals.decoder as StreamDecoder | undefined;
  internals.decoder = {
    write(chunk) {
      if (!decoder) return [];
      const messages = decoder.write(chunk);
      const { readMessageSize, readMessageRemaining } = decoder;
      // grpc-js would keep the chunks of the last message until the next message begins.
      if (readMessageRemaining === 0) decoder.readPartialMessage = [];
      const messageBytes = readMessageRemaining === 0 ? 0 : readMessageSize;
      const receivedBytes = messageBytes - readMessageRemaining;
      onChunk({ hasCompletedMessage: messages.length > 0, messageBytes, receivedBytes });
      return messages;
    },
  };
  return {
    stream: internals.stream,
    abort() {
      decoder = undefined;
      // The service is notified of the end later, and a response that it writes before then would replace the status.
      Object.assign(call, { sendMessage: () => undefined });
    },
  };
}

/** Checks the private fields of a call by running `observeDecoding` on a fake stream. */
function checkCallInternals(): void {
  const stream = Object.assign(new EventEmitter(), {
    pause: () => undefined,
  }) as unknown as ServerHttp2Stream;
  const call = new BaseServerInterceptingCall(stream, {}, null, { path: "" } as never, {});
  const { decoder } = call as unknown as { decoder?: Partial<StreamDecoder> };
  checkField(Array.isArray(decoder?.readPartialMessage), "call.decoder.readPartialMessage");
  let progress: DecodingProgress | undefined;
  checkField(observeDecoding(call, (latest) => (progress = latest)).stream === stream, "call.stream");
  stream.emit("data", Buffer.of(0, 0, 0, 0, 3, 0));
  checkField(progress?.messageBytes === 3, "call.decoder.readMessageSize");
  checkField(progress.receivedBytes === 1, "call.decoder.readMessageRemaining");
}

function checkField(isPresent: boolean, name: string): asserts isPresent {
  assert(
    isPresent,
    () => `the installed @grpc/grpc-js has no ${name}. Install the version that package.json pins.`,
  );
}
