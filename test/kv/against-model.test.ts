import * as fc from "fast-check";
import { expect, test } from "vitest";
import type { Applier } from "../../src/kv/interfaces.ts";
import { MAX_UINT64 } from "../../src/protocol/limits.ts";
import { COMPARISONS } from "../../src/protocol/codec/tags.ts";
import { shortArrayOf, kind, optionalOf } from "../protocol/arbitraries.ts";
import { MemoryRowStore } from "../support/memory-row-store.ts";
import { key as toKey, listAll, TestStateMachine, START_MS } from "./harness.ts";
import { ReferenceModel } from "./reference-model.ts";

const createChoiceArbitrary = (...values) => fc.noBias(fc.constantFrom(...values));
const createOptionalArbitrary = (arbitrary) =>
  fc.oneof({ weight: 3, arbitrary: fc.constant(undefined) }, arbitrary);
const withWeight = (weight, arbitrary) => ({ weight, arbitrary });

const key = createChoiceArbitrary("", "a", "a\0", "a/1", "a/2", "b", "é", "\uffff", "\u{1f600}").map(toKey);
const lockKey = createChoiceArbitrary("a", "a\0").map(toKey);
const value = createChoiceArbitrary("", "x", "5", `${MAX_UINT64}`).map((text) => Buffer.from(text));
const smallBigint = fc.bigInt(0n, 6n);
const comparison = createChoiceArbitrary(...COMPARISONS);
/** A placeholder for the nth lease, session, ticket or token that exists when the entry is applied. */
const createIdArbitrary = (table) => fc.nat(9).map((n) => ({ table, n }));
const lifetime = {
  ttlMs: createOptionalArbitrary(createChoiceArbitrary(0n, 3n, 20n, MAX_UINT64)),
  expireAt: createOptionalArbitrary(
    createChoiceArbitrary(BigInt(START_MS + 25), BigInt(START_MS / 1000), 5n),
  ),
  lease: createOptionalArbitrary(createIdArbitrary("lease")),
};

const { predicate } = fc.letrec((tie) => ({
  predicate: fc.oneof(
    { maxDepth: 2 },
    kind("seq", { key, comparison, given: smallBigint }),
    kind("keysWithPrefix", { key, comparison, given: smallBigint }),
    kind("value", { key, comparison, given: value }),
    kind("holdsLock", { key: lockKey, token: createIdArbitrary("token") }),
    kind("all", { children: shortArrayOf(tie("predicate")) }),
    kind("any", { children: shortArrayOf(tie("predicate")) }),
  ),
}));

const operation = fc.oneof(
  withWeight(6, kind("put", { key, value, ifSeq: createOptionalArbitrary(smallBigint), ...lifetime })),
  kind("get", { key }),
  kind("delete", { key, ifSeq: createOptionalArbitrary(smallBigint) }),
  kind("deletePrefix", { key }),
  kind("increment", {
    key,
    delta: fc.bigInt(-7n, 7n),
    floor: smallBigint,
    ifSeq: createOptionalArbitrary(smallBigint),
  }),
  kind("putSequential", { key, counterKey: key, value, ...lifetime }),
);

const branches = shortArrayOf(
  fc.record({ predicate: optionalOf(predicate), operations: shortArrayOf(operation, 4) }),
);
const command = fc.oneof(
  withWeight(12, kind("transaction", { branches, withRecords: fc.boolean() })),
  withWeight(2, kind("openSession")),
  kind("closeSession", { session: createIdArbitrary("session") }),
  withWeight(4, kind("grantLease", { ttlMs: createChoiceArbitrary(5, 20, 60) })),
  kind("renewLease", { lease: createIdArbitrary("lease") }),
  kind("revokeLease", { lease: createIdArbitrary("lease") }),
  withWeight(
    6,
    kind("acquire", {
      key: lockKey,
      lease: createIdArbitrary("lease"),
      permits: createChoiceArbitrary(1, 2, 2, 2),
      value,
      wait: createChoiceArbitrary(true, true, false),
    }),
  ),
  withWeight(2, kind("release", { key: lockKey, ticket: createIdArbitrary("ticket") })),
);

const writeRequest = fc.record({
  author: createChoiceArbitrary(...Array(7).fill("app"), "other").map((user) => ({ user, address: "" })),
  retry: createOptionalArbitrary(
    fc.record({
      session: createIdArbitrary("session"),
      number: createChoiceArbitrary(1, 1, 2, 2, 3, 4),
      firstPendingSequence: createChoiceArbitrary(1, 1, 2, 3),
    }),
  ),
  commands: shortArrayOf(command, 4),
});

const step = fc.record({
  timeMs: fc.nat(4),
  leaseClockMs: fc.nat(4),
  writeRequests: shortArrayOf(writeRequest),
  listPrefix: createChoiceArbitrary("", "a", "a/", "a/2", "b", "c"),
  action: createChoiceArbitrary(
    "nothing",
    "nothing",
    "start a flush",
    "store the flush",
    "end the flush",
    "reopen",
    "take a view",
  ),
});

function resolveIds(value, model) {
  if (Array.isArray(value)) return value.map((item) => resolveIds(item, model));
  if (typeof value !== "object" || Buffer.isBuffer(value)) return value;
  if (!value.table)
    return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, resolveIds(item, model)]));
  const ids = {
    lease: [...model.leases.keys()],
    session: [...model.sessions.keys()],
    ticket: model.lockRequests.map(({ ticket }) => ticket),
    token: model.lockRequests.map(({ token }) => token),
  }[value.table];
  // Occasionally return the next unallocated id, which the entry may or may not allocate.
  return (value.n < 9 && ids[value.n % ids.length]) || model.lastId + 1;
}

/** Starts a flush whose store write and completion are separate steps, so that entries can be applied between them. */
function startFlush({ state, store }) {
  const flushBarrier = Promise.withResolvers();
  let changes;
  const flushPromise = state.flush((flushChanges) => ((changes = flushChanges), flushBarrier.promise));
  const flush = {
    store: () => store.write(changes),
    end: () => (flush.store(), flushBarrier.resolve(), flushPromise),
  };
  return flush;
}

const removeMessages = (results) =>
  results.map((list) => list.map((result) => ({ ...result, message: undefined, reason: undefined })));
// An expired or revoked lease's keys are deleted at the end of the entry, so only the per-key event order matches the
// model.
const sortByKey = (changes) => changes.toSorted((a, b) => (a.key < b.key ? -1 : a.key > b.key ? 1 : 0));
const getRecords = (model) => model.keys().map((key) => ({ key, record: model.records.get(key) }));

function expectSameState(state: Applier, model) {
  const records = getRecords(model);
  for (const { key, previous } of model.changes)
    if (previous) expect(state.get(key)).toEqual(model.records.get(key));
  expect([...state.listLeases()]).toEqual([...model.leases.values()]);
  const lockRequests = [...state.listLocks()].flatMap((lock) =>
    lock.requests.map((request) => ({ key: lock.key, permits: lock.permits, ...request })),
  );
  expect(sortByKey(lockRequests)).toEqual(sortByKey(model.lockRequests));
  expect(state.getSummary()).toMatchObject({
    lastSeq: model.lastSeq,
    keyCount: records.length,
    expiringKeyCount: records.filter(({ record }) => record.expireAt !== undefined).length,
    leasedKeyCount: records.filter(({ record }) => record.lease !== undefined).length,
    dataBytes: records.reduce((sum, { key, record }) => sum + key.length + record.value.length, 0),
    lockCount: new Set(model.lockRequests.map(({ key }) => key)).size,
    sessionCount: model.sessions.size,
  });
}

async function checkView(view, records, prefix = "") {
  const expected = records.filter(({ key }) => key.startsWith(prefix));
  expect(await listAll(view, prefix)).toEqual(expected);
  expect(records.map(({ key }) => ({ key, record: view.get(key) }))).toEqual(records);
  await view.close();
}

async function checkHistory(steps, cacheBytes) {
  const model = new ReferenceModel();
  const machine = await TestStateMachine.open(new MemoryRowStore(2), cacheBytes);
  const neverFlushed = await TestStateMachine.open();
  const views = [];
  let flush;
  for (const { timeMs, leaseClockMs, action, listPrefix, ...rest } of steps) {
    const writeRequests = resolveIds(rest.writeRequests, model);
    for (const target of [machine, neverFlushed]) target.advanceClocks(timeMs, leaseClockMs);
    const expected = model.apply(machine.timestamps, writeRequests);
    const { results, changes } = await machine.applyEntry(writeRequests);
    await neverFlushed.applyEntry(writeRequests);
    expect(removeMessages(results)).toEqual(expected);
    expect(sortByKey(changes)).toEqual(sortByKey(model.changes));

    if (action === "start a flush") flush ??= startFlush(machine);
    if (action === "store the flush") flush?.store();
    if (action === "end the flush" || action === "reopen") flush = await flush?.end();
    if (action === "reopen") await machine.reopen();
    if (action === "take a view") views.push([machine.state.openView(), getRecords(model)]);
    expectSameState(machine.state, model);
    // Every list adds ranges to the cache, which later lists and the open views share.
    await checkView(machine.state.openView(), getRecords(model), listPrefix);
    if (views.length > 2) await checkView(...views.shift());
    expect([machine.state.computeDigest(), machine.state.getNextExpiry()]).toEqual([
      neverFlushed.state.computeDigest(),
      neverFlushed.state.getNextExpiry(),
    ]);
  }
  for (const [view, records] of views) await checkView(view, records);
  expect(machine.store.openViews).toBe(0);
}

test("any history matches the reference model and has the same digest, wherever it is flushed or reopened", async () => {
  const history = fc.array(step, { maxLength: 60, size: "max" });
  await fc.assert(fc.property(history, createChoiceArbitrary(0, 4000, 100_000, 1 << 20), checkHistory), {
    seed: Number(process.env.SEED ?? 1),
    numRuns: 100,
  });
});
