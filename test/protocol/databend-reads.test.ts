import * as fc from "fast-check";
import { expect, test } from "vitest";
import { toSeqV } from "../../src/grpc-api/meta-service/replies.ts";
import { createEncoder } from "../../src/grpc-api/meta-service/wire.ts";
import { parseReadRequest } from "../../src/databend/read-request.ts";
import { StreamItem } from "../../src/databend/stream-item.ts";
import { keyFromText } from "../../src/protocol/key.ts";

const text = fc.string({
  unit: fc.oneof(
    fc.constantFrom('"', "\\", "}", "\n", "\0", "\x7f", "/"),
    fc.string({ unit: "binary", minLength: 1, maxLength: 1 }),
  ),
});

test("parseReadRequest returns the key for any characters and any JSON whitespace", async () => {
  const property = fc.property(text, fc.constantFrom(0, 1), (key, indent) => {
    const parseRequest = (request) =>
      parseReadRequest(keyFromText(JSON.stringify(request, undefined, indent)));
    expect(parseRequest({ GetKV: { key } })).toEqual({ kind: "get", key: keyFromText(key) });
    expect(parseRequest({ ListKV: { prefix: key } })).toEqual({ kind: "list", prefix: keyFromText(key) });
    expect(parseRequest({ MGetKV: { keys: [key] } })).toEqual({ kind: "getMany", keys: [keyFromText(key)] });
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});

test.each([
  '{"GetKV":{"key":"a\nb"}}',
  '{"GetKV":{"key":"a"}}x',
  '{"GetKV":{"key":"a\\"}}',
  '{"GetKV":{"prefix":"a"}}',
])("%j is rejected", (json) => {
  expect(() => parseReadRequest(keyFromText(json))).toThrow(
    expect.objectContaining({ code: "INVALID_ARGUMENT" }),
  );
});

test("a get of a 30 MiB key is parsed, so that the keyBytes limit can reject it", () => {
  const key = "k".repeat(30 << 20);
  expect(parseReadRequest(keyFromText(JSON.stringify({ GetKV: { key } }))).key.length).toBe(key.length);
});

test("a StreamItem encodes exactly as meta.proto specifies", async () => {
  const encode = createEncoder("StreamItem");
  const makeOptional = (arbitrary) => fc.option(arbitrary, { nil: undefined });
  const record = fc.record({
    seq: fc.maxSafeNat(),
    value: fc.uint8Array({ maxLength: 300, size: "max" }).map((bytes) => Buffer.from(bytes)),
    expireAt: makeOptional(fc.bigInt(0n, 2n ** 64n - 1n)),
    proposedAtMs: makeOptional(fc.maxSafeNat()),
  });
  const property = fc.property(text, makeOptional(record), (key, stored) => {
    const item = new StreamItem(keyFromText(key), stored);
    const target = Buffer.alloc(3 + item.length);
    item.copy(target, 3);
    expect(target.subarray(3)).toEqual(encode({ key, value: toSeqV(stored) }));
  });
  await fc.assert(property, { seed: 1, numRuns: 2000 });
});
