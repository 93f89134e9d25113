import { MetaError } from "../common/errors.ts";
import { findStringEnd } from "./exact-json.ts";

export interface JsonLimits {
  /**
   * The maximum count of numbers with up to three digits. Databend encodes values as arrays of these, which are cheap.
   */
  readonly bytes: number;
  /** The maximum count of other tokens: strings, member names, objects, arrays and longer numbers. */
  readonly items: number;
}

/** Parsing is synchronous and must finish within an election timeout. The extra 100 is for the rest of the request. */
export const REQUEST_JSON_LIMITS: JsonLimits = { bytes: 8 * 1024 * 1024 + 100, items: 100_000 + 100 };
/** Sufficient for the most deeply nested transaction. Bounded because code that reads the parsed value may recurse. */
export const MAX_JSON_DEPTH = 512;

const BYTE_DIGITS = 3;

const [OTHER, DIGIT, WORD, QUOTE, OPENING, CLOSING] = [0, 1, 2, 3, 4, 5];
const PATTERNS = [/[\s,:]/, /\d/, /[^"[\]{}]/, /"/, /[[{]/, /[\]}]/];
const CLASS_BY_CODE = Uint8Array.from({ length: 128 }, (_, code) =>
  PATTERNS.findIndex((pattern) => pattern.test(String.fromCharCode(code))),
);

/** Throws LIMIT_EXCEEDED, without parsing, if `text` would expand into too many objects. */
export function checkJsonSize(text: string, limits: JsonLimits): void {
  if (text.length <= 2 * MAX_JSON_DEPTH) return;
  let items = 0;
  let bytes = 0;
  let depth = 0;
  // Exceeds `BYTE_DIGITS` once the current number or word has been counted as an item.
  let digits = 0;
  for (let index = 0; index < text.length; index++) {
    const kind = CLASS_BY_CODE[text.charCodeAt(index)] ?? OTHER;
    if (kind === DIGIT) {
      if (digits++ === BYTE_DIGITS) items++;
    } else if (kind === WORD) {
      if (digits <= BYTE_DIGITS) items++;
      digits = BYTE_DIGITS + 1;
    } else {
      if (digits > 0 && digits <= BYTE_DIGITS) bytes++;
      digits = 0;
      if (kind === QUOTE || kind === OPENING) items++;
      if (kind === QUOTE) index = findStringEnd(text, index) - 1;
      else if (kind === OPENING) depth++;
      else if (kind === CLOSING) depth--;
      if (depth > MAX_JSON_DEPTH)
        throw createLimitError(MAX_JSON_DEPTH, "levels of nesting. Reduce the nesting");
      if (bytes > limits.bytes)
        throw createLimitError(limits.bytes, "bytes in its values. Write them in a Transaction");
      if (items > limits.items)
        throw createLimitError(limits.items, "strings, objects, arrays and long numbers. Split the request");
    }
  }
}

function createLimitError(limit: number, unitAndRemedy: string): MetaError {
  return new MetaError("LIMIT_EXCEEDED", `the JSON has over ${limit} ${unitAndRemedy}.`);
}
