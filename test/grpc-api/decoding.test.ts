import { expect, test } from "vitest";
import { createDecoder } from "../../src/grpc-api/meta-service/wire.ts";
import { decodeClientMessage } from "../../src/grpc-api/pipeline/bounded-decoding.ts";

const fromHex = (hex) => Buffer.from(hex, "hex");
const decodeTransaction = (hex) => createDecoder("TxnRequest")(fromHex(hex));

test.each([
  [
    "a prefix sent as a number, which would delete every key",
    "120422020805",
    "prefix has wire type 0, not 2",
  ],
  [
    "a seq sent as bytes, which would lose the condition",
    "12081a060a01611a0105",
    "match_seq has wire type 2",
  ],
])("a Databend request is rejected for %s", (_, hex, problem) => {
  expect(() => decodeTransaction(hex)).toThrow(problem);
});

test("an older client's `prev_value` is ignored, in a request with a condition that is not the default", () => {
  const { condition, if_then } = decodeTransaction("0a050a01612002" + "120712050a01611801");
  expect([condition, if_then]).toMatchObject([[{ key: "a", expected: 2 }], [{ put: { key: "a" } }]]);
});

test("a field that a later Databend adds is ignored, at any depth", () => {
  const { if_then } = decodeTransaction("1209" + "1a07" + "0a0161" + "1805" + "7801" + "7a0178");
  expect(if_then).toMatchObject([{ delete: { key: "a", match_seq: 5n } }]);
});

test.each([
  ["a key sent as a number", "0a06080122020805", "keys has wire type 0, not 2"],
  ["a key that is not UTF-8", "0a07080122030a01ff", "utf-8"],
])("a pipeline message is rejected for %s", (_, hex, problem) => {
  expect(decodeClientMessage(fromHex(hex))).toMatchObject({
    code: "INVALID_ARGUMENT",
    message: expect.stringContaining(problem),
  });
});
