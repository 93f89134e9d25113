// A client of proto/meta.proto that never retries, so that tests see each response as the server sent it.
import { once } from "node:events";
import { type ChannelCredentials, Client, credentials, Metadata, type StatusObject } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { onTestFinished } from "vitest";
import { createChannelOptions } from "../../src/grpc/channel-options.ts";
import { PROTO_DIRECTORY } from "../../src/grpc/proto-files.ts";

export const definitions = loadSync("meta.proto", {
  includeDirs: [PROTO_DIRECTORY],
  keepCase: true,
  longs: BigInt,
  defaults: true,
});
export const METHODS = definitions["meta.MetaService"];

export const put = (key: string, value: string | Buffer, extraFields = {}) => ({
  put: { key, value: Buffer.from(value), ...extraFields },
});

export const createReadRequest = (request: object) => ({ data: JSON.stringify(request) });

/** A unary or streaming gRPC call, with the headers, messages and status received so far. */
export class RecordedCall {
  readonly call;
  readonly items = [];
  /** Stays undefined for a trailers-only response. */
  headers: Metadata | undefined;
  status: StatusObject | undefined;
  readonly completed: Promise<this>;

  constructor(call) {
    this.call = call;
    call.on("metadata", (headers) => (this.headers = headers));
    call.on("data", (item) => this.items.push(item));
    this.completed = new Promise((resolve) => {
      const complete = (status) => {
        this.status = status;
        resolve(this);
      };
      call.on("error", complete).on("status", (status) => {
        if (status.code === 0) call.on("end", () => complete(status));
      });
    });
  }

  async waitForHeaders(): Promise<this> {
    if (!this.headers) await once(this.call, "metadata");
    return this;
  }

  /** Waits for the call to complete and returns `items`. Throws the status unless it is OK. */
  async readAll() {
    const { status } = await this.completed;
    if (status.code !== 0) throw status;
    return this.items;
  }
}

export class DatabendClient {
  readonly channel: Client;
  metadata = new Metadata();

  constructor(
    address: string,
    options = {},
    channelCredentials: ChannelCredentials = credentials.createInsecure(),
  ) {
    // Keepalive pings are disabled, because tests pause servers and then wait for their responses.
    const settings = { ...createChannelOptions(-1), "grpc.keepalive_time_ms": -1, ...options };
    this.channel = new Client(address, channelCredentials, settings);
  }

  /** `request` may be already encoded. A client-streaming call stays open after sending `request`, if given. */
  start(name: string, request?: object): RecordedCall {
    const { path, requestSerialize, responseDeserialize } = METHODS[name];
    const serialize = (message) => (Buffer.isBuffer(message) ? message : requestSerialize(message));
    // On the wire, every type of call is a bidirectional stream.
    const call = this.channel.makeBidiStreamRequest(path, serialize, responseDeserialize, this.metadata);
    if (!METHODS[name].requestStream) call.end(request ?? {});
    else if (request) call.write(request);
    return new RecordedCall(call);
  }

  async call(name: string, request: object = {}) {
    return (await this.start(name, request).readAll())[0];
  }

  handshake({ username = "root", password = "xxx", version = 1002880n } = {}): RecordedCall {
    const payload = definitions["meta.BasicAuth"].serialize({ username, password });
    return this.start("Handshake", { protocol_version: version, payload });
  }

  async logIn(login = {}): Promise<this> {
    const [{ payload }] = await this.handshake(login).readAll();
    this.metadata.set("auth-token-bin", payload);
    return this;
  }

  /** Runs `operations` in one transaction, and returns their responses. */
  async runOperations(...operations: object[]) {
    return (await this.call("Transaction", { if_then: operations })).responses;
  }

  async get(key: string) {
    return (await this.call("KvReadV1", createReadRequest({ GetKV: { key } }))).value;
  }

  list(prefix: string) {
    return this.start("KvReadV1", createReadRequest({ ListKV: { prefix } })).readAll();
  }

  /** Resolves when the headers arrive. */
  watchDirectory(directory: string, extraFields = {}): Promise<RecordedCall> {
    return this.start("Watch", {
      key: `${directory}/`,
      key_end: `${directory}0`,
      ...extraFields,
    }).waitForHeaders();
  }

  close(): void {
    this.channel.close();
  }
}

/** Returns a client that is not logged in, and is closed when the test ends. */
export function dialDatabend(node: { grpcAddress: string }, options = {}): DatabendClient {
  const client = new DatabendClient(node.grpcAddress, options);
  onTestFinished(() => client.close());
  return client;
}

export function connectDatabend(node: { grpcAddress: string }, login = {}): Promise<DatabendClient> {
  return dialDatabend(node).logIn(login);
}
