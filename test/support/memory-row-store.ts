import btree from "sorted-btree";
import type { Row, RowChange, RowStore, RowView } from "../../src/kv/mvcc/row-store.ts";

const BTree = btree.default;

/** An in-memory `RowStore`. Views and copies are cheap, because the B-tree is copy-on-write. */
export class MemoryRowStore implements RowStore {
  readonly rowsPerBatch: number;
  #rows = new BTree<string, Buffer>();
  openViews = 0;

  constructor(rowsPerBatch = 64) {
    this.rowsPerBatch = rowsPerBatch;
  }

  get(key: string): Buffer | undefined {
    return this.#rows.get(key);
  }

  write(changes: Iterable<RowChange>): void {
    for (const [key, value] of changes) {
      if (value === undefined) this.#rows.delete(key);
      else this.#rows.set(key, Buffer.from(value));
    }
  }

  openView(): RowView {
    const rows = this.#rows.clone();
    this.openViews++;
    return {
      get: (key) => rows.get(key),
      scan: (start, end) => scanBatches(rows, start, end, this.rowsPerBatch),
      close: async () => void this.openViews--,
    };
  }

  /** Iterates over a snapshot of all rows. */
  rows(): AsyncIterable<Row[]> {
    return scanBatches(this.#rows.clone(), "", "\u0100", this.rowsPerBatch);
  }

  copy(): MemoryRowStore {
    const copy = new MemoryRowStore(this.rowsPerBatch);
    copy.#rows = this.#rows.clone();
    return copy;
  }
}

async function* scanBatches(
  rows: btree.default<string, Buffer>,
  start: string,
  end: string,
  batchSize: number,
) {
  for (let batch = rows.getRange(start, end, false, batchSize); batch.length > 0;) {
    const next = `${batch.at(-1)![0]}\0`;
    yield batch as Row[];
    batch = rows.getRange(next, end, false, batchSize);
  }
}
