import { isUtf8 } from "node:buffer";
import { status } from "@grpc/grpc-js";
import type protobuf from "protobufjs";
import { MetaError, getErrorMessage } from "../../common/errors.ts";
import { loadProto } from "../../grpc/proto-files.ts";
import { GrpcStatusError } from "../../grpc/status.ts";
import type { KvTransactionRequest, TxnRequest } from "../../databend/requests.ts";
import { MAX_REPLY_BYTES } from "../../databend/version.ts";
import type { Key } from "../../protocol/key.ts";
import { getWrittenBytes } from "../../protocol/codec/wire.ts";
import { ValidatingReader, setProto3Defaults } from "../../grpc/validating-reader.ts";

export const META_PROTO = "meta.proto";

/** More than any valid transaction needs. Prevents millions of empty operations from exhausting memory. */
const MAX_REQUEST_FIELDS = 2_000_000;

/** The requests as `createDecoder` decodes them: every string is a `Key`, and every 64-bit number a bigint. */
export interface Requests {
  HandshakeRequest: { protocol_version: bigint; payload: Buffer };
  BasicAuth: { username: Key; password: Key };
  RaftRequest: { data: Key };
  KvListRequest: { prefix: Key; limit?: bigint };
  KvGetManyRequest: { key: Key };
  TxnRequest: TxnRequest;
  KvTransactionRequest: KvTransactionRequest;
  WatchRequest: { key: Key; key_end?: Key; filter_type: number; initial_flush: boolean };
  ExportRequest: { chunk_size?: bigint };
  KeysLayoutRequest: { depth?: number };
}

const root = loadProto(META_PROTO, { keepCase: true });
setProto3Defaults(root.lookupType("meta.Empty"), 0n);

class MetaServiceRequestReader extends ValidatingReader {
  /** protobufjs calls this for every proto3 string field. */
  override stringVerify(): string {
    const bytes = this.bytes() as Buffer;
    if (!isUtf8(bytes)) throw new Error("a key or another string is not valid UTF-8");
    return bytes.toString("latin1");
  }

  override uint64(): never {
    return toBigInt(super.uint64()) as never;
  }

  override int64(): never {
    return BigInt.asIntN(64, toBigInt(super.uint64())) as never;
  }
}

function toBigInt({ low, high }: protobuf.Long): bigint {
  return high === 0 ? BigInt(low >>> 0) : (BigInt(high >>> 0) << 32n) | BigInt(low >>> 0);
}

export function createDecoder<Name extends keyof Requests>(name: Name): (bytes: Buffer) => Requests[Name] {
  const type = root.lookupType(`meta.${name}`);
  return (bytes) => {
    try {
      return new MetaServiceRequestReader(bytes, MAX_REQUEST_FIELDS).read(type) as unknown as Requests[Name];
    } catch (error) {
      if (error instanceof MetaError) throw error;
      throw new MetaError("INVALID_ARGUMENT", `cannot read the ${name}: ${getErrorMessage(error)}.`);
    }
  };
}

/** The encoder expects strings as text, not as `Key`, and 64-bit values as numbers or decimal strings. */
export function createEncoder(name: string): (message: object) => Buffer {
  const type = root.lookupType(`meta.${name}`);
  return (message) => {
    const writer = type.encode(message);
    if (writer.pos > MAX_REPLY_BYTES) {
      throw new MetaError(
        "LIMIT_EXCEEDED",
        `the request was applied, but its reply would take ${writer.pos} bytes, over the limit of ` +
          `${MAX_REPLY_BYTES}. Access fewer large values per request.`,
      );
    }
    return getWrittenBytes(writer);
  };
}

/** For invalid input to which databend-meta responds with INTERNAL, the status that its clients expect. */
export function createUnreadableRequestError(message: string): MetaError {
  return new GrpcStatusError(status.INTERNAL, "INVALID_ARGUMENT", message);
}
