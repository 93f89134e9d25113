import { once } from "node:events";
import { type ClientHttp2Session, connect, type IncomingHttpHeaders } from "node:http2";
import { FLOW_CONTROL_WINDOW_BYTES } from "../../../src/grpc/channel-options.ts";
import { encodeGrpcBody } from "./raw-grpc.ts";

const PREFIX_BYTES = 5;

/** Makes gRPC calls on one `node:http2` connection, and checks the status of each. */
export class Http2Grpc {
  /** Sent with every call. */
  metadata: Readonly<Record<string, string>> = {};
  readonly #session: ClientHttp2Session;

  static async connect(address: string): Promise<Http2Grpc> {
    const settings = { initialWindowSize: FLOW_CONTROL_WINDOW_BYTES };
    const session = connect(`http://${address}`, { settings, maxSessionMemory: 1024 });
    await once(session, "connect");
    session.on("error", () => undefined).setLocalWindowSize(FLOW_CONTROL_WINDOW_BYTES);
    return new Http2Grpc(session);
  }

  private constructor(session: ClientHttp2Session) {
    this.#session = session;
  }

  /** Returns the response messages. With `afterHeaders`, `request` is sent only once the response headers arrive. */
  call(path: string, request: Buffer, afterHeaders = false): Promise<Buffer[]> {
    return new Promise((resolve, reject) => {
      const stream = this.#session.request({
        ":method": "POST",
        ":path": path,
        "content-type": "application/grpc",
        te: "trailers",
        ...this.metadata,
      });
      const chunks: Buffer[] = [];
      let lastHeaders: IncomingHttpHeaders = {};
      stream.on("response", (headers) => {
        lastHeaders = headers;
        if (afterHeaders) stream.end(encodeGrpcBody(request));
      });
      stream.on("trailers", (trailers: IncomingHttpHeaders) => (lastHeaders = trailers));
      stream.on("data", (chunk: Buffer) => chunks.push(chunk));
      stream.on("error", reject);
      stream.on("end", () => {
        if (lastHeaders["grpc-status"] === "0") resolve(splitMessages(Buffer.concat(chunks)));
        else reject(new Error(`${path} failed: ${JSON.stringify(lastHeaders)}`));
      });
      if (!afterHeaders) stream.end(encodeGrpcBody(request));
    });
  }

  close(): void {
    this.#session.destroy();
  }
}

function splitMessages(body: Buffer): Buffer[] {
  const messages: Buffer[] = [];
  for (let offset = 0; offset < body.length;) {
    const start = offset + PREFIX_BYTES;
    offset = start + body.readUInt32BE(offset + 1);
    messages.push(body.subarray(start, offset));
  }
  return messages;
}
