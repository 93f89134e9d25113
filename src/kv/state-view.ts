import type { Key, KeyRange } from "../protocol/key.ts";
import type { KeyedRecord, KvRecord } from "../protocol/results.ts";
import type { EntryTimestamps, StateView } from "./interfaces.ts";
import type { LeaseLookup } from "./tables/leases.ts";
import { decodeLiveRecord, decodeLiveRecords } from "./tables/record-rows.ts";
import type { RowView } from "./mvcc/row-store.ts";
import {
  parseLeasedKeyRowKey,
  getLeasedKeysPrefix,
  encodeRecordRowKey,
  getRowPrefixRange,
} from "./tables/row-keys.ts";

export class PointInTimeView implements StateView {
  readonly index: number;
  readonly #rows: RowView;
  readonly #timestamps: EntryTimestamps;
  readonly #leases: LeaseLookup;

  constructor(rows: RowView, snapshot: { index: number; timestamps: EntryTimestamps; leases: LeaseLookup }) {
    this.#rows = rows;
    this.index = snapshot.index;
    this.#timestamps = snapshot.timestamps;
    this.#leases = snapshot.leases;
  }

  get(key: Key): KvRecord | undefined {
    return decodeLiveRecord(this.#rows.get(encodeRecordRowKey(key)), this.#timestamps, this.#leases);
  }

  async *list({ start, end }: KeyRange, limit = Infinity): AsyncGenerator<KeyedRecord[]> {
    if (limit <= 0) return;
    for await (const rows of this.#rows.scan(encodeRecordRowKey(start), encodeRecordRowKey(end))) {
      const records = decodeLiveRecords(rows, this.#timestamps, this.#leases);
      if (records.length > limit) records.length = limit;
      limit -= records.length;
      if (records.length > 0) yield records;
      if (limit === 0) return;
    }
  }

  async listLeasedKeys(lease: number, limit: number): Promise<Key[]> {
    const keys: Key[] = [];
    for await (const rows of this.#rows.scan(...getRowPrefixRange(getLeasedKeysPrefix(lease)))) {
      for (const [rowKey] of rows) {
        if (keys.length >= limit) return keys;
        const key = parseLeasedKeyRowKey(rowKey);
        if (this.get(key) !== undefined) keys.push(key);
      }
    }
    return keys;
  }

  close(): Promise<void> {
    return this.#rows.close();
  }
}
