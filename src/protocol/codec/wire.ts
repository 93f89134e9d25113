import protobuf from "protobufjs/minimal.js";
import { MetaError, getErrorMessage } from "../../common/errors.ts";
import { type Key, keyToText } from "../key.ts";

export const NO_BYTES: Buffer = Buffer.alloc(0);

/** A tag combines a field's number and wire type. Comparing whole tags therefore also detects a wrong wire type. */
export const varintTag = (field: number): number => field << 3;
export const bytesTag = (field: number): number => (field << 3) | 2;

/**
 * Returns a view of the writer's buffer, which may be twice as long. Use `copyToUnpooledBuffer` before retaining it.
 */
export const getWrittenBytes = (writer: protobuf.Writer): Buffer => writer.finish(true) as Buffer;

/** Wraps protobufjs's writer. As in proto3, a field with its default value is omitted, except by `writeOptional*`. */
export class ProtobufWriter {
  readonly #writer = protobuf.Writer.create();

  writeOptionalNumber(tag: number, value: number | undefined): this {
    if (value === undefined) return this;
    if (value <= 0xffff_ffff) this.#writer.uint32(tag).uint32(value);
    else this.#writer.uint32(tag).uint64(value);
    return this;
  }

  writeNumber(tag: number, value: number): this {
    return value === 0 ? this : this.writeOptionalNumber(tag, value);
  }

  writeBoolean(tag: number, value: boolean): this {
    return value ? this.writeOptionalNumber(tag, 1) : this;
  }

  /** Handles both uint64 and int64. */
  writeOptionalBigint(tag: number, value: bigint | undefined): this {
    if (value === undefined) return this;
    const low = Number(BigInt.asUintN(32, value));
    const high = Number(BigInt.asUintN(32, value >> 32n));
    this.#writer.uint32(tag).uint64({ low, high, unsigned: true });
    return this;
  }

  writeBigint(tag: number, value: bigint): this {
    return value === 0n ? this : this.writeOptionalBigint(tag, value);
  }

  writeBytes(tag: number, value: Buffer): this {
    if (value.length > 0) this.#writer.uint32(tag).bytes(value);
    return this;
  }

  writeString(tag: number, value: string): this {
    if (value.length > 0) this.#writer.uint32(tag).string(value);
    return this;
  }

  writeKey(tag: number, key: Key): this {
    return this.writeString(tag, keyToText(key));
  }

  /** Starts a nested message. `endMessage` closes it. */
  beginMessage(tag: number): this {
    this.#writer.uint32(tag).fork();
    return this;
  }

  endMessage(): this {
    this.#writer.ldelim();
    return this;
  }

  finish(): Buffer {
    return getWrittenBytes(this.#writer);
  }
}

/** Wraps protobufjs's reader. Adds exact integers and keys, and never reads past the end of a nested message. */
export class ProtobufReader {
  readonly #buffer: Buffer;
  readonly #reader: protobuf.Reader;
  /** Cached, because `subarray` would call into the runtime for `buffer` and `byteOffset` on every use. */
  readonly #memory: ArrayBufferLike;
  readonly #offset: number;

  constructor(buffer: Buffer) {
    this.#buffer = buffer;
    this.#memory = buffer.buffer;
    this.#offset = buffer.byteOffset;
    this.#reader = new protobuf.BufferReader(buffer);
  }

  /** Whether the current message has another field. */
  get hasNextField(): boolean {
    return this.#reader.pos < this.#reader.len;
  }

  readTag(): number {
    return this.#reader.uint32();
  }

  /** Exact below 2^53. A larger value is returned as a number that is not a safe integer. */
  readNumber(): number {
    const reader = this.#reader;
    let value = 0;
    for (let scale = 1; scale <= 2 ** 63 && reader.pos < reader.len; scale *= 128) {
      const byte = this.#buffer[reader.pos++] ?? 0;
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
    throw new RangeError("a varint is truncated or longer than 10 bytes");
  }

  readBoolean(): boolean {
    return this.readNumber() !== 0;
  }

  readBigint(): bigint {
    const start = this.#reader.pos;
    const value = this.readNumber();
    if (Number.isSafeInteger(value)) return BigInt(value);
    this.#reader.pos = start;
    const { low, high } = this.#reader.uint64();
    return (BigInt(high >>> 0) << 32n) | BigInt(low >>> 0);
  }

  /** Returns a view of the input, not a copy. */
  readBytes(): Buffer {
    const start = this.#skipBytes();
    return Buffer.from(this.#memory, this.#offset + start, this.#reader.pos - start);
  }

  readString(): string {
    const start = this.#skipBytes();
    return this.#buffer.toString("utf8", start, this.#reader.pos);
  }

  /** Returns the bytes without validation. `validateCommand` checks that they are UTF-8. */
  readKey(): Key {
    const start = this.#skipBytes();
    return this.#buffer.toString("latin1", start, this.#reader.pos) as Key;
  }

  /** Reads a nested message with `read`, which must consume fields until `hasNextField` is false. */
  readMessage<T>(read: (reader: this) => T): T {
    const reader = this.#reader;
    const outerEnd = reader.len;
    const start = this.#skipBytes();
    reader.len = reader.pos;
    reader.pos = start;
    const message = read(this);
    reader.len = outerEnd;
    return message;
  }

  skipField(tag: number): void {
    this.#reader.skipType(tag & 7);
  }

  #skipBytes(): number {
    const length = this.readNumber();
    this.#reader.skip(length);
    return this.#reader.pos - length;
  }
}

/** Runs `read`, and converts the reader's errors for malformed bytes to INVALID_ARGUMENT. */
export function decodeMessage<Reader extends ProtobufReader, T>(
  reader: Reader,
  read: (reader: Reader) => T,
): T {
  try {
    return read(reader);
  } catch (error) {
    if (error instanceof MetaError) throw error;
    throw new MetaError(
      "INVALID_ARGUMENT",
      `a message is malformed (${getErrorMessage(error)}). Encode it as raftmeta/v1/data.proto describes.`,
      { cause: error },
    );
  }
}

export function createUnknownFormatError(description: string): MetaError {
  return new MetaError(
    "UNKNOWN_FORMAT",
    `this version of raft-meta does not know ${description}. A newer version is needed: upgrade to the one that wrote it.`,
  );
}

export function createUnknownFieldError(tag: number, messageName: string): MetaError {
  return createUnknownFormatError(`field ${tag >>> 3} (wire type ${tag & 7}) of ${messageName}`);
}
