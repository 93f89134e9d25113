import * as fc from "fast-check";
import { ERROR_CODES } from "../../src/common/errors.ts";
import { MAX_CLUSTER_VERSION } from "../../src/protocol/cluster-version.ts";
import { keyFromText } from "../../src/protocol/key.ts";
import { COMPARISONS } from "../../src/protocol/codec/tags.ts";

export const kind = (name: string, fields = {}) =>
  fc.record({ kind: fc.constant(name), ...fields }, { noNullPrototype: true });
export const optionalOf = <T>(arbitrary: fc.Arbitrary<T>, freq = 2) =>
  fc.option(arbitrary, { nil: undefined, freq });
export const shortArrayOf = <T>(arbitrary: fc.Arbitrary<T>, maxLength = 3) =>
  fc.array(arbitrary, { maxLength });

const text = fc.string({ unit: "binary", maxLength: 6 });
const key = text.map(keyFromText);
const value = fc.uint8Array({ maxLength: 200 }).map((bytes) => Buffer.from(bytes));
const id = fc.oneof(fc.nat(3), fc.maxSafeNat());
const uint64 = fc.oneof(fc.bigInt(0n, 3n), fc.bigInt(0n, 2n ** 64n - 1n));
const comparison = fc.constantFrom(...COMPARISONS);
const lifetime = { ttlMs: optionalOf(uint64), expireAt: optionalOf(uint64), lease: optionalOf(id) };
const refusal = { code: fc.constantFrom(...ERROR_CODES, "CODE_OF_A_LATER_RELEASE"), message: text };

const { predicate } = fc.letrec((tie) => ({
  predicate: fc.oneof(
    { maxDepth: 3 },
    kind("seq", { key, comparison, given: uint64 }),
    kind("keysWithPrefix", { key, comparison, given: uint64 }),
    kind("value", { key, comparison, given: value }),
    kind("holdsLock", { key, token: id }),
    kind("all", { children: shortArrayOf(tie("predicate")) }),
    kind("any", { children: shortArrayOf(tie("predicate")) }),
  ),
}));

const operation = fc.oneof(
  kind("get", { key }),
  kind("put", { key, value, ifSeq: optionalOf(uint64), ...lifetime }),
  kind("delete", { key, ifSeq: optionalOf(uint64) }),
  kind("deletePrefix", { key }),
  kind("increment", {
    key,
    delta: fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n),
    floor: uint64,
    ifSeq: optionalOf(uint64),
  }),
  kind("putSequential", { key, counterKey: key, value, ...lifetime }),
);

const branches = shortArrayOf(
  fc.record({ predicate: optionalOf(predicate), operations: shortArrayOf(operation, 2) }),
  2,
);

const command = fc.oneof(
  { weight: 10, arbitrary: kind("transaction", { branches, withRecords: fc.boolean() }) },
  kind("openSession"),
  kind("closeSession", { session: id }),
  kind("grantLease", { ttlMs: id }),
  kind("renewLease", { lease: id }),
  kind("revokeLease", { lease: id }),
  kind("acquire", { key, lease: id, permits: id, value, wait: fc.boolean() }),
  kind("release", { key, ticket: id }),
  kind("setFeature", { feature: text, enabled: fc.boolean() }),
  kind("noteDigest"),
  kind("newEpoch"),
  kind("setClusterVersion", { version: fc.nat(MAX_CLUSTER_VERSION) }),
  kind("refuse", refusal),
);

export const writeRequestArbitrary = fc.record({
  author: fc.record({ user: text, address: text }),
  retry: optionalOf(fc.record({ session: id, number: id, firstPendingSequence: id })),
  commands: shortArrayOf(command),
});

const record = optionalOf(
  fc.record({
    seq: id,
    value,
    expireAt: optionalOf(uint64),
    proposedAtMs: optionalOf(id),
    lease: optionalOf(id),
  }),
);

const operationResult = fc.oneof(
  kind("get", { record }),
  kind("put", {
    applied: fc.boolean(),
    seq: id,
    key: optionalOf(key.filter((generatedKey) => generatedKey !== "")),
    previous: record,
    current: record,
  }),
  kind("delete", { applied: fc.boolean(), previous: record }),
  kind("deletePrefix", { count: id }),
  kind("increment", { beforeSeq: id, before: uint64, afterSeq: id, after: uint64 }),
);

export const resultsArbitrary = shortArrayOf(
  fc.oneof(
    {
      weight: 5,
      arbitrary: kind("transaction", {
        branch: optionalOf(fc.nat(1)),
        results: shortArrayOf(operationResult, 2),
      }),
    },
    kind("session", { session: id }),
    kind("lease", { lease: id, ttlMs: id }),
    kind("acquire", { ticket: optionalOf(id), token: optionalOf(id) }),
    kind("done"),
    kind("refused", refusal),
  ),
);
