import btree from "sorted-btree";
import { assertDefined } from "../../common/assert.ts";
import type { Key } from "../../protocol/key.ts";
import { compareKeys, type Row } from "../mvcc/row-store.ts";
import type { LayeredRows } from "../mvcc/layered-rows.ts";
import { parseExpiryRowKey, readNumberFromRowKey, getRowPrefixRange, TABLE } from "./row-keys.ts";

const WINDOW_BYTES = 1024 * 1024;
/** The approximate memory that a key uses in `#window`, in addition to its characters. */
const ENTRY_OVERHEAD_BYTES = 80;
const [TABLE_START, TABLE_END] = getRowPrefixRange(TABLE.expiries);

/** The stored index of records by expiry time. Only a window of the earliest index rows is kept in memory. */
export class ExpiryIndex {
  readonly #rows: LayeredRows;
  /** Every row key of the table that is less than `#windowEnd`. */
  readonly #window = new btree.default<string, undefined>(undefined, compareKeys);
  #windowBytes = 0;
  #windowEnd = TABLE_START;

  constructor(rows: LayeredRows) {
    this.#rows = rows;
  }

  /** If true, `getFirst` is invalid until `refill` has completed. */
  get needsRefill(): boolean {
    return this.#window.size === 0 && this.#windowEnd !== TABLE_END;
  }

  /** Returns the key of the record that expires first, and the earliest time at which that record is expired. */
  getFirst(): { key: Key; dueMs: number } | undefined {
    const rowKey = this.#window.minKey();
    return rowKey === undefined
      ? undefined
      : { key: parseExpiryRowKey(rowKey), dueMs: readNumberFromRowKey(rowKey) + 1 };
  }

  add([rowKey, row]: Row): void {
    this.#rows.replace(rowKey, undefined, row);
    if (rowKey >= this.#windowEnd) return;
    this.#addToWindow(rowKey);
    while (this.#windowBytes > 2 * WINDOW_BYTES) {
      this.#windowEnd = assertDefined(this.#window.maxKey(), "the window's last key");
      this.#removeFromWindow(this.#windowEnd);
    }
  }

  remove([rowKey, row]: Row): void {
    this.#rows.replace(rowKey, row, undefined);
    if (rowKey < this.#windowEnd) this.#removeFromWindow(rowKey);
  }

  async refill(): Promise<void> {
    for await (const chunk of this.#rows.scan([this.#windowEnd, TABLE_END])) {
      for (const [rowKey] of chunk) {
        this.#windowEnd = rowKey;
        if (this.#windowBytes >= WINDOW_BYTES) return;
        this.#addToWindow(rowKey);
      }
    }
    this.#windowEnd = TABLE_END;
  }

  #addToWindow(rowKey: string): void {
    this.#window.set(rowKey, undefined);
    this.#windowBytes += rowKey.length + ENTRY_OVERHEAD_BYTES;
  }

  #removeFromWindow(rowKey: string): void {
    this.#window.delete(rowKey);
    this.#windowBytes -= rowKey.length + ENTRY_OVERHEAD_BYTES;
  }
}
