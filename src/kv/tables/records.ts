import { assertDefined } from "../../common/assert.ts";
import { isExpired } from "../../protocol/expiry.ts";
import type { Key } from "../../protocol/key.ts";
import type { Change, KvRecord } from "../../protocol/results.ts";
import { CommandError } from "../command-errors.ts";
import { ExpiryIndex } from "./expiry-index.ts";
import type { LeaseTable } from "./leases.ts";
import {
  decodeRecordRow,
  createExpiryRow,
  fillRecordRow,
  isLive,
  createLeasedKeyRow,
  computeRecordRowLength,
} from "./record-rows.ts";
import type { LayeredRows } from "../mvcc/layered-rows.ts";
import { parseRecordRowKey, encodeRecordRowKey, getRowPrefixRange } from "./row-keys.ts";
import { updateRecordCounters, type StateCounters } from "./summary.ts";

/** The result of looking up a key. Valid for one `put` or `remove`, and only until the key is changed. */
export interface RecordLookup {
  readonly key: Key;
  readonly rowKey: string;
  readonly row: Buffer | undefined;
  /** The stored record, even if it is expired and awaits deletion. */
  readonly stored: KvRecord | undefined;
  readonly live: KvRecord | undefined;
}

/**
 * The applier's access to records. Every change must be between `begin` and either `commit` or `rollBack`. Indexes and
 * counters are updated only in `commit`, which keeps `rollBack` simple.
 */
export class RecordTable {
  readonly expiries: ExpiryIndex;
  readonly #rows: LayeredRows;
  readonly #counters: StateCounters;
  readonly #leases: LeaseTable;
  #changes: Change[] = [];
  readonly #savepoint = { changeCount: 0, lastSeq: 0, rowCount: 0, checksumSum: 0 };

  constructor(rows: LayeredRows, counters: StateCounters, leases: LeaseTable) {
    this.#rows = rows;
    this.#counters = counters;
    this.#leases = leases;
    this.expiries = new ExpiryIndex(rows);
  }

  find(key: Key): RecordLookup {
    const rowKey = encodeRecordRowKey(key);
    return this.#createLookup(key, rowKey, this.#rows.get(rowKey));
  }

  async *scanPrefix(prefix: Key): AsyncGenerator<RecordLookup[]> {
    // A short scan of a cached range never yields to the event loop, and one transaction can request thousands of
    // scans.
    await this.#rows.yieldToEventLoop();
    for await (const chunk of this.#rows.scan(getRowPrefixRange(encodeRecordRowKey(prefix)))) {
      yield chunk.map(([rowKey, row]) => this.#createLookup(parseRecordRowKey(rowKey), rowKey, row));
    }
  }

  /** An already expired record still consumes a seq, and leaves the key absent. */
  put(
    lookup: RecordLookup,
    value: Buffer,
    expireAt: bigint | undefined,
    lease: number | undefined,
  ): KvRecord | undefined {
    const counters = this.#counters;
    if (counters.lastSeq >= Number.MAX_SAFE_INTEGER) throw new CommandError("seq_exhausted");
    const seq = ++counters.lastSeq;
    const proposedAtMs = counters.timestamps.timeMs;
    if (isExpired(expireAt, proposedAtMs)) {
      this.remove(lookup);
      return undefined;
    }
    // If the stored record has expired, watchers must receive its deletion before the new record.
    if (lookup.live === undefined) this.remove(lookup);
    const current = { seq, value, expireAt, proposedAtMs, lease };
    const row = this.#rows.reserve(lookup.rowKey, lookup.live && lookup.row, computeRecordRowLength(current));
    this.#rows.rowDigest.add(fillRecordRow(lookup.rowKey, current, row));
    // The caller's `value` would pin the whole log entry.
    current.value = row.subarray(row.length - value.length);
    this.#changes.push({ key: lookup.key, previous: lookup.live, current });
    return current;
  }

  remove({ key, rowKey, row, stored }: RecordLookup): void {
    if (stored === undefined) return;
    this.#rows.replace(rowKey, row, undefined);
    this.#changes.push({ key, previous: stored, current: undefined });
  }

  begin(): void {
    const savepoint = this.#savepoint;
    savepoint.changeCount = this.#changes.length;
    savepoint.lastSeq = this.#counters.lastSeq;
    savepoint.rowCount = this.#rows.rowDigest.rowCount;
    savepoint.checksumSum = this.#rows.rowDigest.checksumSum;
  }

  commit(): void {
    for (let index = this.#savepoint.changeCount; index < this.#changes.length; index++) {
      const { key, previous, current } = assertDefined(this.#changes[index], "a change");
      if (previous !== undefined) this.#removeFromIndexes(key, previous);
      if (current !== undefined) this.#addToIndexes(key, current);
    }
  }

  rollBack(): void {
    const { changeCount, lastSeq, rowCount, checksumSum } = this.#savepoint;
    for (const { key } of this.#changes.splice(changeCount)) this.#rows.undo(encodeRecordRowKey(key));
    this.#counters.lastSeq = lastSeq;
    this.#rows.rowDigest.rowCount = rowCount;
    this.#rows.rowDigest.checksumSum = checksumSum;
  }

  takeChanges(): Change[] {
    const changes = this.#changes;
    this.#changes = [];
    return changes;
  }

  #createLookup(key: Key, rowKey: string, row: Buffer | undefined): RecordLookup {
    const stored = row && decodeRecordRow(row);
    const live = stored && isLive(stored, this.#counters.timestamps, this.#leases) ? stored : undefined;
    return { key, rowKey, row, stored, live };
  }

  #addToIndexes(key: Key, record: KvRecord): void {
    updateRecordCounters(this.#counters, key, record, 1);
    if (record.expireAt !== undefined) this.expiries.add(createExpiryRow(key, record.seq, record.expireAt));
    if (record.lease === undefined) return;
    const [rowKey, row] = createLeasedKeyRow(key, record.lease);
    this.#rows.replace(rowKey, undefined, row);
    this.#leases.markHasKeys(record.lease);
  }

  #removeFromIndexes(key: Key, record: KvRecord): void {
    updateRecordCounters(this.#counters, key, record, -1);
    if (record.expireAt !== undefined)
      this.expiries.remove(createExpiryRow(key, record.seq, record.expireAt));
    if (record.lease === undefined) return;
    const [rowKey, row] = createLeasedKeyRow(key, record.lease);
    this.#rows.replace(rowKey, row, undefined);
  }
}
