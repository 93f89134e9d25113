/**
 * The stream format for follower catch-up, backups and dumps. Integers are big-endian.
 *
 *     stream  = "RAFTMETA" version:u32 header rows* trailer
 *     frame   = kind:u8 length:u32 crc:u32 body crc:u32
 *     header  = a frame of kind 1 that holds the checkpoint as JSON
 *     rows    = a frame of kind 2 that holds (keyLength:u32 valueLength:u32 key value)*
 *     trailer = a frame of kind 3 that holds rowCount:u64
 *
 * Each CRC-32 is seeded with the previous CRC, so a frame that is lost, repeated or reordered is detected too, and the
 * trailer's CRC covers the whole stream.
 */
import { crc32 } from "node:zlib";
import { MetaError } from "../../common/errors.ts";
import { defineJsonObject, stringifyJson } from "../../common/json-codec.ts";
import type { Row } from "../../kv/mvcc/row-store.ts";
import type { Checkpoint, Snapshot } from "../../node/interfaces/disk.ts";
import { logIdCodec, membershipCodec } from "../../raft/membership-codec.ts";
import { ByteReader } from "../byte-reader.ts";

const SNAPSHOT_FORMAT_VERSION = 1;
/** The maximum size of an encoded chunk, regardless of row size. */
export const MAX_CHUNK_BYTES = 1 << 20;

const MAGIC = Buffer.from("RAFTMETA");
const HEADER = 1;
const ROWS = 2;
const TRAILER = 3;
const CRC_BYTES = 4;
const KIND_AND_LENGTH_BYTES = 5;
const FRAME_HEADER_BYTES = KIND_AND_LENGTH_BYTES + CRC_BYTES;
const ROW_HEADER_BYTES = 8;
/** Far above the largest batch of rows. Bounds the memory that a forged length can make a reader buffer. */
const MAX_FRAME_BYTES = 256 << 20;

export const checkpointCodec = defineJsonObject<Checkpoint>({
  applied: ["applied", logIdCodec],
  membership: ["membership", membershipCodec],
});

/** The caller closes `snapshot`. If `snapshot.rows` throws, the generator rethrows and writes no trailer. */
export async function* encodeSnapshot(snapshot: Snapshot): AsyncGenerator<Buffer, void> {
  const preamble = Buffer.concat([MAGIC, Buffer.from([0, 0, 0, SNAPSHOT_FORMAT_VERSION])]);
  let crc = crc32(preamble);

  function* encodeFrame(kind: number, length: number, fill: (body: Buffer) => void): Generator<Buffer> {
    const bytes = Buffer.allocUnsafe(FRAME_HEADER_BYTES + length + CRC_BYTES);
    const body = bytes.subarray(FRAME_HEADER_BYTES, -CRC_BYTES);
    fill(body);
    bytes.writeUInt8(kind);
    bytes.writeUInt32BE(length, 1);
    crc = crc32(bytes.subarray(0, KIND_AND_LENGTH_BYTES), crc);
    bytes.writeUInt32BE(crc, KIND_AND_LENGTH_BYTES);
    crc = crc32(body, crc);
    bytes.writeUInt32BE(crc, bytes.length - CRC_BYTES);
    for (let offset = 0; offset < bytes.length; offset += MAX_CHUNK_BYTES)
      yield bytes.subarray(offset, offset + MAX_CHUNK_BYTES);
  }

  yield preamble;
  const header = Buffer.from(stringifyJson(checkpointCodec, snapshot.checkpoint));
  yield* encodeFrame(HEADER, header.length, (body) => header.copy(body));
  let rowCount = 0;
  for await (const rows of snapshot.rows) {
    if (rows.length === 0) continue;
    rowCount += rows.length;
    const length = rows.reduce((sum, [key, value]) => sum + ROW_HEADER_BYTES + key.length + value.length, 0);
    yield* encodeFrame(ROWS, length, (body) => writeRows(body, rows));
  }
  yield* encodeFrame(TRAILER, 8, (body) => body.writeBigUInt64BE(BigInt(rowCount)));
}

/**
 * Resolves once the header has been read. `rows` yields only rows whose checksum has been verified, and throws
 * DATA_DAMAGED unless the stream ends with an intact trailer. Closing the snapshot, or a rejection, closes `chunks`.
 */
export async function decodeSnapshot(chunks: AsyncIterable<Buffer>): Promise<Snapshot> {
  const input = new ByteReader(chunks);
  try {
    const frames = new SnapshotFrameReader(input, await readPreamble(input));
    const header = await frames.readFrame(HEADER);
    const checkpoint = parseCheckpoint(header.body);
    if (!checkpoint) throw frames.corruptionError("its header is malformed");
    return { checkpoint, rows: readAllRows(frames), close: () => input.close() };
  } catch (error) {
    await input.close();
    throw error;
  }
}

function parseCheckpoint(body: Buffer): Checkpoint | undefined {
  try {
    return checkpointCodec.parse(JSON.parse(body.toString()));
  } catch {
    return undefined;
  }
}

async function readPreamble(input: ByteReader): Promise<Buffer> {
  const preamble = await input.read(MAGIC.length + 4);
  if (preamble.length < MAGIC.length + 4 || !preamble.subarray(0, MAGIC.length).equals(MAGIC)) {
    throw new MetaError("UNKNOWN_FORMAT", "this is not a raft-meta snapshot or backup.");
  }
  const version = preamble.readUInt32BE(MAGIC.length);
  if (version !== SNAPSHOT_FORMAT_VERSION) {
    throw new MetaError(
      "UNKNOWN_FORMAT",
      `the snapshot has format version ${version}, and this program reads version ${SNAPSHOT_FORMAT_VERSION}. ` +
        `Use a raft-meta release that reads version ${version}.`,
    );
  }
  return preamble;
}

class SnapshotFrameReader {
  readonly #input: ByteReader;
  #crc: number;
  #frameStart = 0;

  constructor(input: ByteReader, preamble: Buffer) {
    this.#input = input;
    this.#crc = crc32(preamble);
  }

  async readFrame(...expectedKinds: number[]): Promise<{ kind: number; body: Buffer }> {
    this.#frameStart = this.#input.position;
    const frameHeader = await this.#readVerified(KIND_AND_LENGTH_BYTES);
    const kind = frameHeader.readUInt8();
    const length = frameHeader.readUInt32BE(1);
    if (!expectedKinds.includes(kind) || length > MAX_FRAME_BYTES)
      throw this.corruptionError("a frame is malformed");
    return { kind, body: await this.#readVerified(length) };
  }

  async expectEnd(): Promise<void> {
    this.#frameStart = this.#input.position;
    if ((await this.#input.read(1)).length > 0) throw this.corruptionError("bytes follow its trailer");
  }

  corruptionError(detail: string): MetaError {
    return new MetaError("DATA_DAMAGED", `the snapshot is damaged at byte ${this.#frameStart}: ${detail}.`);
  }

  async #readVerified(length: number): Promise<Buffer> {
    const bytes = await this.#input.read(length + CRC_BYTES);
    if (bytes.length < length + CRC_BYTES) throw this.corruptionError("it ends before its trailer");
    const content = bytes.subarray(0, length);
    this.#crc = crc32(content, this.#crc);
    if (this.#crc !== bytes.readUInt32BE(length)) throw this.corruptionError("a checksum does not match");
    return content;
  }
}

async function* readAllRows(frames: SnapshotFrameReader): AsyncGenerator<Row[], void> {
  let rowCount = 0;
  for (;;) {
    const { kind, body } = await frames.readFrame(ROWS, TRAILER);
    if (kind === TRAILER) {
      if (body.length !== 8 || body.readBigUInt64BE() !== BigInt(rowCount)) {
        throw frames.corruptionError(`the row count in its trailer is not ${rowCount}`);
      }
      return frames.expectEnd();
    }
    const rows = readRows(body);
    if (!rows) throw frames.corruptionError("a row is malformed");
    rowCount += rows.length;
    yield rows;
  }
}

function writeRows(body: Buffer, rows: readonly Row[]): void {
  let offset = 0;
  for (const [key, value] of rows) {
    offset = body.writeUInt32BE(key.length, offset);
    offset = body.writeUInt32BE(value.length, offset);
    offset += body.write(key, offset, "latin1");
    body.set(value, offset);
    offset += value.length;
  }
}

function readRows(body: Buffer): Row[] | undefined {
  const rows: Row[] = [];
  for (let offset = 0; offset < body.length;) {
    const keyStart = offset + ROW_HEADER_BYTES;
    if (keyStart > body.length) return undefined;
    const valueStart = keyStart + body.readUInt32BE(offset);
    offset = valueStart + body.readUInt32BE(offset + 4);
    if (offset > body.length) return undefined;
    rows.push([body.toString("latin1", keyStart, valueStart), body.subarray(valueStart, offset)]);
  }
  return rows;
}
