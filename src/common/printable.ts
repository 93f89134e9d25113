import { isUtf8 } from "node:buffer";

/** Characters that could move the cursor, forge a line or reorder text on a terminal. */
const CONTROL_CHARACTERS = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
const SHORT_ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** Apply to all text from the cluster or from a file before printing it. Uses JSON escapes, so JSON stays valid. */
export function escapeControlCharacters(text: string): string {
  return text.replace(
    CONTROL_CHARACTERS,
    (character) => SHORT_ESCAPES[character] ?? `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Returns the JSON field for a record's value: text if the value is valid UTF-8, and base64 otherwise. */
export function toValueJsonField(value: Buffer): { value: string } | { value_base64: string } {
  return isUtf8(value) ? { value: value.toString() } : { value_base64: value.toString("base64") };
}
