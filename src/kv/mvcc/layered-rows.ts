import { assert } from "../../common/assert.ts";
import type { Row, RowChange, RowRange, RowStore, RowView } from "./row-store.ts";
import { hashKey } from "./key-index.ts";
import { type LookupResult, Memtable } from "./memtable.ts";
import { LayeredView, type YieldToEventLoop } from "./layered-view.ts";
import { RangeCache } from "./range-cache.ts";
import { RowCache } from "./row-cache.ts";
import { verifyRowChecksum, type RowDigest } from "./row-format.ts";
import { StoredView } from "./stored-view.ts";

export interface RowOptions {
  readonly cacheBytes: number;
  readonly hashSeed: number;
  readonly yieldToEventLoop: YieldToEventLoop;
}

/** The capacity of the range cache as a fraction of `cacheBytes`. It is in addition to the row cache's capacity. */
const RANGE_CACHE_FRACTION = 1 / 2;

/**
 * The rows of the state. A lookup tries the active memtable, the memtable being flushed, the row cache and the store,
 * in that order. The applier sees its changes immediately; readers see them after `publish`.
 */
export class LayeredRows {
  readonly rowDigest: RowDigest;
  readonly yieldToEventLoop: YieldToEventLoop;
  readonly #store: RowStore;
  readonly #cacheBytes: number;
  readonly #hashSeed: number;
  readonly #rowCache: RowCache;
  #rangeCache: RangeCache;
  #active: Memtable;
  #flushing: Memtable | undefined;
  #publishedEndHandle = 0;

  constructor(store: RowStore, rowDigest: RowDigest, options: RowOptions) {
    this.#store = store;
    this.rowDigest = rowDigest;
    this.yieldToEventLoop = options.yieldToEventLoop;
    this.#cacheBytes = options.cacheBytes;
    this.#hashSeed = options.hashSeed;
    this.#rowCache = new RowCache(options.cacheBytes, options.hashSeed);
    this.#rangeCache = new RangeCache(options.cacheBytes * RANGE_CACHE_FRACTION);
    this.#active = new Memtable(options.hashSeed);
  }

  get unflushedBytes(): number {
    return this.#active.bytes;
  }

  get(key: string): Buffer | undefined {
    return this.#get(key, this.#active.endHandle);
  }

  getPublished(key: string): Buffer | undefined {
    return this.#get(key, this.#publishedEndHandle);
  }

  /** Like `set`, but saves a read because the caller passes `oldRow`. `undefined` means that the row does not exist. */
  replace(key: string, oldRow: Buffer | undefined, row: Buffer | undefined): void {
    if (row !== undefined) {
      this.reserve(key, oldRow, row.length).set(row);
      this.rowDigest.add(row);
      return;
    }
    this.#active.writeTombstone(key, this.#prepareToChange(key, oldRow), oldRow !== undefined);
  }

  /** `replace` without a copy: the caller builds the row in the returned buffer, then adds it to `rowDigest`. */
  reserve(key: string, oldRow: Buffer | undefined, length: number): Buffer {
    return this.#active.write(key, this.#prepareToChange(key, oldRow), oldRow !== undefined, length);
  }

  set(key: string, row: Buffer | undefined): void {
    this.replace(key, this.get(key), row);
  }

  /** Reverts the latest change to `key`, which must be unpublished. The caller restores `rowDigest`. */
  undo(key: string): void {
    this.#active.undo(key, hashKey(key, this.#hashSeed));
  }

  publish(): void {
    this.#publishedEndHandle = this.#active.endHandle;
  }

  openPublishedView(): RowView {
    return this.#openView(this.#publishedEndHandle);
  }

  /** Includes unpublished changes, as of when iteration starts. The applier may change rows during the scan. */
  async *scan([start, end]: RowRange): AsyncGenerator<Row[]> {
    const view = this.#openView(this.#active.endHandle);
    try {
      yield* view.scan(start, end);
    } finally {
      await view.close();
    }
  }

  async forEach(range: RowRange, visit: (key: string, row: Buffer) => void): Promise<void> {
    for await (const chunk of this.scan(range)) for (const [key, row] of chunk) visit(key, row);
  }

  async flush(summary: Row, write: (changes: Iterable<RowChange>) => Promise<void>): Promise<void> {
    assert(this.#flushing === undefined, () => "flush() was called before the previous flush completed");
    const memtable = this.#active;
    this.#flushing = memtable;
    this.#active = new Memtable(this.#hashSeed);
    this.#publishedEndHandle = 0;
    await write(iterateFlushChanges(memtable, summary));
    this.#flushing = undefined;
    this.#rangeCache.disable();
    this.#rangeCache = new RangeCache(this.#cacheBytes * RANGE_CACHE_FRACTION);
    this.#rowCache.addFlushed(memtable);
  }

  #get(key: string, endHandle: number): Buffer | undefined {
    const hash = hashKey(key, this.#hashSeed);
    let result = this.#active.read(key, hash, endHandle);
    if (result === undefined) result = this.#flushing?.read(key, hash, Infinity);
    if (result === undefined) result = this.#rowCache.read(key, hash);
    if (result !== undefined) return result ?? undefined;
    const stored = this.#store.get(key);
    const row = stored && verifyRowChecksum(key, stored);
    this.#rowCache.addRead(key, hash, row);
    return row;
  }

  /** Returns the key's hash. */
  #prepareToChange(key: string, oldRow: Buffer | undefined): number {
    const hash = hashKey(key, this.#hashSeed);
    if (oldRow === undefined) return hash;
    this.rowDigest.remove(oldRow);
    if (!this.#active.has(key, hash) && !this.#flushing?.markOverwritten(key, hash))
      this.#rowCache.markOverwritten(key, hash);
    return hash;
  }

  #openView(endHandle: number): RowView {
    const [active, flushing] = [this.#active, this.#flushing];
    const memtables = [
      { memtable: active, endHandle },
      ...(flushing ? [{ memtable: flushing, endHandle: Infinity }] : []),
    ];
    const lookUpInMemory = (key: string): LookupResult => {
      const hash = hashKey(key, this.#hashSeed);
      let result = active.read(key, hash, endHandle);
      if (result === undefined) result = flushing?.read(key, hash, Infinity);
      // After the next flush starts, the cache may contain rows that are newer than this view.
      return result === undefined && this.#active === active ? this.#rowCache.read(key, hash) : result;
    };
    const { yieldToEventLoop } = this;
    // During a flush, the store may already contain rows that are newer than other views of the same range cache.
    const mayAddToCache = !flushing;
    const stored = new StoredView({
      view: this.#store.openView(),
      cache: this.#rangeCache,
      mayAddToCache,
      yieldToEventLoop,
    });
    return new LayeredView({ memtables, stored, lookUpInMemory, yieldToEventLoop });
  }
}

function* iterateFlushChanges(memtable: Memtable, summary: Row): Generator<RowChange> {
  yield summary;
  yield* memtable.iterateChanges();
}
