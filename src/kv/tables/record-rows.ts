import { toExpiryMs, isExpired } from "../../protocol/expiry.ts";
import type { Key } from "../../protocol/key.ts";
import type { KeyedRecord, KvRecord } from "../../protocol/results.ts";
import { NO_BYTES } from "../../protocol/codec/wire.ts";
import type { EntryTimestamps } from "../interfaces.ts";
import { isLeaseExpired, type LeaseLookup } from "./leases.ts";
import type { Row } from "../mvcc/row-store.ts";
import { CHECKSUM_BYTES, createRow, writeChecksum } from "../mvcc/row-format.ts";
import { parseRecordRowKey, getLeasedKeysPrefix, encodeSortableNumber, TABLE } from "./row-keys.ts";

// A record's payload: flags, seq, the optional fields whose flags are set, then the value.
const HAS_PROPOSED_AT = 1;
const HAS_EXPIRE_AT = 2;
const HAS_LEASE = 4;
const FIELD_BYTES = 8;
const SEQ_OFFSET = CHECKSUM_BYTES + 1;

export function computeRecordRowLength({ value, proposedAtMs, expireAt, lease }: KvRecord): number {
  const optionalCount =
    Number(proposedAtMs !== undefined) + Number(expireAt !== undefined) + Number(lease !== undefined);
  return SEQ_OFFSET + (1 + optionalCount) * FIELD_BYTES + value.length;
}

/** `row.length` must equal `computeRecordRowLength` of the record. */
export function fillRecordRow(
  rowKey: string,
  { seq, value, proposedAtMs, expireAt, lease }: KvRecord,
  row: Buffer,
): Buffer {
  const flags =
    (proposedAtMs === undefined ? 0 : HAS_PROPOSED_AT) |
    (expireAt === undefined ? 0 : HAS_EXPIRE_AT) |
    (lease === undefined ? 0 : HAS_LEASE);
  row[CHECKSUM_BYTES] = flags;
  let offset = row.writeDoubleLE(seq, SEQ_OFFSET);
  if (proposedAtMs !== undefined) offset = row.writeDoubleLE(proposedAtMs, offset);
  if (expireAt !== undefined) offset = row.writeBigUInt64LE(expireAt, offset);
  if (lease !== undefined) offset = row.writeDoubleLE(lease, offset);
  row.set(value, offset);
  return writeChecksum(rowKey, row);
}

export function decodeRecordRow(row: Buffer): KvRecord {
  const flags = row.readUInt8(CHECKSUM_BYTES);
  let offset = SEQ_OFFSET;
  const seq = row.readDoubleLE(offset);
  const proposedAtMs = flags & HAS_PROPOSED_AT ? row.readDoubleLE((offset += FIELD_BYTES)) : undefined;
  const expireAt = flags & HAS_EXPIRE_AT ? row.readBigUInt64LE((offset += FIELD_BYTES)) : undefined;
  const lease = flags & HAS_LEASE ? row.readDoubleLE((offset += FIELD_BYTES)) : undefined;
  return { seq, value: row.subarray(offset + FIELD_BYTES), expireAt, proposedAtMs, lease };
}

/** Creates a record's row in the expiry index. These rows sort in deletion order: by expiry time, then seq. */
export function createExpiryRow(key: Key, seq: number, expireAt: bigint): Row {
  const dueMs = Math.min(Number(toExpiryMs(expireAt)), Number.MAX_SAFE_INTEGER);
  // Imported records can have equal seqs, so the row key includes the record's key.
  const rowKey = TABLE.expiries + encodeSortableNumber(dueMs) + encodeSortableNumber(seq) + key;
  return [rowKey, createRow(rowKey, NO_BYTES)];
}

export function createLeasedKeyRow(key: Key, lease: number): Row {
  const rowKey = getLeasedKeysPrefix(lease) + key;
  return [rowKey, createRow(rowKey, NO_BYTES)];
}

/**
 * Deletion is incremental, so a record can remain stored after it has expired or its lease has ended. It is not live.
 */
export function isLive(
  { expireAt, lease }: KvRecord,
  timestamps: EntryTimestamps,
  leases: LeaseLookup,
): boolean {
  if (isExpired(expireAt, timestamps.timeMs)) return false;
  if (lease === undefined) return true;
  const owner = leases.get(lease);
  return owner !== undefined && !isLeaseExpired(owner, timestamps);
}

export function decodeLiveRecord(
  row: Buffer | undefined,
  timestamps: EntryTimestamps,
  leases: LeaseLookup,
): KvRecord | undefined {
  const record = row && decodeRecordRow(row);
  return record && isLive(record, timestamps, leases) ? record : undefined;
}

export function decodeLiveRecords(
  rows: readonly Row[],
  timestamps: EntryTimestamps,
  leases: LeaseLookup,
): KeyedRecord[] {
  const records: KeyedRecord[] = [];
  for (const [rowKey, row] of rows) {
    const record = decodeLiveRecord(row, timestamps, leases);
    if (record !== undefined) records.push({ key: parseRecordRowKey(rowKey), record });
  }
  return records;
}
