import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createMessageEncoder, loadProto } from "../../src/grpc/proto-files.ts";
import { keyFromText } from "../../src/protocol/key.ts";
import { PIPELINE_PROTO } from "../../src/pipeline/messages.ts";
import { decodePage, PageWriter } from "../../src/pipeline/page.ts";
import { shortArrayOf, optionalOf } from "./arbitraries.ts";

const encodeBySchema = createMessageEncoder(loadProto(PIPELINE_PROTO).lookupType("raftmeta.v1.Page"));

/** Includes the values on both sides of each varint length boundary. */
const numberArbitrary = fc.oneof(
  fc.maxSafeNat(),
  fc.tuple(fc.nat(7), fc.nat(1)).map(([power, offset]) => 128 ** power - offset),
);
const lengthArbitrary = fc.oneof(fc.nat(140), fc.integer({ min: 16_370, max: 16_390 }));
const entryArbitrary = fc.oneof(
  fc.record({
    key: optionalOf(fc.string({ unit: "grapheme", maxLength: 60, size: "max" })),
    record: optionalOf(
      fc.record({
        seq: numberArbitrary,
        value: lengthArbitrary.map((length) => Buffer.alloc(length, "abc")),
      }),
    ),
  }),
  fc.record({ error: fc.record({ code: fc.constant("CODE"), message: fc.string({ minLength: 1 }) }) }),
);

test("a page encodes exactly as service.proto specifies", async () => {
  const property = fc.property(
    shortArrayOf(entryArbitrary, 6),
    optionalOf(numberArbitrary),
    (entries, through) => {
      const page = new PageWriter();
      for (const { key, record, error } of entries) {
        if (error) page.addError(error);
        else page.add(key && keyFromText(key), record);
      }
      const withoutDefaults = entries.map(({ key, record, error }) => ({
        key: key || undefined,
        seq: record?.seq || undefined,
        value: record?.value.length ? record.value : undefined,
        error,
      }));
      expect(page.finish(through).toString("hex")).toBe(
        encodeBySchema({ entries: withoutDefaults, through }).toString("hex"),
      );
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});

test("entries without a key or a value count towards the page size", () => {
  const page = new PageWriter();
  for (let count = 0; count < 6000; count++) page.add(undefined, undefined);
  expect(page.isFull).toBe(true);
});

test.each([
  ["alone", 0],
  ["next to a huge value", 1 << 20],
])("a small value decoded %s retains little memory", (_, otherBytes) => {
  const writer = new PageWriter();
  writer.add("a", { seq: 1, value: Buffer.from("small") });
  writer.add("b", { seq: 2, value: Buffer.alloc(otherBytes) });
  const [value] = decodePage(writer.finish(), (_key, _seq, value) => value).items;
  expect(value.toString()).toBe("small");
  expect(value.buffer.byteLength).toBeLessThan(100);
});
