import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { loadSync, type Options, type ServiceDefinition } from "@grpc/proto-loader";
import protobuf from "protobufjs";
import { assertDefined } from "../common/assert.ts";
import { getWrittenBytes } from "../protocol/codec/wire.ts";

export const PROTO_DIRECTORY = fileURLToPath(new URL("../../proto/", import.meta.url));

/** `file` is relative to `proto/`. Each call returns new types, so the caller may change their defaults. */
export function loadProto(file: string, options?: protobuf.IParseOptions): protobuf.Namespace {
  return new protobuf.Root().loadSync(join(PROTO_DIRECTORY, file), options).resolveAll();
}

/**
 * Returns an encoder for messages whose values already have the protobuf field types. proto-loader's serializers first
 * copy and convert each message, which doubles the cost. Nothing is validated: a bigint, or a field that is a getter,
 * is encoded as zero.
 */
export function createMessageEncoder(type: protobuf.Type): (message: object) => Buffer {
  return (message) => getWrittenBytes(type.encode(message));
}

/** `file` is relative to `proto/`, and `service` is fully qualified. 64-bit fields are bigints by default. */
export function loadService(file: string, service: string, options: Options = {}): ServiceDefinition {
  const definitions = loadSync(file, { includeDirs: [PROTO_DIRECTORY], longs: BigInt, ...options });
  return assertDefined(definitions[service], `service ${service}`) as ServiceDefinition;
}
