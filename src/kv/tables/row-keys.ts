import type { Key } from "../../protocol/key.ts";
import type { RowRange } from "../mvcc/row-store.ts";

/**
 * The first character of a row key identifies its table. `summary` and `leases` sort before `records`, because a
 * sequential reader needs them to decide which records are live.
 */
export const TABLE = {
  summary: "a",
  /** Keyed by lease id, with an empty payload: leases that have ended but still have stored keys. */
  endedLeases: "d",
  /** Keyed by expiry time, seq and key, with an empty payload. */
  expiries: "e",
  leases: "l",
  /** Keyed by lease id and key, with an empty payload. */
  leasedKeys: "o",
  /** Keyed by ticket. */
  lockRequests: "p",
  records: "r",
  sessions: "s",
  /** Keyed by session id and batch number. */
  sessionResults: "t",
} as const;

const SORTABLE_LENGTH = 7;

/** Encodes a non-negative safe integer as big-endian bytes, so that string order equals numeric order. */
export function encodeSortableNumber(value: number): string {
  const high = Math.floor(value / 2 ** 32);
  const low = value >>> 0;
  return String.fromCharCode(
    high >>> 16,
    (high >>> 8) & 255,
    high & 255,
    low >>> 24,
    (low >>> 16) & 255,
    (low >>> 8) & 255,
    low & 255,
  );
}

/** Decodes the sortable number at `fieldIndex` in `rowKey`. */
export function readNumberFromRowKey(rowKey: string, fieldIndex = 0): number {
  const start = 1 + fieldIndex * SORTABLE_LENGTH;
  let value = 0;
  for (let offset = start; offset < start + SORTABLE_LENGTH; offset++)
    value = value * 256 + rowKey.charCodeAt(offset);
  return value;
}

/** In every row key, `prefix` must be followed by a sortable number or UTF-8 text. Neither can start with 0xff. */
export function getRowPrefixRange(prefix: string): RowRange {
  return [prefix, `${prefix}\xff`];
}

export const encodeRecordRowKey = (key: Key): string => TABLE.records + key;
export const parseRecordRowKey = (rowKey: string): Key => rowKey.slice(1) as Key;

export const parseExpiryRowKey = (rowKey: string): Key => rowKey.slice(1 + 2 * SORTABLE_LENGTH) as Key;

export const getLeasedKeysPrefix = (lease: number): string => TABLE.leasedKeys + encodeSortableNumber(lease);
export const parseLeasedKeyRowKey = (rowKey: string): Key => rowKey.slice(1 + SORTABLE_LENGTH) as Key;
