// Valid JSON of every shape that Databend sends or logs.

export const UPSERTS = [
  { key: "a", seq: "Any", value: { Update: [1, 2] }, value_meta: { expire_at: null, ttl: { millis: 5 } } },
  { key: "b", seq: { GE: 1 }, value: "AsIs", value_meta: { expire_at: 2_000_000_000 } },
  { key: "é", seq: { Exact: 3 }, value: "Delete", value_meta: null },
].map((UpsertKV) => ({ UpsertKV }));

export const READS = [{ GetKV: { key: "a" } }, { MGetKV: { keys: ["a", "b"] } }, { ListKV: { prefix: "a" } }];

const condition = { key: "a", expected: 2, target: { Seq: 0 } };
const wrapRequests = (...operations) => operations.map((request) => ({ request }));

export const LOGGED_TRANSACTION = {
  condition: [condition, { key: "a", expected: 1, target: { Value: [1] } }],
  if_then: wrapRequests(
    { Put: { key: "a", value: [7], expire_at: 2_000_000_000, ttl_ms: 9, match_seq: null } },
    { FetchIncreaseU64: { key: "n", delta: -1, max_value: 4 } },
    { PutSequential: { prefix: "q/", sequence_key: "n", value: [], expires_at_ms: null } },
  ),
  else_then: wrapRequests({ Delete: { key: "b", match_seq: 1 } }, { DeleteByPrefix: { prefix: "q/" } }),
  operations: [
    {
      predicate: { operator: 0, sub_expressions: [], conditions: [{ ...condition, expected: 3 }] },
      operations: wrapRequests({ Get: { key: "a" } }),
    },
  ],
};

export const LOGGED_KV_TRANSACTION = {
  branches: [
    {
      predicate: { Or: [{ And: [] }, { Leaf: { key: "p/", target: { KeysWithPrefix: 2 }, op: "Le" } }] },
      operations: [
        { Put: { target: { key: "a", match_seq: null }, payload: { value: [1], ttl_ms: 5 } } },
        { FetchIncreaseU64: { target: { key: "n" }, delta: 2, floor: 7 } },
        { PutSequential: { prefix: "q/", sequence_key: "n", payload: { value: [], expire_at_ms: 8 } } },
        { Delete: { target: { key: "b" } } },
      ],
    },
  ],
};
