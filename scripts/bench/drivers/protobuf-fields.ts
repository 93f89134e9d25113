import protobuf from "protobufjs/minimal.js";

type Value = number | string | Buffer;

/** Encodes a protobuf message from values keyed by field number, so that other systems' proto files are not needed. */
export function encodeMessage(fields: Readonly<Record<number, Value>>): Buffer {
  const writer = protobuf.Writer.create();
  for (const [number, value] of Object.entries(fields)) {
    const tag = Number(number) * 8;
    if (typeof value === "number") writer.uint32(tag).uint64(value);
    else if (typeof value === "string") writer.uint32(tag + 2).string(value);
    else writer.uint32(tag + 2).bytes(value);
  }
  return writer.finish() as Buffer;
}

function readFields<T>(bytes: Buffer | undefined, number: number, read: (reader: protobuf.Reader) => T): T[] {
  const reader = protobuf.Reader.create(bytes ?? Buffer.alloc(0));
  const values: T[] = [];
  while (reader.pos < reader.len) {
    const tag = reader.uint32();
    if (tag >>> 3 === number) values.push(read(reader));
    else reader.skipType(tag & 7);
  }
  return values;
}

export function readBytesFields(bytes: Buffer | undefined, number: number): Buffer[] {
  return readFields(bytes, number, (reader) => reader.bytes() as Buffer);
}

/** The value must be below 2^32. */
export function readNumberField(bytes: Buffer | undefined, number: number): number {
  return readFields(bytes, number, (reader) => reader.uint32())[0] ?? 0;
}
