import * as fc from "fast-check";
import { expect, test } from "vitest";
import { formatAddress, parseAddress } from "../../src/common/address.ts";
import { kvApiRequestSchema, kvReadRequestSchema } from "../../src/databend/json-schemas.ts";
import { MAX_JSON_DEPTH, REQUEST_JSON_LIMITS } from "../../src/databend/json-size.ts";
import { parseJson, validateDatabendJson } from "../../src/databend/json.ts";
import {
  loggedKvTransactionSchema,
  loggedTransactionSchema,
} from "../../src/offline/databend/logged-commands.ts";
import { commandFromUpsert } from "../../src/databend/to-command.ts";
import { decodeWriteRequest, decodeWriteBatch } from "../../src/protocol/codec/decode-commands.ts";
import {
  encodeCommand,
  encodeWriteRequest,
  assembleWriteBatch,
} from "../../src/protocol/codec/encode-commands.ts";
import { decodeResults, encodeResults } from "../../src/protocol/codec/result-codec.ts";
import { validateCommand } from "../../src/protocol/validate.ts";
import { checkParser, mutatedBytes, mutatedJsonText } from "../support/mutations.ts";
import { resultsArbitrary, writeRequestArbitrary } from "./arbitraries.ts";
import { LOGGED_KV_TRANSACTION, LOGGED_TRANSACTION, READS, UPSERTS } from "./databend-samples.ts";

test("a corrupted write request is decoded or rejected with a coded error", () =>
  checkParser(mutatedBytes(writeRequestArbitrary.map(encodeWriteRequest)), 1000, decodeWriteRequest));

test("corrupted results are decoded or rejected with a coded error", () =>
  checkParser(mutatedBytes(resultsArbitrary.map(encodeResults)), 1000, decodeResults));

test("a corrupted read request is parsed or rejected with a coded error", () =>
  checkParser(mutatedJsonText(fc.constantFrom(...READS)), 500, (text) =>
    validateDatabendJson(kvReadRequestSchema, parseJson(text)),
  ));

test.each([
  ["upsert", kvApiRequestSchema.transform(({ UpsertKV }) => commandFromUpsert(UpsertKV)), UPSERTS],
  ["Transaction", loggedTransactionSchema, [LOGGED_TRANSACTION]],
  ["KvTransaction", loggedKvTransactionSchema, [LOGGED_KV_TRANSACTION]],
])(
  "a corrupted JSON %s is rejected with a coded error, or yields a command that can be logged",
  (_, schema, samples) =>
    checkParser(mutatedJsonText(fc.constantFrom(...samples)), 500, (text) => {
      const command = validateDatabendJson(schema, parseJson(text));
      validateCommand(command);
      const batch = assembleWriteBatch(undefined, [encodeCommand(command)]);
      expect(() => decodeWriteBatch(batch)).not.toThrow();
    }),
);

test("a corrupted address is rejected with a coded error, or round-trips through formatAddress", () => {
  const validAddress = fc.constantFrom(
    "localhost:28103",
    "10.0.0.1:1",
    "[::1]:65535",
    "[fe80::1%eth0]:80",
    " a.b-c:0\n",
  );
  return checkParser(mutatedBytes(validAddress.map((text) => Buffer.from(text))), 2000, (bytes) => {
    const address = parseAddress(bytes.toString());
    expect(parseAddress(formatAddress(address))).toEqual(address);
  });
});

const { items, bytes } = REQUEST_JSON_LIMITS;
const createListBuilder = (item: string) => (count: number) => `[${Array(count).fill(item).join()}]`;

test.each([
  ["objects", items - 1, createListBuilder("{}")],
  ["strings", items - 1, createListBuilder('"[\\"1234"')],
  ["long numbers", items - 1, createListBuilder("12345")],
  ["fractions", items - 1, createListBuilder("0.5")],
  ["words", items - 1, createListBuilder("null")],
  ["bytes", bytes, (count) => `[${"7,".repeat(count - 1)}255]`],
  ["levels", MAX_JSON_DEPTH, (count) => "[".repeat(count) + "]".repeat(count)],
])("JSON with too many %s is rejected before it is parsed", (_, limit, buildJson) => {
  expect(Array.isArray(parseJson(buildJson(limit)))).toBe(true);
  expect(() => parseJson(`${buildJson(limit + 1)} and no JSON`)).toThrow(
    expect.objectContaining({ code: "LIMIT_EXCEEDED" }),
  );
});
