import * as fc from "fast-check";
import { expect, test } from "vitest";
import { detectFormat, HEX, TEXT } from "../../src/admin-api/console/value-formats.ts";

const encodeUtf8 = (text: string) => new TextEncoder().encode(text);

test("saving an unedited draft stores the same bytes, although a textarea normalizes line endings", async () => {
  const text = fc
    .string({ unit: fc.constantFrom("a", "\r", "\n", "\r\n", "\ufeff", "é", "\t") })
    .map(encodeUtf8);
  const property = fc.property(
    fc.oneof(text, fc.uint8Array()),
    fc.constantFrom(TEXT, HEX),
    (value, format) => {
      const draft = format.toDraft(value);
      if (format === HEX) expect(draft).toBeDefined();
      if (draft !== undefined) expect(format.parse(draft.replace(/\r\n?/g, "\n"), value)).toEqual(value);
    },
  );
  await fc.assert(property, { seed: 5, numRuns: 1000 });
});

test("JSON is indented without rounding a number or modifying a string", () => {
  const value = encodeUtf8('{"id":18446744073709551615,"text":"a, {b}: \\" ","list":[ ],"more":[1.0]}');
  expect(detectFormat(value).toDisplayText(value)).toBe(
    '{\n  "id": 18446744073709551615,\n  "text": "a, {b}: \\" ",\n  "list": [ ],\n  "more": [\n    1.0\n  ]\n}',
  );
});

test("the format of a value is detected from its content", () => {
  const values = [
    encodeUtf8("plain"),
    encodeUtf8("{broken"),
    encodeUtf8("[1]"),
    encodeUtf8("\x08\x01"),
    Uint8Array.of(0xff),
  ];
  expect(values.map((value) => detectFormat(value).name)).toEqual(["Text", "Text", "JSON", "Hex", "Hex"]);
});

test("an odd number of hex digits is rejected", () => {
  expect(() => HEX.parse("ab c", new Uint8Array())).toThrow("two hex digits");
});
