import { assert } from "../common/assert.ts";
import type { Key } from "../protocol/key.ts";
import type { KvRecord } from "../protocol/results.ts";
import {
  getFieldSize,
  getFieldHeaderSize,
  writeBytes,
  writeBytesField,
  writeFieldHeader,
  writeKeyField,
} from "../protocol/codec/sized-fields.ts";
import { bytesTag, ProtobufWriter, NO_BYTES, varintTag } from "../protocol/codec/wire.ts";

const ITEM = { key: bytesTag(1), value: bytesTag(2) };
const SEQ_V = { seq: varintTag(1), data: bytesTag(2), meta: bytesTag(3) };
const META = { expireAt: varintTag(1), proposedAtMs: varintTag(2) };

/**
 * The `StreamItem` of meta.proto, which carries every record that Databend reads. Encodes directly into the response.
 */
export class StreamItem {
  readonly length: number;
  readonly #key: Key;
  readonly #record: KvRecord | undefined;
  /** The encoded field, including its tag. */
  readonly #expireAt: Buffer = NO_BYTES;
  readonly #metaSize: number = 0;
  readonly #recordSize: number = 0;

  constructor(key: Key, record: KvRecord | undefined) {
    this.#key = key;
    this.#record = record;
    this.length = getFieldSize(key.length);
    if (!record) return;
    const { seq, value, expireAt, proposedAtMs } = record;
    if (expireAt !== undefined)
      this.#expireAt = new ProtobufWriter().writeOptionalBigint(META.expireAt, expireAt).finish();
    this.#metaSize =
      this.#expireAt.length + (proposedAtMs === undefined ? 0 : getFieldHeaderSize(proposedAtMs));
    this.#recordSize =
      (seq > 0 ? getFieldHeaderSize(seq) : 0) + getFieldSize(value.length) + getFieldSize(this.#metaSize);
    this.length += getFieldHeaderSize(this.#recordSize) + this.#recordSize;
  }

  /** Writes `length` bytes, as `Buffer.copy` would. */
  copy(target: Buffer, start: number): void {
    let offset = writeKeyField(target, start, ITEM.key, this.#key);
    if (this.#record) {
      const { seq, value, proposedAtMs } = this.#record;
      offset = writeFieldHeader(target, offset, ITEM.value, this.#recordSize);
      if (seq > 0) offset = writeFieldHeader(target, offset, SEQ_V.seq, seq);
      offset = writeBytesField(target, offset, SEQ_V.data, value);
      if (this.#metaSize > 0) offset = writeFieldHeader(target, offset, SEQ_V.meta, this.#metaSize);
      offset = writeBytes(target, offset, this.#expireAt);
      if (proposedAtMs !== undefined)
        offset = writeFieldHeader(target, offset, META.proposedAtMs, proposedAtMs);
    }
    assert(offset === start + this.length, describeSizeMismatch);
  }
}

const describeSizeMismatch = () =>
  "the bytes written differ from StreamItem.length, which would expose uninitialized memory";
