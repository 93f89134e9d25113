/**
 * The only use of the internals of `node:http2`. Through its public methods a response takes two socket writes and
 * three more iterations of the event loop: the body ends only after its last write has completed, and `sendTrailers`
 * defers itself with `setImmediate`. Databend's client resets a stream whose trailers are late.
 *
 * If a release of Node renames the handle, trailers take the public path, and `server-call.test.ts` fails.
 */
import type { ServerHttp2Stream } from "node:http2";

const OK_TRAILERS = { "grpc-status": 0 };

interface StreamHandle {
  trailers?: (encodedTrailers: unknown) => number;
}

let handleKey: symbol | undefined;
/** OK_TRAILERS as Node passed them to the handle of an earlier stream, so that their format need not be known here. */
let encodedOkTrailers: unknown;

/**
 * Passes `chunk` to nghttp2 directly, bypassing the stream's `Writable`, so that `end` does not wait for the write. No
 * other write may be in progress, and `writableLength` does not include `chunk`.
 */
export function endWithChunk(stream: ServerHttp2Stream, chunk: Buffer): void {
  stream._write(chunk, "buffer" as BufferEncoding, ignoreCompletion);
  stream.end();
}

/** A listener for `wantTrailers`, which nghttp2 emits while it gathers the frames for one socket write. */
export function sendOkTrailers(this: ServerHttp2Stream): void {
  handleKey ??= Object.getOwnPropertySymbols(this).find(({ description }) => description === "kHandle");
  const handle = handleKey && (this as unknown as Record<symbol, StreamHandle | undefined>)[handleKey];
  if (handle?.trailers && encodedOkTrailers !== undefined) {
    if (handle.trailers(encodedOkTrailers) < 0) this.destroy();
    return;
  }
  if (handle?.trailers) {
    const submitTrailers = handle.trailers.bind(handle);
    handle.trailers = (encoded) => submitTrailers((encodedOkTrailers = encoded));
  }
  this.sendTrailers(OK_TRAILERS);
}

function ignoreCompletion(): void {
  // A failed write also destroys the stream.
}
