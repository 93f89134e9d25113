import { expect, test } from "vitest";
import { createSingleOperationCommand } from "../../src/protocol/commands.ts";
import { decodeWriteBatch } from "../../src/protocol/codec/decode-commands.ts";
import { encodeWriteBatch } from "../../src/protocol/codec/encode-commands.ts";
import { LIMITS, MAX_UINT64 } from "../../src/protocol/limits.ts";
import { addsData, validateCommand } from "../../src/protocol/validate.ts";
import { get, increment, put, remove, deletePrefix, transaction } from "../kv/harness.ts";

const value = Buffer.alloc(0);
const createPutOfSize = (bytes) => ({ kind: "put", key: "k", value: Buffer.alloc(bytes) });
const createNestedPredicate = (depth) => ({
  kind: "all",
  children: depth > 1 ? [createNestedPredicate(depth - 1)] : [],
});
const putSequential = (key) =>
  createSingleOperationCommand({ kind: "putSequential", key, counterKey: "n", value });
const acquire = (permits) => ({ kind: "acquire", key: "k", lease: 1, permits, value, wait: true });

test.each([
  ["key", LIMITS.keyBytes, (bytes) => createSingleOperationCommand(get("k".repeat(bytes)))],
  ["sequential key", LIMITS.keyBytes - 27, (bytes) => putSequential("k".repeat(bytes))],
  ["value", LIMITS.valueBytes, (bytes) => createSingleOperationCommand(createPutOfSize(bytes))],
  [
    "transaction",
    LIMITS.transactionBytes,
    (bytes) => transaction([createPutOfSize(20e6), createPutOfSize(bytes - 20e6 - 2)]),
  ],
  ["operation count", LIMITS.operations, (count) => transaction(Array(count).fill(get("k")))],
  [
    "condition count",
    LIMITS.conditions,
    (count) => transaction([], { kind: "any", children: Array(count - 1).fill(createNestedPredicate(1)) }),
  ],
  ["predicate depth", LIMITS.predicateDepth, (depth) => transaction([], createNestedPredicate(depth))],
  ["lease", LIMITS.maxLeaseTtlMs, (ttlMs) => ({ kind: "grantLease", ttlMs })],
  ["semaphore", LIMITS.permits, acquire],
])("the largest %s is accepted and fits in a batch, and limit + 1 is rejected", (_, limit, createCommand) => {
  validateCommand(decodeWriteBatch(encodeWriteBatch({ commands: [createCommand(limit)] })).commands[0]);
  expect(() => validateCommand(createCommand(limit + 1))).toThrow(
    expect.objectContaining({ code: "LIMIT_EXCEEDED" }),
  );
});

test.each([
  ["a key that is not UTF-8", createSingleOperationCommand({ kind: "get", key: "a\xff" })],
  [
    "an encoded surrogate",
    transaction([], { kind: "seq", key: "\xed\xa0\x80", comparison: "eq", given: 0n }),
  ],
  ["a negative time to live", createSingleOperationCommand(put("k", "v", { ttlMs: -1n }))],
  ["a seq above 64 bits", createSingleOperationCommand(remove("k", { ifSeq: MAX_UINT64 + 1n }))],
  ["an increment above 63 bits", createSingleOperationCommand(increment("k", 2n ** 63n))],
  ["a lease id above 53 bits", { kind: "renewLease", lease: 2 ** 53 }],
  ["a fractional lease", { kind: "grantLease", ttlMs: 1.5 }],
  ["a lock without permits", acquire(0)],
])("%s is invalid", (_, command) => {
  expect(() => validateCommand(command)).toThrow(expect.objectContaining({ code: "INVALID_ARGUMENT" }));
});

test.each(["noteDigest", "newEpoch", "setClusterVersion", "refuse"])("a client may not send %s", (kind) => {
  expect(() => validateCommand({ kind })).toThrow(expect.objectContaining({ code: "PERMISSION_DENIED" }));
});

test("deletes, and opening the session that they need, do not count as adding data", () => {
  const nonAddingCommands = [transaction([get("k"), remove("k"), deletePrefix("")]), { kind: "openSession" }];
  expect(nonAddingCommands.some(addsData)).toBe(false);
  expect(
    [
      transaction([remove("k"), put("k")]),
      createSingleOperationCommand(increment("k")),
      putSequential("q"),
    ].every(addsData),
  ).toBe(true);
});
