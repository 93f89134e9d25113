export type Bytes = Uint8Array<ArrayBuffer>;

export interface ValueFormat {
  readonly name: string;
  /** The maximum number of bytes that this format displays or edits. */
  readonly maxBytes: number;
  /** Returns undefined if `value` is not valid in this format. */
  toDisplayText(value: Bytes): string | undefined;
  /** Returns editable text, or undefined if `value` would not survive a round trip through a textarea. */
  toDraft(value: Bytes): string | undefined;
  /** Throws if `draft` is not valid in this format. */
  parse(draft: string, original: Bytes): Bytes;
}

const MAX_TEXT_BYTES = 1024 * 1024;
const MAX_INDENTED_DEPTH = 40;

function decodeText(value: Bytes): string | undefined {
  try {
    // A long value is truncated, possibly within a character. Stream mode tolerates the incomplete character.
    const stream = value.length === MAX_TEXT_BYTES;
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(value, { stream });
    return /[^\P{Cc}\t\r\n]/u.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

export const TEXT: ValueFormat = {
  name: "Text",
  maxBytes: MAX_TEXT_BYTES,
  toDisplayText: decodeText,
  // A textarea normalizes every line ending to LF. `parse` can restore the originals only if all were CRLF.
  toDraft(value) {
    const text = decodeText(value);
    return text?.includes("\r") && /[\r\n]/.test(text.replaceAll("\r\n", "")) ? undefined : text;
  },
  parse: (draft, original) =>
    new TextEncoder().encode(original.includes(13) ? draft.replaceAll("\n", "\r\n") : draft),
};

/** Changes only whitespace. Parsing and serializing would round 64-bit integers and drop duplicate keys. */
function indentJson(value: Bytes): string | undefined {
  const text = decodeText(value) ?? "";
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  let depth = 0;
  const formatLineBreak = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENTED_DEPTH))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (token === "{" || token === "[" || token === ",") return token + formatLineBreak();
    if (token === "}" || token === "]") return formatLineBreak() + token;
    return token === ":" ? ": " : token.trim();
  });
}

const JSON_TEXT: ValueFormat = {
  name: "JSON",
  maxBytes: MAX_TEXT_BYTES,
  toDisplayText: indentJson,
  toDraft: indentJson,
  parse(draft) {
    JSON.parse(draft);
    return new TextEncoder().encode(draft);
  },
};

function splitHexRows(value: Bytes): Bytes[] {
  return Array.from({ length: Math.ceil(value.length / 16) }, (_, row) =>
    value.subarray(row * 16, row * 16 + 16),
  );
}

function formatHexBytes(row: Bytes): string {
  return Array.from(row, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

export const HEX: ValueFormat = {
  name: "Hex",
  maxBytes: 64 * 1024,
  toDisplayText: (value) =>
    splitHexRows(value)
      .map((row, rowIndex) => {
        const asciiText = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
        return `${(rowIndex * 16).toString(16).padStart(4, "0")}  ${formatHexBytes(row).padEnd(47)}  ${asciiText}`;
      })
      .join("\n"),
  toDraft: (value) => splitHexRows(value).map(formatHexBytes).join("\n"),
  parse(draft) {
    const digits = draft.replace(/\s/g, "");
    if (digits.length % 2 === 1 || /[^\da-f]/i.test(digits))
      throw new Error("write each byte as two hex digits.");
    return Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
  },
};

export const FORMATS = [TEXT, JSON_TEXT, HEX];

export function detectFormat(value: Bytes): ValueFormat {
  const text = decodeText(value.subarray(0, MAX_TEXT_BYTES));
  if (text === undefined) return HEX;
  return /^\s*[{[]/.test(text) && value.length <= MAX_TEXT_BYTES && indentJson(value) ? JSON_TEXT : TEXT;
}
