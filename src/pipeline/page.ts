// The `Page` message of service.proto. Every record that is read or watched passes through here.
import { assert } from "../common/assert.ts";
import { copyToUnpooledBuffer } from "../common/unpooled-buffer.ts";
import type { Key } from "../protocol/key.ts";
import {
  getFieldSize,
  getFieldHeaderSize,
  writeBytes,
  writeBytesField,
  writeFieldHeader,
  writeKeyField,
} from "../protocol/codec/sized-fields.ts";
import {
  bytesTag,
  decodeMessage,
  ProtobufReader,
  ProtobufWriter,
  NO_BYTES,
  varintTag,
} from "../protocol/codec/wire.ts";
import type { WireError } from "./messages.ts";

const PAGE = { entries: bytesTag(1), through: varintTag(2) };
const ENTRY = { key: bytesTag(1), seq: varintTag(2), value: bytesTag(3), error: bytesTag(4) };
const ERROR = { code: bytesTag(1), message: bytesTag(2) };

/** Large enough to amortize the per-message overhead, and small enough not to delay other responses. */
const FULL_PAGE_BYTES = 128 * 1024;
/** Added to each entry's size, so that a page of tiny entries does not block the event loop for too long. */
const ENTRY_OVERHEAD_BYTES = 24;

/** An entry whose size is known, and whose key and value are not copied yet. */
interface SizedEntry {
  readonly key: string;
  readonly seq: number;
  readonly value: Buffer;
  /** The encoded field, including its tag. */
  readonly error: Buffer;
  readonly entryBytes: number;
}

/** Encodes a page into one buffer of the exact size. */
export class PageWriter {
  readonly #entries: SizedEntry[] = [];
  #encodedBytes = 0;

  get isFull(): boolean {
    return this.#encodedBytes + this.#entries.length * ENTRY_OVERHEAD_BYTES >= FULL_PAGE_BYTES;
  }

  add(key: Key | undefined, record: { readonly seq: number; readonly value: Buffer } | undefined): void {
    this.#add(key ?? "", record?.seq ?? 0, record?.value ?? NO_BYTES, NO_BYTES);
  }

  addError({ code, message }: WireError): void {
    const error = new ProtobufWriter()
      .beginMessage(ENTRY.error)
      .writeString(ERROR.code, code)
      .writeString(ERROR.message, message);
    this.#add("", 0, NO_BYTES, error.endMessage().finish());
  }

  finish(through?: number): Buffer {
    const page = Buffer.allocUnsafe(
      this.#encodedBytes + (through === undefined ? 0 : getFieldHeaderSize(through)),
    );
    let offset = 0;
    for (const { key, seq, value, error, entryBytes } of this.#entries) {
      offset = writeFieldHeader(page, offset, PAGE.entries, entryBytes);
      offset = writeKeyField(page, offset, ENTRY.key, key);
      if (seq > 0) offset = writeFieldHeader(page, offset, ENTRY.seq, seq);
      offset = writeBytes(page, writeBytesField(page, offset, ENTRY.value, value), error);
    }
    if (through !== undefined) offset = writeFieldHeader(page, offset, PAGE.through, through);
    assert(
      offset === page.length,
      () => `wrote ${offset} of a page's ${page.length} bytes; the rest would expose uninitialized memory`,
    );
    return page;
  }

  #add(key: string, seq: number, value: Buffer, error: Buffer): void {
    const entryBytes =
      getFieldSize(key.length) +
      (seq > 0 ? getFieldHeaderSize(seq) : 0) +
      getFieldSize(value.length) +
      error.length;
    this.#entries.push({ key, seq, value, error, entryBytes });
    this.#encodedBytes += getFieldHeaderSize(entryBytes) + entryBytes;
  }
}

export interface Page<Item> {
  readonly items: Item[];
  readonly through: number | undefined;
}

/** `seq` is 0 if the key has no record. Retaining `value` pins no more than about one page of other data. */
export type EntryMapper<Item> = (key: string, seq: number, value: Buffer, error?: WireError) => Item;

export function decodePage<Item>(bytes: Buffer, toItem: EntryMapper<Item>): Page<Item> {
  // One copy per page is much faster than one per value, but a small value must not pin a very large page.
  const isOversized = bytes.length > 2 * FULL_PAGE_BYTES;
  const readItem = (reader: ProtobufReader): Item => readEntry(reader, toItem, isOversized);
  return decodeMessage(new ProtobufReader(isOversized ? bytes : copyToUnpooledBuffer(bytes)), (reader) => {
    const items: Item[] = [];
    let through: number | undefined;
    while (reader.hasNextField) {
      const tag = reader.readTag();
      if (tag === PAGE.entries) items.push(reader.readMessage(readItem));
      else if (tag === PAGE.through) through = reader.readNumber();
      else reader.skipField(tag);
    }
    return { items, through };
  });
}

function readEntry<Item>(reader: ProtobufReader, toItem: EntryMapper<Item>, mustCopy: boolean): Item {
  let key = "";
  let seq = 0;
  let value = NO_BYTES;
  let error: WireError | undefined;
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === ENTRY.key) key = reader.readString();
    else if (tag === ENTRY.seq) seq = reader.readNumber();
    else if (tag === ENTRY.value)
      value = mustCopy ? copyToUnpooledBuffer(reader.readBytes()) : reader.readBytes();
    else if (tag === ENTRY.error) error = reader.readMessage(readError);
    else reader.skipField(tag);
  }
  return toItem(key, seq, value, error);
}

function readError(reader: ProtobufReader): WireError {
  const error = { code: "", message: "" };
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === ERROR.code) error.code = reader.readString();
    else if (tag === ERROR.message) error.message = reader.readString();
    else reader.skipField(tag);
  }
  return error;
}
