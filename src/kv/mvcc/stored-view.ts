import type { Row, RowView } from "./row-store.ts";
import { type YieldToEventLoop, CHUNK_ROWS, CHUNK_BYTES } from "./layered-view.ts";
import { type RangeCache, CachedRange } from "./range-cache.ts";
import { verifyRowChecksum } from "./row-format.ts";

/** Wraps a view of the store: verifies every row's checksum, and serves scans from a `RangeCache` of the same state. */
export class StoredView implements RowView {
  readonly #view: RowView;
  readonly #cache: RangeCache;
  readonly #mayAddToCache: boolean;
  readonly #yieldToEventLoop: YieldToEventLoop;

  constructor(dependencies: {
    view: RowView;
    cache: RangeCache;
    mayAddToCache: boolean;
    yieldToEventLoop: YieldToEventLoop;
  }) {
    this.#view = dependencies.view;
    this.#cache = dependencies.cache;
    this.#mayAddToCache = dependencies.mayAddToCache;
    this.#yieldToEventLoop = dependencies.yieldToEventLoop;
  }

  get(key: string): Buffer | undefined {
    const row = this.#view.get(key);
    return row && verifyRowChecksum(key, row);
  }

  async *scan(start: string, end: string): AsyncGenerator<Row[]> {
    const cache = this.#cache;
    // Evict only when a scan starts, so that a scan larger than the cache does not repeatedly clear and refill it.
    if (this.#mayAddToCache && cache.isFull && !cache.findRangeContaining(start)) cache.clear();
    let [rowCount, bytes] = [0, 0];
    for (let from = start; from < end;) {
      const range = cache.findRangeContaining(from);
      const to = minKey(end, range ? range.end : (cache.findNextRangeStart(from) ?? end));
      if (range) {
        const rows = range.getRows(from, to);
        yield rows;
        rowCount += rows.length + 1;
        bytes += range.bytes;
      } else yield* this.#scanStore(from, to);
      from = to;
      if (from === end || (rowCount < CHUNK_ROWS && bytes < CHUNK_BYTES)) continue;
      rowCount = bytes = 0;
      await this.#yieldToEventLoop();
    }
  }

  close(): Promise<void> {
    return this.#view.close();
  }

  async *#scanStore(start: string, end: string): AsyncGenerator<Row[]> {
    let from = start;
    let lastCachedRange: CachedRange | undefined;
    for await (const rows of this.#view.scan(start, end)) {
      const last = rows.at(-1);
      if (!last) continue;
      for (const [key, row] of rows) verifyRowChecksum(key, row);
      lastCachedRange = this.#addToCache(from, (from = `${last[0]}\0`), rows);
      yield rows;
    }
    if (lastCachedRange) lastCachedRange.end = end;
    else this.#addToCache(from, end, []);
  }

  #addToCache(start: string, end: string, rows: readonly Row[]): CachedRange | undefined {
    if (!this.#mayAddToCache || this.#cache.isFull || start >= end) return undefined;
    const range = new CachedRange(start, end, rows);
    this.#cache.add(range);
    return range;
  }
}

const minKey = (a: string, b: string): string => (a < b ? a : b);
