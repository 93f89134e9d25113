import { MetaError } from "../common/errors.ts";
import type { Key } from "../protocol/key.ts";
import type { KeyedRecord, KvRecord } from "../protocol/results.ts";
import type { EntryTimestamps } from "./interfaces.ts";
import { type Lease, parseLeaseRow } from "./tables/leases.ts";
import {
  createExpiryRow,
  fillRecordRow,
  decodeLiveRecords,
  computeRecordRowLength,
} from "./tables/record-rows.ts";
import type { Row } from "./mvcc/row-store.ts";
import { RowDigest } from "./mvcc/row-format.ts";
import { encodeRecordRowKey, TABLE } from "./tables/row-keys.ts";
import {
  updateRecordCounters,
  EMPTY_SUMMARY,
  parseSummaryRow,
  type StoredSummary,
  encodeSummaryRow,
  type StateCounters,
} from "./tables/summary.ts";
import { verifyRows } from "./verify-rows.ts";

export interface StoredRecords {
  readonly summary: StoredSummary;
  readonly timestamps: EntryTimestamps;
  /** The live records in key order. Throws DATA_DAMAGED, at the latest after the last row, if the state is corrupt. */
  readonly records: AsyncIterable<KeyedRecord[]>;
}

/** Reads all rows of a state in one pass, in the order in which a backup or a snapshot contains them. */
export async function readRecords(chunks: AsyncIterable<Row[]>): Promise<StoredRecords> {
  const verified = verifyRows(chunks);
  let first = await verified.next();
  while (!first.done && first.value.length === 0) first = await verified.next();
  const firstChunk = first.done ? [] : first.value;
  const summary = firstChunk[0]?.[0] === TABLE.summary ? parseSummaryRow(firstChunk[0][1]) : EMPTY_SUMMARY;
  const leases = new Map<number, Lease>();

  function* decodeChunk(chunk: Row[]): Generator<KeyedRecord[]> {
    for (const [, row] of filterTableRows(TABLE.leases, chunk)) {
      const lease = parseLeaseRow(row);
      leases.set(lease.lease, lease);
    }
    const live = decodeLiveRecords(filterTableRows(TABLE.records, chunk), summary.timestamps, leases);
    if (live.length > 0) yield live;
  }

  async function* iterateRecords(): AsyncGenerator<KeyedRecord[]> {
    try {
      yield* decodeChunk(firstChunk);
      for await (const chunk of verified) yield* decodeChunk(chunk);
    } finally {
      await verified.return(summary);
    }
  }

  return { summary, timestamps: summary.timestamps, records: iterateRecords() };
}

function filterTableRows(table: string, chunk: Row[]): Row[] {
  return chunk.filter(([key]) => key.startsWith(table));
}

/** Turns records into the rows of a new state, in constant memory. The caller stores the rows, in any order. */
export class StateBuilder {
  readonly #rowDigest = new RowDigest();
  readonly #counters: StateCounters = { ...EMPTY_SUMMARY };

  /** Stores the record even if it is expired, but drops its lease: a new state has no leases. Keys must be distinct. */
  add(key: Key, { seq, value, expireAt, proposedAtMs }: KvRecord): Row[] {
    const record = { seq, value, expireAt, proposedAtMs };
    const rowKey = encodeRecordRowKey(key);
    const rows: Row[] = [
      [rowKey, fillRecordRow(rowKey, record, Buffer.allocUnsafe(computeRecordRowLength(record)))],
    ];
    if (expireAt !== undefined) rows.push(createExpiryRow(key, seq, expireAt));
    for (const [, row] of rows) this.#rowDigest.add(row);
    updateRecordCounters(this.#counters, key, record, 1);
    this.#counters.lastSeq = Math.max(this.#counters.lastSeq, seq);
    return rows;
  }

  finish({ lastSeq, features }: { lastSeq: number; features: Iterable<string> }): Row[] {
    if (lastSeq < this.#counters.lastSeq) {
      throw new MetaError(
        "INVALID_ARGUMENT",
        `the seq counter is ${lastSeq}, but a record has seq ${this.#counters.lastSeq}, so seqs would repeat. Export the data again.`,
      );
    }
    const { rowCount, checksumSum } = this.#rowDigest;
    const enabledFeatures = [...new Set(features)].sort();
    return [encodeSummaryRow({ ...this.#counters, lastSeq, enabledFeatures, rowCount, checksumSum })];
  }
}
