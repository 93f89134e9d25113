/** A stored row. The key has one byte per character, so `<` is byte order. The store treats both parts as opaque. */
export type Row = readonly [key: string, value: Buffer];

/** `undefined` deletes the row. */
export type RowChange = readonly [key: string, value: Buffer | undefined];

/** `start` is inclusive and `end` exclusive. */
export type RowRange = readonly [start: string, end: string];

/** The stored rows at one point in time. */
export interface RowView {
  get(key: string): Buffer | undefined;
  /** Yields the rows in [start, end) in key order, in chunks of bounded size. */
  scan(start: string, end: string): AsyncIterable<Row[]>;
  close(): Promise<void>;
}

/** The durable, ordered row storage of the state machine. */
export interface RowStore {
  get(key: string): Buffer | undefined;
  openView(): RowView;
}

/** The comparator for ordered maps of row keys. */
export function compareKeys(a: string, b: string): number {
  return a < b ? -1 : a === b ? 0 : 1;
}
