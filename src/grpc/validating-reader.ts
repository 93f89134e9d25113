import protobuf from "protobufjs";
import { MetaError } from "../common/errors.ts";
import { NO_BYTES } from "../protocol/codec/wire.ts";

const LENGTH_DELIMITED = 2;
const WIRE_TYPES: Readonly<Record<string, number | undefined>> = protobuf.types.basic;

/**
 * For every message in the package of `anyType`: an absent 64-bit field decodes as `zero`, absent bytes as an empty
 * buffer, and an absent message or optional field as `undefined`.
 */
export function setProto3Defaults(anyType: protobuf.Type, zero: 0 | 0n): void {
  for (const type of anyType.parent?.nestedArray ?? []) {
    if (!(type instanceof protobuf.Type)) continue;
    const defaults = type.ctor.prototype as Record<string, unknown>;
    for (const field of type.fieldsArray) {
      if (field.repeated || field.map) continue;
      if (field.partOf || field.resolvedType instanceof protobuf.Type) defaults[field.name] = undefined;
      else if (field.long) defaults[field.name] = zero;
      else if (field.bytes) defaults[field.name] = NO_BYTES;
    }
  }
}

/** Decodes one message. Unlike protobufjs's own reader, it rejects too many fields and wrong wire types. */
export class ValidatingReader extends protobuf.BufferReader {
  readonly #maxFields: number;
  #fieldCount = 0;
  #hasSkippedField = false;

  constructor(bytes: Buffer, maxFields: number) {
    super(bytes);
    this.#maxFields = maxFields;
  }

  read(type: protobuf.Type): protobuf.Message {
    const message = type.decode(this);
    if (this.#hasSkippedField) checkWireTypes(type, this.buf);
    return message;
  }

  /** Counts fields, because a field of two bytes on the wire can use far more memory when decoded. */
  override tag(): number {
    if (++this.#fieldCount <= this.#maxFields) return super.tag();
    throw new MetaError("LIMIT_EXCEEDED", `the request has over ${this.#maxFields} fields. Split it up.`);
  }

  override skipType(wireType: number, depth?: number, fieldNumber?: number): protobuf.Reader {
    this.#hasSkippedField = true;
    return super.skipType(wireType, depth, fieldNumber);
  }
}

/**
 * protobufjs skips a field of the wrong wire type as if it were unknown, so a delete could lose its condition or its
 * prefix. Maps and packed lists are not handled, because no request has them.
 */
function checkWireTypes(type: protobuf.Type, bytes: Uint8Array): void {
  const reader = protobuf.Reader.create(bytes);
  while (reader.pos < reader.len) {
    const tag = reader.tag();
    const field = type.fieldsById[tag >>> 3];
    if (field && (tag & 7) !== getWireType(field)) {
      throw new Error(`${type.name}.${field.name} has wire type ${tag & 7}, not ${getWireType(field)}`);
    }
    if (field?.resolvedType instanceof protobuf.Type) checkWireTypes(field.resolvedType, reader.bytes());
    else reader.skipType(tag & 7);
  }
}

function getWireType({ type, resolvedType }: protobuf.Field): number {
  return WIRE_TYPES[resolvedType instanceof protobuf.Enum ? "int32" : type] ?? LENGTH_DELIMITED;
}
