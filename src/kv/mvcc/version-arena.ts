import { assert } from "../../common/assert.ts";

/** Chunks grow from `FIRST_CHUNK_BYTES` to this size. A larger version gets a dedicated chunk. */
const CHUNK_BYTES = 256 * 1024;
const FIRST_CHUNK_BYTES = 4 * 1024;
/** Handles must fit in 32 bits. */
const MAX_CHUNKS = 2 ** 32 / CHUNK_BYTES - 1;

// Layout of a version: the previous version's handle, the row length, the key length, the key, the row.
const ROW_LENGTH_OFFSET = 8;
const KEY_LENGTH_OFFSET = 12;
const KEY_OFFSET = 16;

/** Sentinel values for the row length. */
export const NO_ROW = -1;
export const UNDONE = -2;

/** Three views of the same memory. */
interface Chunk {
  readonly memory: ArrayBuffer;
  readonly bytes: Buffer;
  readonly dataView: DataView;
}

/**
 * Row versions, packed into chunks in write order and identified by increasing handles. One object per version would
 * have to be moved by the garbage collector, and would pin the larger buffer that the row was decoded from.
 */
export class VersionArena {
  bytes = 0;
  readonly #chunks: Chunk[] = [];
  #offset = CHUNK_BYTES;
  #freeBytes = 0;

  /** Greater than every existing handle, and less than or equal to every future handle. */
  get endHandle(): number {
    return (this.#chunks.length - 1) * CHUNK_BYTES + this.#offset;
  }

  /** The caller fills in the row. */
  add(key: string, rowLength: number, previousHandle: number): number {
    const size = KEY_OFFSET + key.length + Math.max(rowLength, 0);
    if (size > this.#freeBytes) this.#addChunk(size);
    const handle = this.endHandle;
    const { dataView, bytes } = this.#getChunk(handle);
    const offset = this.#offset;
    dataView.setFloat64(offset, previousHandle, true);
    dataView.setInt32(offset + ROW_LENGTH_OFFSET, rowLength, true);
    dataView.setInt32(offset + KEY_LENGTH_OFFSET, key.length, true);
    for (let index = 0; index < key.length; index++)
      bytes[offset + KEY_OFFSET + index] = key.charCodeAt(index);
    this.#offset = Math.min(offset + size, CHUNK_BYTES);
    this.#freeBytes -= size;
    this.bytes += size;
    return handle;
  }

  getPreviousVersion(handle: number): number {
    return this.#getChunk(handle).dataView.getFloat64(getOffset(handle), true);
  }

  getRowLength(handle: number): number {
    return this.#getChunk(handle).dataView.getInt32(getOffset(handle) + ROW_LENGTH_OFFSET, true);
  }

  markUndone(handle: number): void {
    this.#getChunk(handle).dataView.setInt32(getOffset(handle) + ROW_LENGTH_OFFSET, UNDONE, true);
  }

  hasKey(handle: number, key: string): boolean {
    if (this.#getKeyLength(handle) !== key.length) return false;
    const { bytes } = this.#getChunk(handle);
    const start = getOffset(handle) + KEY_OFFSET;
    for (let index = 0; index < key.length; index++) {
      if (bytes[start + index] !== key.charCodeAt(index)) return false;
    }
    return true;
  }

  getKey(handle: number): string {
    const start = getOffset(handle) + KEY_OFFSET;
    return this.#getChunk(handle).bytes.toString("latin1", start, start + this.#getKeyLength(handle));
  }

  getRow(handle: number, length: number): Buffer {
    // Twice as fast as `subarray`, which calls into the runtime for `buffer` and `byteOffset`.
    return Buffer.from(
      this.#getChunk(handle).memory,
      getOffset(handle) + KEY_OFFSET + this.#getKeyLength(handle),
      length,
    );
  }

  #getKeyLength(handle: number): number {
    return this.#getChunk(handle).dataView.getInt32(getOffset(handle) + KEY_LENGTH_OFFSET, true);
  }

  #getChunk(handle: number): Chunk {
    return this.#chunks[Math.floor(handle / CHUNK_BYTES)] as Chunk;
  }

  #addChunk(minBytes: number): void {
    assert(
      this.#chunks.length < MAX_CHUNKS,
      () => `a memtable has ${MAX_CHUNKS} chunks, the limit for 32-bit handles`,
    );
    this.bytes += this.#freeBytes;
    this.#freeBytes = Math.max(minBytes, FIRST_CHUNK_BYTES, Math.min(this.bytes, CHUNK_BYTES));
    this.#offset = 0;
    const bytes = Buffer.allocUnsafeSlow(this.#freeBytes);
    this.#chunks.push({ bytes, memory: bytes.buffer, dataView: new DataView(bytes.buffer) });
  }
}

const getOffset = (handle: number): number => handle & (CHUNK_BYTES - 1);
