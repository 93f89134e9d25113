/** Formats keys, values and times for `dump-log` and `dump-snapshot`. */
import { isUtf8 } from "node:buffer";
import { keyToText, type Key } from "../../../protocol/key.ts";

const MAX_DATE_MS = 8.64e15;

export const quoteKey = (key: Key): string => JSON.stringify(keyToText(key));

export function formatValue(value: Buffer): string {
  return isUtf8(value) ? JSON.stringify(value.toString()) : `0x${value.toString("hex")}`;
}

export function formatTime(epochMs: number | bigint): string {
  return epochMs > MAX_DATE_MS ? `${epochMs.toString()}ms` : new Date(Number(epochMs)).toISOString();
}

/** Formats each field as ` name=value`, and omits fields that are `undefined`. */
export function formatFields(fields: Record<string, string | number | bigint | boolean | undefined>): string {
  return Object.entries(fields)
    .map(([name, value]) => (value === undefined ? "" : ` ${name}=${value.toString()}`))
    .join("");
}
