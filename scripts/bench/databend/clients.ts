import { assertDefined } from "../../../src/common/assert.ts";
import { Http2Grpc } from "../drivers/http2-grpc.ts";
import { readBytesFields, encodeMessage, readNumberField } from "../drivers/protobuf-fields.ts";

const META_SERVICE = "/meta.MetaService";
const ETCD_SERVICE = "/etcdserverpb.KV";

/** One connection that makes one gRPC call per operation, as Databend's client does. */
export interface CallClient {
  get(key: string): Promise<Buffer | undefined>;
  /** `get` through `KvGetMany`, where the system has it. */
  getByStream?(key: string): Promise<Buffer | undefined>;
  /** Returns the number of records. */
  list(prefix: string): Promise<number>;
  put(key: string, value: Buffer): Promise<unknown>;
  /** Checks in one transaction that every key exists, and puts `value` to each. Throws if a check fails. */
  replaceAll(keys: readonly string[], value: Buffer): Promise<void>;
  close(): void;
}

export async function logInToMetaService(address: string): Promise<Http2Grpc> {
  const connection = await Http2Grpc.connect(address);
  const credentials = encodeMessage({ 2: "root", 3: "xxx" });
  const [response] = await connection.call(`${META_SERVICE}/Handshake`, encodeMessage({ 2: credentials }));
  const token = assertDefined(readBytesFields(response, 2)[0], "a token");
  connection.metadata = { "auth-token-bin": token.toString("base64") };
  return connection;
}

export async function connectToMetaService(address: string): Promise<CallClient> {
  const connection = await logInToMetaService(address);
  const read = (request: object) =>
    connection.call(`${META_SERVICE}/KvReadV1`, encodeMessage({ 1: JSON.stringify(request) }));
  const transact = (request: Buffer) => connection.call(`${META_SERVICE}/Transaction`, request);
  const encodePut = (key: string, value: Buffer) =>
    encodeMessage({ 2: encodeMessage({ 2: encodeMessage({ 1: key, 2: value }) }) });
  const encodeSeqAboveZero = (key: string) => encodeMessage({ 1: encodeMessage({ 1: key, 3: 0, 4: 1 }) });
  const decodeValue = ([item]: Buffer[]) => readBytesFields(readBytesFields(item, 2)[0], 2)[0];
  return {
    get: async (key) => decodeValue(await read({ GetKV: { key } })),
    getByStream: async (key) =>
      decodeValue(await connection.call(`${META_SERVICE}/KvGetMany`, encodeMessage({ 1: key }), true)),
    list: async (prefix) => (await read({ ListKV: { prefix } })).length,
    put: (key, value) => transact(encodePut(key, value)),
    async replaceAll(keys, value) {
      const fields = [...keys.map(encodeSeqAboveZero), ...keys.map((key) => encodePut(key, value))];
      const [response] = await transact(Buffer.concat(fields));
      if (!readNumberField(response, 1)) throw new Error(`a condition on ${keys.join(", ")} failed`);
    },
    close: () => connection.close(),
  };
}

export async function connectToEtcd(address: string): Promise<CallClient> {
  const connection = await Http2Grpc.connect(address);
  const readRange = async (request: Buffer) =>
    readBytesFields((await connection.call(`${ETCD_SERVICE}/Range`, request))[0], 2);
  const encodePut = (key: string, value: Buffer) =>
    encodeMessage({ 2: encodeMessage({ 2: encodeMessage({ 1: key, 2: value }) }) });
  const encodeRevisionAboveZero = (key: string) =>
    encodeMessage({ 1: encodeMessage({ 1: 1, 2: 2, 3: key, 6: 0 }) });
  return {
    get: async (key) => readBytesFields((await readRange(encodeMessage({ 1: key })))[0], 5)[0],
    // The prefix ends in "/", and "0" is the next character.
    list: async (prefix) =>
      (await readRange(encodeMessage({ 1: prefix, 2: `${prefix.slice(0, -1)}0` }))).length,
    put: (key, value) => connection.call(`${ETCD_SERVICE}/Put`, encodeMessage({ 1: key, 2: value })),
    async replaceAll(keys, value) {
      const fields = [...keys.map(encodeRevisionAboveZero), ...keys.map((key) => encodePut(key, value))];
      const [response] = await connection.call(`${ETCD_SERVICE}/Txn`, Buffer.concat(fields));
      if (!readNumberField(response, 2)) throw new Error(`a condition on ${keys.join(", ")} failed`);
    },
    close: () => connection.close(),
  };
}
