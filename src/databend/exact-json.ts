import { randomUUID } from "node:crypto";

/** A double represents every integer of up to 15 digits exactly. */
const EXACT_DIGITS = 15;
const LONG_NUMBER = /(?:^|[:,[])\s*-?\d{16}/;
// No 64-bit integer has more than 20 digits. The bound prevents quadratic parsing time for a huge number.
const INTEGER = /^-?[1-9]\d{0,19}$/;

const getCharCode = (character: string): number => character.charCodeAt(0);
const QUOTE = getCharCode('"');
const BACKSLASH = getCharCode("\\");
const IS_NUMBER_CHARACTER = Uint8Array.from({ length: 128 }, (_, code) =>
  Number(/[-+.\deE]/.test(String.fromCharCode(code))),
);

/**
 * Like `JSON.parse`, but returns a bigint for each integer outside the safe range. Such integers are rewritten to
 * `[marker, digits]` before parsing. A parser written in JavaScript, or a reviver, is so much slower that one large
 * request would cause an election.
 */
export function parseJsonWithBigints(text: string): unknown {
  if (!LONG_NUMBER.test(text)) return JSON.parse(text);
  const marker = randomUUID();
  let json: unknown;
  try {
    json = JSON.parse(markLongIntegers(text, marker));
  } catch {
    // Parsing the original text also fails, and its error refers to positions in the text that the client sent.
    return JSON.parse(text);
  }
  return restoreLongIntegers(json, marker);
}

function markLongIntegers(text: string, marker: string): string {
  let marked = "";
  let copiedUpTo = 0;
  for (let index = 0; index < text.length;) {
    const start = index;
    while (index < text.length && IS_NUMBER_CHARACTER[text.charCodeAt(index)] === 1) index++;
    if (index === start) index = text.charCodeAt(index) === QUOTE ? findStringEnd(text, index) : index + 1;
    else if (index - start > EXACT_DIGITS) {
      const number = text.slice(start, index);
      if (!INTEGER.test(number) || Number.isSafeInteger(Number(number))) continue;
      marked += `${text.slice(copiedUpTo, start)}["${marker}","${number}"]`;
      copiedUpTo = index;
    }
  }
  return marked + text.slice(copiedUpTo);
}

export function findStringEnd(text: string, start: number): number {
  let index = start + 1;
  while (index < text.length && text.charCodeAt(index) !== QUOTE)
    index += text.charCodeAt(index) === BACKSLASH ? 2 : 1;
  return index + 1;
}

function restoreLongIntegers(json: unknown, marker: string): unknown {
  if (typeof json !== "object" || json === null) return json;
  if (Array.isArray(json)) {
    if (json[0] === marker) return BigInt(json[1] as string);
    for (let index = 0; index < json.length; index++) {
      if (typeof json[index] === "object") json[index] = restoreLongIntegers(json[index], marker);
    }
    return json;
  }
  const members = json as Record<string, unknown>;
  for (const name of Object.keys(members)) members[name] = restoreLongIntegers(members[name], marker);
  return json;
}
