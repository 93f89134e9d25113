// gRPC calls on plain HTTP/2, to send what a client library would reject and to inspect what it would hide.
import { type ClientHttp2Session, connect } from "node:http2";
import { onTestFinished } from "vitest";

export function encodeGrpcFrame(message: Buffer, { length = message.length, compressed = 0 } = {}): Buffer {
  const prefix = Buffer.of(compressed, 0, 0, 0, 0);
  prefix.writeUInt32BE(length, 1);
  return Buffer.concat([prefix, message]);
}

/** The session is closed when the test ends. */
export async function dialHttp2(address: string): Promise<ClientHttp2Session> {
  const session = connect(`http://${address}`, { maxSessionMemory: 4096 }).on("error", () => undefined);
  onTestFinished(() => session.destroy());
  await new Promise((resolve, reject) => {
    session
      .once("remoteSettings", resolve)
      .once("close", () => reject(new Error("the connection was closed")));
  });
  return session;
}

/** The stream is paused until the test reads from it. */
export function openStream(session: ClientHttp2Session, path: string, headers = {}, signal?: AbortSignal) {
  const allHeaders = { ":method": "POST", ":path": path, "content-type": "application/grpc", ...headers };
  return session.request(allHeaders, { signal }).on("error", () => undefined);
}

/** `result` resolves with a `code` of NaN if the stream closed without a gRPC status. */
export function openCall(...call: Parameters<typeof openStream>) {
  const stream = openStream(...call);
  const responseHeaders = {};
  const chunks = [];
  stream.on("response", (fields) => Object.assign(responseHeaders, fields));
  stream.on("trailers", (fields) => Object.assign(responseHeaders, fields));
  stream.on("data", (chunk) => chunks.push(chunk));
  const result = new Promise((resolve) => stream.on("end", resolve).on("close", resolve)).then(() => ({
    code: Number(responseHeaders["grpc-status"]),
    errorCode: responseHeaders["meta-error-code"],
    details: decodeURI(responseHeaders["grpc-message"] ?? ""),
    body: Buffer.concat(chunks),
  }));
  return { stream, result };
}

/** An identity serializer, which passes encoded messages through grpc-js. */
export const passThroughBytes = (bytes: Buffer): Buffer => bytes;
