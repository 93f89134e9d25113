import { SYNC, type Database } from "./database.ts";

/** The internal methods of a chained batch, which every `abstract-level` store implements. */
interface BatchImplementation {
  _put(key: Buffer, value: Buffer): void;
  _del(key: Buffer): void;
  _clear(): void;
  _write(options: typeof SYNC): Promise<void>;
  close(): Promise<void>;
}

/** After a write larger than this, a much smaller write releases the batch's native memory. */
const SHRINK_THRESHOLD_BYTES = 4 << 20;

/**
 * An atomic write that is filled incrementally and reuses one native batch. The public API writes a chained batch only
 * once. Its native memory is then freed only by a full garbage collection, which does not account for that memory.
 */
export class ReusableBatch {
  /** The total size of the unwritten keys and values. */
  bytes = 0;
  readonly #database: Database;
  #batch: BatchImplementation;
  #peakBytes = 0;

  constructor(database: Database) {
    this.#database = database;
    this.#batch = this.#createBatch();
  }

  /** Copies `key` and `value` synchronously, so the caller may reuse both buffers. */
  put(key: Buffer, value: Buffer): void {
    this.#batch._put(key, value);
    this.bytes += key.length + value.length;
  }

  delete(key: Buffer): void {
    this.#batch._del(key);
    this.bytes += key.length;
  }

  async write(): Promise<void> {
    const bytes = this.bytes;
    await this.#batch._write(SYNC);
    this.#batch._clear();
    this.bytes = 0;
    this.#peakBytes = Math.max(this.#peakBytes, bytes);
    if (this.#peakBytes > SHRINK_THRESHOLD_BYTES && bytes < this.#peakBytes / 16) {
      await this.#batch.close();
      this.#batch = this.#createBatch();
      this.#peakBytes = 0;
    }
  }

  #createBatch(): BatchImplementation {
    return this.#database.batch() as unknown as BatchImplementation;
  }
}
