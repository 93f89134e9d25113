import { isUtf8 } from "node:buffer";
import { MetaError } from "../common/errors.ts";

/**
 * A key's UTF-8 bytes, one per character. In this form JavaScript's `<` is byte order, `length` is the size in bytes,
 * and the value is usable as a `Map` key.
 */
export type Key = string & { readonly utf8Bytes: unique symbol };

/** `start` is inclusive and `end` exclusive. */
export interface KeyRange {
  readonly start: Key;
  readonly end: Key;
}

const MAX_QUOTED_LENGTH = 200;
const NON_ASCII = /[\u0080-\uffff]/;

export function keyFromText(text: string): Key {
  if (!NON_ASCII.test(text)) return text as Key;
  if (!text.isWellFormed()) {
    throw new MetaError(
      "INVALID_ARGUMENT",
      "a key contains a lone surrogate. Keys must be valid Unicode text.",
    );
  }
  return Buffer.from(text).toString("latin1") as Key;
}

export function keyToText(key: Key): string {
  return NON_ASCII.test(key) ? Buffer.from(key, "latin1").toString() : key;
}

/** Quotes and truncates `key` for an error or log message. */
export function quoteKey(key: Key): string {
  return JSON.stringify(keyToText(key).slice(0, MAX_QUOTED_LENGTH));
}

export function isValidUtf8(key: Key): boolean {
  return !NON_ASCII.test(key) || isUtf8(Buffer.from(key, "latin1"));
}

export function getPrefixRange(prefix: Key): KeyRange {
  // UTF-8 never contains the byte 0xff, so `end` is greater than every key that has the prefix.
  return { start: prefix, end: `${prefix}\xff` as Key };
}

export function getSingleKeyRange(key: Key): KeyRange {
  return { start: key, end: `${key}\0` as Key };
}
