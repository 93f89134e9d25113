import { hashKey } from "./key-index.ts";
import { type LookupResult, Memtable } from "./memtable.ts";

/** The size of each memtable that collects rows read from the store, as a fraction of the cache's capacity. */
const READ_MEMTABLE_FRACTION = 1 / 8;
/** Bounds the cost of a cache miss, which searches every memtable. */
const MAX_MEMTABLES = 12;
/**
 * Rows of evicted memtables that were never overwritten are retained, if they use at most this fraction of their size.
 */
const MAX_RETAINED_FRACTION = 1 / 4;
/** Bounds the time for copying the retained rows, which blocks the event loop. */
const MAX_RETAINED_BYTES = 8 * 1024 * 1024;

/**
 * Caches stored rows in whole memtables, which are evicted oldest first. Each memtable either was flushed or collects
 * rows read from the store. A flush therefore copies nothing, and eviction is cheap.
 */
export class RowCache {
  readonly #capacityBytes: number;
  readonly #hashSeed: number;
  /** Newest first, so the first memtable that contains a key has the key's stored row. */
  readonly #memtables: Memtable[] = [];
  /** `#memtables[0]`, while it still accepts rows read from the store. */
  #readMemtable: Memtable | undefined;

  constructor(capacityBytes: number, hashSeed: number) {
    this.#capacityBytes = capacityBytes;
    this.#hashSeed = hashSeed;
  }

  read(key: string, hash: number): LookupResult {
    return lookUpInMemtables(this.#memtables, key, hash);
  }

  markOverwritten(key: string, hash: number): void {
    for (const memtable of this.#memtables) if (memtable.markOverwritten(key, hash)) return;
  }

  addFlushed(memtable: Memtable): void {
    this.#readMemtable = undefined;
    this.#add(memtable, memtable.bytes);
  }

  addRead(key: string, hash: number, row: Buffer | undefined): void {
    const memtableBytes = this.#capacityBytes * READ_MEMTABLE_FRACTION;
    if (key.length + (row?.length ?? 0) >= memtableBytes) return;
    if (!this.#readMemtable || this.#readMemtable.bytes >= memtableBytes) {
      this.#readMemtable = new Memtable(this.#hashSeed);
      this.#add(this.#readMemtable, memtableBytes);
    }
    if (row === undefined) this.#readMemtable.writeTombstone(key, hash, false);
    else this.#readMemtable.write(key, hash, true, row.length).set(row);
  }

  /** Adds `memtable`, which may grow to `bytes`, and evicts the oldest memtables that no longer fit. */
  #add(memtable: Memtable, bytes: number): void {
    const memtables = this.#memtables;
    let [count, freeBytes] = [0, this.#capacityBytes];
    memtables.unshift(memtable);
    for (const candidate of memtables) {
      const candidateBytes = candidate === memtable ? bytes : candidate.bytes;
      if (count === MAX_MEMTABLES || candidateBytes > freeBytes) break;
      freeBytes -= candidateBytes;
      count++;
    }
    const retainedRows = this.#copyRetainedRows(memtables.splice(count), freeBytes);
    if (retainedRows) memtables.push(retainedRows);
  }

  /**
   * Copies the rows of `evicted` that were never overwritten. Otherwise obsolete versions of frequently written keys
   * would evict the other rows of a state that fits in the cache, and every miss counts towards a LevelDB seek
   * compaction.
   */
  #copyRetainedRows(evicted: readonly Memtable[], freeBytes: number): Memtable | undefined {
    const bytes = evicted.reduce((sum, memtable) => sum + memtable.bytes, 0);
    const currentBytes = evicted.reduce((sum, memtable) => sum + memtable.currentBytes, 0);
    if (
      currentBytes === 0 ||
      currentBytes > Math.min(bytes * MAX_RETAINED_FRACTION, MAX_RETAINED_BYTES, freeBytes)
    )
      return;
    const retainedRows = new Memtable(this.#hashSeed);
    evicted.forEach((memtable, index) => {
      const newer = evicted.slice(0, index);
      for (const [key, row] of memtable.iterateCurrentRows()) {
        const hash = hashKey(key, this.#hashSeed);
        // The overwritten mark is only a hint. This check is what prevents an obsolete row from reappearing.
        if (lookUpInMemtables(newer, key, hash) === undefined)
          retainedRows.write(key, hash, true, row.length).set(row);
      }
    });
    return retainedRows;
  }
}

function lookUpInMemtables(memtables: readonly Memtable[], key: string, hash: number): LookupResult {
  for (const memtable of memtables) {
    const result = memtable.read(key, hash, Infinity);
    if (result !== undefined) return result;
  }
  return undefined;
}
