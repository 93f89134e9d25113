import btree from "sorted-btree";
import { compareKeys, type Row, type RowChange } from "./row-store.ts";
import { ABSENT, hashKey, KeyIndex } from "./key-index.ts";
import { NO_ROW, UNDONE, VersionArena } from "./version-arena.ts";

// Sentinels that terminate a key's version chain. They record whether older memtables or the store have a row for the
// key.
const HAS_BASE_ROW = -1;
const NO_BASE_ROW = -2;

/** The approximate memory that a key uses in `#sortedKeys`. */
const SORTED_KEY_BYTES = 48;
/** The approximate memory that a row uses in addition to its key and value bytes. */
const ROW_OVERHEAD_BYTES = 112;
const KEYS_SORTED_PER_BATCH = 8192;
const OUT_OF_RANGE_KEYS_PER_BATCH = 1024;
const KEYS_PER_PAGE = 128;

/** The row, `null` if the key is known to have no row, or `undefined` if the key is not in memory. */
export type LookupResult = Buffer | null | undefined;

/**
 * Holds the changes between two flushes, or caches rows read from the store. Every write appends a new version of its
 * key, so a reader that saves `endHandle` gets a point-in-time view at no cost to writers.
 */
export class Memtable {
  /** The approximate size of a memtable that contains only the rows from `iterateCurrentRows`. */
  currentBytes = 0;
  readonly #arena = new VersionArena();
  readonly #index = new KeyIndex(this.#arena);
  readonly #hashSeed: number;
  /** Filled lazily by scans, so that writes have no sorting cost. */
  readonly #sortedKeys = new btree.default<string, undefined>(undefined, compareKeys);
  /** One version handle for each key that no scan has examined yet. */
  readonly #unscannedVersions: number[] = [];
  #unsortedKeys: string[] = [];
  #sortingBytes = 0;

  constructor(hashSeed: number) {
    this.#hashSeed = hashSeed;
  }

  get endHandle(): number {
    return this.#arena.endHandle;
  }

  get bytes(): number {
    return this.#arena.bytes + this.#index.bytes + this.#sortingBytes;
  }

  read(key: string, hash: number, endHandle: number): LookupResult {
    let version = this.#index.get(key, hash);
    while (version >= endHandle) version = this.#arena.getPreviousVersion(version);
    return version < 0 ? undefined : this.#readVersion(version);
  }

  /** Returns the buffer for the row. The caller must fill it before the row is read. */
  write(key: string, hash: number, hasBaseRow: boolean, rowLength: number): Buffer {
    return this.#arena.getRow(this.#addVersion(key, hash, hasBaseRow, rowLength), rowLength);
  }

  writeTombstone(key: string, hash: number, hasBaseRow: boolean): void {
    this.#addVersion(key, hash, hasBaseRow, NO_ROW);
  }

  has(key: string, hash: number): boolean {
    return this.#index.get(key, hash) !== ABSENT;
  }

  /** Records that a newer memtable has changed `key`. Returns false if the key is absent or already marked. */
  markOverwritten(key: string, hash: number): boolean {
    const version = this.#index.mark(key, hash);
    if (version !== ABSENT) this.currentBytes -= estimateRowBytes(key, this.#arena.getRowLength(version));
    return version !== ABSENT;
  }

  /** Yields the rows that are not marked as overwritten. */
  *iterateCurrentRows(): Generator<Row> {
    for (const version of this.#index.iterateHandles("unmarked")) {
      const row = this.#readVersion(version);
      if (row) yield [this.#arena.getKey(version), row];
    }
  }

  /** Reverts the latest version of `key`. No reader may have seen that version. */
  undo(key: string, hash: number): void {
    const latest = this.#index.get(key, hash);
    const previous = this.#arena.getPreviousVersion(latest);
    this.currentBytes -= estimateRowBytes(key, this.#arena.getRowLength(latest));
    if (previous >= 0) this.currentBytes += estimateRowBytes(key, this.#arena.getRowLength(previous));
    // `KeyIndex` reads the key bytes from a version, so the only version of a key is flagged instead of unlinked.
    if (previous < 0) this.#arena.markUndone(latest);
    else this.#index.set(key, hash, previous);
  }

  /** Yields the changes that a flush must store. Omits a row that was both created and deleted in this memtable. */
  *iterateChanges(): Generator<RowChange> {
    for (const version of this.#index.iterateHandles("all")) {
      const row = this.#readVersion(version);
      if (row) yield [this.#arena.getKey(version), row];
      else if (row === null && this.#getChainSentinel(version) === HAS_BASE_ROW)
        yield [this.#arena.getKey(version), undefined];
    }
  }

  /** Does a bounded part of the sorting that `scanRange` needs. Returns true when the sorting is complete. */
  sortNextBatch(start: string, end: string): boolean {
    const newKeys = this.#unscannedVersions
      .splice(-KEYS_SORTED_PER_BATCH)
      .map((version) => this.#arena.getKey(version));
    const unsorted = this.#unsortedKeys.concat(newKeys);
    this.#unsortedKeys = [];
    let sortedCount = 0;
    for (const key of unsorted) {
      if (sortedCount < (key >= start && key < end ? KEYS_SORTED_PER_BATCH : OUT_OF_RANGE_KEYS_PER_BATCH)) {
        this.#sortedKeys.set(key, undefined);
        sortedCount++;
      } else this.#unsortedKeys.push(key);
    }
    return sortedCount < KEYS_SORTED_PER_BATCH && this.#unscannedVersions.length === 0;
  }

  /** Yields the changes in [start, end) in key order. The memtable may be written during the iteration. */
  *scanRange(start: string, end: string, endHandle: number): Generator<RowChange, undefined> {
    for (let from = start; ; from += "\0") {
      const page = this.#sortedKeys.getRange(from, end, false, KEYS_PER_PAGE);
      for (const [key] of page) {
        const row = this.read(key, hashKey(key, this.#hashSeed), endHandle);
        if (row !== undefined) yield [key, row ?? undefined];
        from = key;
      }
      if (page.length < KEYS_PER_PAGE) return;
    }
  }

  #addVersion(key: string, hash: number, hasBaseRow: boolean, rowLength: number): number {
    const latest = this.#index.get(key, hash);
    let previous = latest;
    if (latest === ABSENT) previous = hasBaseRow ? HAS_BASE_ROW : NO_BASE_ROW;
    else if (this.#arena.getRowLength(latest) === UNDONE) previous = this.#arena.getPreviousVersion(latest);
    const version = this.#arena.add(key, rowLength, previous);
    this.#index.set(key, hash, version);
    this.currentBytes += estimateRowBytes(key, rowLength);
    if (latest !== ABSENT) this.currentBytes -= estimateRowBytes(key, this.#arena.getRowLength(latest));
    else {
      this.#unscannedVersions.push(version);
      this.#sortingBytes += key.length + SORTED_KEY_BYTES;
    }
    return version;
  }

  #readVersion(version: number): LookupResult {
    const length = this.#arena.getRowLength(version);
    if (length >= 0) return this.#arena.getRow(version, length);
    return length === NO_ROW ? null : undefined;
  }

  #getChainSentinel(version: number): number {
    while (version >= 0) version = this.#arena.getPreviousVersion(version);
    return version;
  }
}

const estimateRowBytes = (key: string, rowLength: number): number =>
  rowLength < 0 ? 0 : key.length + rowLength + ROW_OVERHEAD_BYTES;
