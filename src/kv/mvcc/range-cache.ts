import btree from "sorted-btree";
import { compareKeys, type Row } from "./row-store.ts";

/** The approximate memory that a row and a `CachedRange` use in addition to their key and value bytes. */
const ROW_OVERHEAD_BYTES = 40;
const RANGE_OVERHEAD_BYTES = 512;

/** All stored rows of a key range, packed into one buffer. */
export class CachedRange {
  readonly start: string;
  /** Exclusive. A scan extends it after finding that the store has no more rows before the new value. */
  end: string;
  readonly bytes: number;
  readonly #keys: string[];
  readonly #memory: ArrayBuffer;
  /** The start offset of each row, followed by the end offset of the last row. */
  readonly #offsets = [0];

  constructor(start: string, end: string, rows: readonly Row[]) {
    this.start = start;
    this.end = end;
    let keyBytes = start.length + end.length;
    let rowBytes = 0;
    for (const [key, row] of rows) {
      keyBytes += key.length + ROW_OVERHEAD_BYTES;
      this.#offsets.push((rowBytes += row.length));
    }
    const packed = Buffer.allocUnsafeSlow(rowBytes);
    rows.forEach(([, row], index) => packed.set(row, this.#offsets[index]));
    this.#keys = rows.map(([key]) => key);
    this.#memory = packed.buffer;
    this.bytes = RANGE_OVERHEAD_BYTES + keyBytes + rowBytes;
  }

  getRows(start: string, end: string): Row[] {
    const rows: Row[] = [];
    for (
      let index = this.#findLowerBound(start), endIndex = this.#findLowerBound(end);
      index < endIndex;
      index++
    ) {
      const offset = this.#offsets[index] as number;
      const length = (this.#offsets[index + 1] as number) - offset;
      rows.push([this.#keys[index] as string, Buffer.from(this.#memory, offset, length)]);
    }
    return rows;
  }

  #findLowerBound(key: string): number {
    let low = 0;
    for (let high = this.#keys.length; low < high;) {
      const middle = (low + high) >> 1;
      if ((this.#keys[middle] as string) < key) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

/**
 * The ranges that scans have read from the store since the last flush. LevelDB's binding allocates two buffers per row
 * and makes three thread-pool round trips per scan, which is most of the cost of a list.
 *
 * Concurrent scans may add overlapping ranges. These contain the same rows, so either can serve a read.
 */
export class RangeCache {
  readonly #ranges = new btree.default<string, CachedRange>(undefined, compareKeys);
  #capacityBytes: number;
  #usedBytes = 0;

  constructor(capacityBytes: number) {
    this.#capacityBytes = capacityBytes;
  }

  get isFull(): boolean {
    return this.#usedBytes >= this.#capacityBytes;
  }

  findRangeContaining(key: string): CachedRange | undefined {
    const range = this.#ranges.getPairOrNextLower(key)?.[1];
    return range && key < range.end ? range : undefined;
  }

  /** Returns the start of the first cached range that starts after `key`. */
  findNextRangeStart(key: string): string | undefined {
    return this.#ranges.nextHigherKey(key);
  }

  add(range: CachedRange): void {
    this.#usedBytes += range.bytes - (this.#ranges.get(range.start)?.bytes ?? 0);
    this.#ranges.set(range.start, range);
  }

  clear(): void {
    this.#ranges.clear();
    this.#usedBytes = 0;
  }

  /** Call when the store has changed. An open view may still reference this cache, so it must accept no more ranges. */
  disable(): void {
    this.clear();
    this.#capacityBytes = 0;
  }
}
