import { expect, test } from "vitest";
import { kvApiRequestSchema, seqVSchema, upsertSchema } from "../../src/databend/json-schemas.ts";
import { parseJson, validateDatabendJson, recordToJson } from "../../src/databend/json.ts";
import {
  loggedKvTransactionSchema,
  loggedTransactionSchema,
} from "../../src/offline/databend/logged-commands.ts";
import { commandFromUpsert } from "../../src/databend/to-command.ts";

const MAX_UINT64 = 2n ** 64n - 1n;
const parseText = (schema, text: string) => validateDatabendJson(schema, parseJson(text));

test.each([
  `{"seq":7,"meta":{"expire_at":${MAX_UINT64},"proposed_at_ms":1800000000000},"data":[0,9,10,99,100,205,255]}`,
  '{"seq":7,"meta":{"expire_at":9007199254740993},"data":[]}',
  '{"seq":7,"meta":null,"data":[104]}',
])("a record round-trips through JSON exactly: %s", (text) => {
  expect(recordToJson(parseText(seqVSchema, text))).toBe(text);
});

test.each([
  ['"key":"k","seq":"Any","value":{"Update":[256]}', /UpsertKV\.value/],
  ['"key":"k","seq":"Any","value":{"Update":[1.5]}', /UpsertKV\.value/],
  ['"key":"k","seq":{"Exact":18446744073709551616},"value":"Delete"', /UpsertKV\.seq/],
  ['"key":"k","seq":{"GE":-1},"value":"Delete"', /UpsertKV\.seq/],
  ['"key":"\\ud800","seq":"Any","value":"Delete"', /UpsertKV\.key.*surrogate/],
])("an invalid upsert is rejected with the path of the invalid field: %s", (members, message) => {
  expect(() => parseText(kvApiRequestSchema, `{"UpsertKV":{${members}}}`)).toThrow(message);
});

test("an AsIs upsert stores the current data again with the new lifetime, and is a no-op for an absent key", () => {
  const upsert = parseText(
    upsertSchema,
    '{"key":"k","seq":"Any","value":"AsIs","value_meta":{"expire_at":9},"new":1}',
  );
  const value = Buffer.from("kept");
  expect(commandFromUpsert(upsert, { seq: 4, value }).branches[0].operations).toEqual([
    { kind: "put", key: "k", value, expireAt: 9n },
  ]);
  expect(commandFromUpsert(upsert).branches[0].operations).toEqual([{ kind: "get", key: "k" }]);
});

test("a logged transaction is replayed as databend-meta ran it, including malformed and obsolete forms", () => {
  const command = parseText(
    loggedTransactionSchema,
    `{"condition":[{"key":"c","expected":9,"target":{"Seq":${MAX_UINT64}}}],
      "if_then":[{"request":null},{"request":{"FetchAddU64":{"key":"n","delta":-9223372036854775808}}}],
      "else_then":[{"request":{"Delete":{"key":"d","prev_value":true,"match_seq":null}}}]}`,
  );
  expect(command.branches).toEqual([
    {
      predicate: { kind: "all", children: [{ kind: "seq", key: "c", comparison: "eq", given: MAX_UINT64 }] },
      operations: [
        { kind: "get", key: "" },
        { kind: "increment", key: "n", delta: -(2n ** 63n), floor: 0n },
      ],
    },
    { operations: [{ kind: "delete", key: "d" }] },
  ]);
});

test("a logged operation of an unknown kind throws instead of being skipped", () => {
  const text = '{"condition":[],"if_then":[{"request":{"Merge":{"key":"k"}}}],"else_then":[]}';
  expect(() => parseText(loggedTransactionSchema, text)).toThrow(/does not know/);
});

test("a logged KvTransaction keeps its predicates and operations", () => {
  const command = parseText(
    loggedKvTransactionSchema,
    `{"branches":[{"predicate":{"Or":[{"And":[]},{"Leaf":{"key":"p/","target":{"KeysWithPrefix":2},"op":"Le"}}]},
      "operations":[
        {"Put":{"target":{"key":"a","match_seq":3},"payload":{"value":[1],"expire_at_ms":null,"ttl_ms":5}}},
        {"FetchIncreaseU64":{"target":{"key":"n"},"delta":2,"floor":7}},
        {"PutSequential":{"prefix":"q/","sequence_key":"n","payload":{"value":[],"expire_at_ms":8}}},
        {"DeleteByPrefix":{"prefix":"old/"}}]}]}`,
  );
  const leaf = { kind: "keysWithPrefix", key: "p/", comparison: "le", given: 2n };
  expect(command.branches).toEqual([
    {
      predicate: { kind: "any", children: [{ kind: "all", children: [] }, leaf] },
      operations: [
        { kind: "put", key: "a", ifSeq: 3n, value: Buffer.of(1), ttlMs: 5n },
        { kind: "increment", key: "n", delta: 2n, floor: 7n },
        { kind: "putSequential", key: "q/", counterKey: "n", value: Buffer.of(), expireAt: 8n },
        { kind: "deletePrefix", key: "old/" },
      ],
    },
  ]);
});
