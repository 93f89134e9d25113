import type { Row, RowChange, RowView } from "./row-store.ts";
import type { LookupResult, Memtable } from "./memtable.ts";

export const CHUNK_ROWS = 1024;
export const CHUNK_BYTES = 1024 * 1024;

/** Lets the event loop run other callbacks during a long operation. */
export type YieldToEventLoop = () => Promise<void>;

/** The versions of `memtable` whose handles are below `endHandle`. */
export interface MemtableSnapshot {
  readonly memtable: Memtable;
  readonly endHandle: number;
}

interface Cursor {
  readonly changes: Iterator<RowChange, undefined>;
  head: RowChange | undefined;
}

/** A point-in-time view that merges memtable snapshots over a view of the store. */
export class LayeredView implements RowView {
  readonly #memtables: readonly MemtableSnapshot[];
  readonly #stored: RowView;
  readonly #lookUpInMemory: (key: string) => LookupResult;
  readonly #yieldToEventLoop: YieldToEventLoop;

  /** `memtables` is ordered newest first. */
  constructor(dependencies: {
    memtables: readonly MemtableSnapshot[];
    stored: RowView;
    lookUpInMemory: (key: string) => LookupResult;
    yieldToEventLoop: YieldToEventLoop;
  }) {
    this.#memtables = dependencies.memtables;
    this.#stored = dependencies.stored;
    this.#lookUpInMemory = dependencies.lookUpInMemory;
    this.#yieldToEventLoop = dependencies.yieldToEventLoop;
  }

  get(key: string): Buffer | undefined {
    const result = this.#lookUpInMemory(key);
    return result === undefined ? this.#stored.get(key) : (result ?? undefined);
  }

  async *scan(start: string, end: string): AsyncGenerator<Row[]> {
    if (start >= end) return;
    const cursors: Cursor[] = [];
    for (const { memtable, endHandle } of this.#memtables) {
      while (!memtable.sortNextBatch(start, end)) await this.#yieldToEventLoop();
      const changes = memtable.scanRange(start, end, endHandle);
      cursors.push({ changes, head: changes.next().value });
    }
    for await (const stored of this.#stored.scan(start, end)) {
      if (stored.length > 0) yield* this.#splitIntoChunks(mergeChanges(cursors, stored));
    }
    yield* this.#splitIntoChunks(mergeChanges(cursors, []));
  }

  close(): Promise<void> {
    return this.#stored.close();
  }

  async *#splitIntoChunks(changes: Iterable<RowChange>): AsyncGenerator<Row[]> {
    let chunk: Row[] = [];
    let count = 0;
    let bytes = 0;
    for (const change of changes) {
      const [key, row] = change;
      if (row !== undefined) {
        chunk.push(change as Row);
        bytes += key.length + row.length;
      }
      if (++count < CHUNK_ROWS && bytes < CHUNK_BYTES) continue;
      if (chunk.length > 0) yield chunk;
      chunk = [];
      count = bytes = 0;
      await this.#yieldToEventLoop();
    }
    if (chunk.length > 0) yield chunk;
  }
}

/**
 * Yields the newest change of each key, in key order, up to the last row of `stored`. If `stored` is empty, drains the
 * cursors.
 */
function* mergeChanges(cursors: readonly Cursor[], stored: readonly Row[]): Generator<RowChange> {
  for (let index = 0; index < stored.length || stored.length === 0;) {
    let newest: RowChange | undefined;
    for (const { head } of cursors) {
      if (head !== undefined && (newest === undefined || head[0] < newest[0])) newest = head;
    }
    const row = stored[index];
    if (row !== undefined && (newest === undefined || row[0] < newest[0])) {
      index++;
      yield row;
      continue;
    }
    if (newest === undefined) return;
    if (row?.[0] === newest[0]) index++;
    for (const cursor of cursors) {
      if (cursor.head?.[0] === newest[0]) cursor.head = cursor.changes.next().value;
    }
    yield newest;
  }
}
