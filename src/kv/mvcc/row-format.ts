import { crc32 } from "node:zlib";
import type { z } from "zod";
import { MetaError } from "../../common/errors.ts";
import { decodeJson, stringifyJson } from "../../common/json-codec.ts";

// A row's value is a CRC-32 of its key and payload, then the payload.
export const CHECKSUM_BYTES = 4;

/** Writes the checksum into `row`, whose payload must already be written. */
export function writeChecksum(key: string, row: Buffer): Buffer {
  row.writeUInt32LE(crc32(getPayload(row), crc32(key)), 0);
  return row;
}

export function createRow(key: string, payload: Buffer): Buffer {
  const row = Buffer.allocUnsafe(CHECKSUM_BYTES + payload.length);
  row.set(payload, CHECKSUM_BYTES);
  return writeChecksum(key, row);
}

export const getPayload = (row: Buffer): Buffer => row.subarray(CHECKSUM_BYTES);
export const getChecksum = (row: Buffer): number => row.readUInt32LE(0);

/** The codec fixes the order of the keys, so equal values give equal rows and therefore equal digests. */
export function encodeJsonRow<Value>(key: string, codec: z.ZodType<Value>, value: Value): Buffer {
  return createRow(key, Buffer.from(stringifyJson(codec, value)));
}

export function parseJsonRow<Value>(codec: z.ZodType<Value>, row: Buffer): Value {
  return decodeJson(codec, JSON.parse(row.toString("utf8", CHECKSUM_BYTES)), "a row of the state");
}

/** Returns `row`, or throws DATA_DAMAGED. Every row read from a store must pass through this function. */
export function verifyRowChecksum(key: string, row: Buffer): Buffer {
  if (row.length >= CHECKSUM_BYTES && getChecksum(row) === crc32(getPayload(row), crc32(key))) return row;
  // The message omits the key, because users without read permission can see it in a member's status.
  throw createCorruptionError("a row fails its checksum");
}

export function createCorruptionError(detail: string): MetaError {
  return new MetaError(
    "DATA_DAMAGED",
    `the stored state is damaged: ${detail}. Rebuild it from another member or a backup.`,
  );
}

const SUM_MODULUS = 2 ** 48;

/** The row count and checksum sum of a set of rows. Neither depends on the order of changes. */
export class RowDigest {
  rowCount: number;
  checksumSum: number;

  constructor(rowCount = 0, checksumSum = 0) {
    this.rowCount = rowCount;
    this.checksumSum = checksumSum;
  }

  add(row: Buffer): void {
    this.rowCount++;
    this.checksumSum += getChecksum(row);
    if (this.checksumSum >= SUM_MODULUS) this.checksumSum -= SUM_MODULUS;
  }

  remove(row: Buffer): void {
    this.rowCount--;
    this.checksumSum -= getChecksum(row);
    if (this.checksumSum < 0) this.checksumSum += SUM_MODULUS;
  }
}
