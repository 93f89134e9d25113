import { beforeEach, expect, test } from "vitest";
import type { ApplyBatch } from "../../src/kv/interfaces.ts";
import { readRecords, StateBuilder } from "../../src/kv/offline-rows.ts";
import { computeStateDigest } from "../../src/kv/tables/summary.ts";
import { verifyAllRows } from "../../src/kv/verify-rows.ts";
import { encodeWriteRequest } from "../../src/protocol/codec/encode-commands.ts";
import { MemoryRowStore } from "../support/memory-row-store.ts";
import {
  formatChanges,
  key,
  listAll,
  TestStateMachine,
  generateNumbered,
  put,
  remove,
  deletePrefix,
  START_MS,
  transaction,
} from "./harness.ts";

let machine: TestStateMachine;
beforeEach(async () => void (machine = await TestStateMachine.open()));

const CORRUPTION_ERROR = expect.objectContaining({ code: "DATA_DAMAGED" });
const createBatch = (writeRequests, overrides: Partial<ApplyBatch> = {}): ApplyBatch => ({
  index: machine.state.appliedIndex + 1,
  ...machine.timestamps,
  writeRequests,
  ...overrides,
});
const encodeCommands = (...commands) => encodeWriteRequest({ author: { user: "", address: "" }, commands });

test("an entry without a scan is applied synchronously, and its records do not share its buffer", () => {
  const writeRequest = encodeCommands(transaction([put("a", "value")]));
  const { changes } = machine.state.apply(createBatch([writeRequest]));
  writeRequest.fill(0);
  expect([changes[0].current.value.toString(), machine.getText("a")]).toEqual(["value", "value"]);
});

test("an entry that yields to the event loop becomes visible atomically", async () => {
  const lease = await machine.grantLease();
  await machine.runOperations(
    put("leased", "v", { lease }),
    ...generateNumbered(3000, (name) => put(`p/${name}`)),
  );
  const { state } = machine;
  const readVisibleState = () => [
    state.appliedIndex,
    state.computeDigest(),
    state.getSummary(),
    [...state.listLocks()],
    machine.getText("leased"),
    machine.getText("p/000000"),
    machine.getText("new"),
  ];
  const stateBefore = readVisibleState();
  const statesDuringApply = [];
  machine.yieldToEventLoop = async () => void statesDuringApply.push(readVisibleState());
  const acquire = {
    kind: "acquire",
    key: key("lock"),
    lease,
    permits: 1,
    value: Buffer.alloc(0),
    wait: true,
  };
  const writeRequest = encodeCommands(
    acquire,
    { kind: "revokeLease", lease },
    transaction([put("new"), deletePrefix("p/")]),
  );
  let whenApplied;
  await state.apply(createBatch([writeRequest], { onApplied: () => (whenApplied = readVisibleState()) }));
  expect(statesDuringApply).toEqual([stateBefore, stateBefore, stateBefore]);
  expect([whenApplied, await machine.listKeys()]).toEqual([readVisibleState(), ["new"]]);
});

test("a view is unaffected by later writes and flushes, with many keys in memory", async () => {
  const names = generateNumbered(20_000, (name) => name);
  await machine.runOperations(...names.slice(0, 9000).map((name) => put(name, "stored")));
  await machine.flush();
  await machine.runOperations(
    ...names
      .slice(100)
      .reverse()
      .map((name) => put(name, "flushing")),
  );
  const flushBarrier = Promise.withResolvers();
  const flushPromise = machine.state.flush((changes) =>
    flushBarrier.promise.then(() => machine.store.write(changes)),
  );
  await machine.runOperations(remove("000000"), put("000200", "latest"));
  const view = machine.state.openView();
  await machine.runOperations(deletePrefix("01"), put("000001", "later"));
  flushBarrier.resolve();
  await flushPromise;
  await machine.flush();
  const expected = names
    .map((name, n) => `${name} ${n === 200 ? "latest" : n < 100 ? "stored" : "flushing"}`)
    .slice(1);
  expect((await listAll(view)).map(({ key, record }) => `${key} ${record.value}`)).toEqual(expected);
  expect(view.get(key("000001")).value.toString()).toBe("stored");
  await view.close();
  expect(machine.store.openViews).toBe(0);
});

test("opening reads no records and only the start of the expiry index", async () => {
  await machine.runOperations(...generateNumbered(40_000, (name) => put(name, "v", { ttlMs: 1000n })));
  await machine.flush();
  const view = machine.store.openView();
  let rowsRead = 0;
  const scan = async function* (start, end) {
    for await (const chunk of view.scan(start, end)) {
      rowsRead += chunk.length;
      yield chunk;
    }
  };
  const reopened = await TestStateMachine.open({ get: view.get, openView: () => ({ ...view, scan }) });
  expect(reopened.state.getSummary().keyCount).toBe(40_000);
  expect(rowsRead).toBeLessThan(15_000);
});

test("a command from a newer release fails the entry before any state changes", () => {
  const unknownCommandBytes = Buffer.from([0x12, 5, 0x12, 3, 0xf2, 0x01, 0]);
  expect(() =>
    machine.state.apply(createBatch([encodeCommands(transaction([put("a")])), unknownCommandBytes])),
  ).toThrow(/newer version/);
  expect([machine.state.appliedIndex, machine.state.unflushedBytes]).toEqual([0, 0]);
});

test("features and the digest checkpoint survive a restart, and different states have different digests", async () => {
  const digests = new Set([machine.state.computeDigest()]);
  for (const command of [
    transaction([put("a")]),
    transaction([remove("a")]),
    { kind: "setFeature", feature: "dummy", enabled: true },
  ]) {
    await machine.applyBatch([command, { kind: "noteDigest" }]);
    digests.add(machine.state.computeDigest());
  }
  await machine.applyEntry();
  await machine.reopen();
  expect(digests.size).toBe(4);
  expect(machine.state.digestCheckpoint).toEqual({
    index: 3,
    digest: computeStateDigest(await verifyAllRows(machine.store.rows())),
  });
  expect(machine.state.getSummary().enabledFeatures).toEqual(["dummy"]);
});

test("a row with a flipped bit at any offset is never returned", async () => {
  await machine.runOperations(put("a", "value"));
  await machine.flush();
  const row = machine.store.get("ra");
  for (let corruptedIndex = 0; corruptedIndex < row.length; corruptedIndex++) {
    machine.store.write([["ra", row.map((byte, index) => (index === corruptedIndex ? byte ^ 1 : byte))]]);
    const reopened = await TestStateMachine.open(machine.store);
    expect(() => reopened.getText("a")).toThrow(CORRUPTION_ERROR);
    expect(() => reopened.state.openView().get(key("a"))).toThrow(CORRUPTION_ERROR);
    await expect(reopened.listKeys()).rejects.toThrow(CORRUPTION_ERROR);
    await expect(reopened.runOperations(put("a"))).rejects.toThrow(CORRUPTION_ERROR);
  }
});

test("verification detects a row that is missing, stale, extra or under the wrong key", async () => {
  await machine.runOperations(put("a", "old"), put("b"), put("gone"));
  await machine.flush();
  const oldStore = machine.store.copy();
  await machine.runOperations(put("a", "new"), remove("gone"));
  await machine.reopen();
  for (const change of [
    ["rb", undefined],
    ["a", undefined],
    ["ra", oldStore.get("ra")],
    ["rgone", oldStore.get("rgone")],
    ["ra", oldStore.get("rb")],
  ]) {
    const store = machine.store.copy();
    store.write([change]);
    await expect(verifyAllRows(store.rows())).rejects.toThrow(CORRUPTION_ERROR);
    if (change[0] === "a") await expect(TestStateMachine.open(store)).rejects.toThrow(CORRUPTION_ERROR);
  }
});

test("records read from a state's rows build an equal state", async () => {
  await machine.runOperations(
    ...generateNumbered(200, (name) => put(name, name, name < "000100" ? { ttlMs: 5n } : {})),
    remove("000199"),
  );
  await machine.runCommand({ kind: "setFeature", feature: "dummy", enabled: true });
  await machine.flush();
  const { summary, records } = await readRecords(machine.store.rows());
  const [store, builder] = [new MemoryRowStore(), new StateBuilder()];
  for await (const chunk of records)
    for (const { key, record } of chunk) store.write(builder.add(key, record));
  store.write(builder.finish({ lastSeq: summary.lastSeq, features: summary.enabledFeatures }));
  expect(computeStateDigest(await verifyAllRows(store.rows()))).toBe(machine.state.computeDigest());
  const imported = await TestStateMachine.open(store);
  expect(imported.state.getSummary()).toEqual(machine.state.getSummary());
  expect(imported.state.getNextExpiry().timeMs).toBe(START_MS + 6);
  imported.advanceClocks(6);
  expect((await imported.runOperations(put("next")))[0].seq).toBe(201);
  expect(formatChanges(imported.changes)).toHaveLength(101);
});

test("seqs are exact up to 2^53-1, and a put beyond that is rejected", async () => {
  const store = new MemoryRowStore();
  store.write(new StateBuilder().finish({ lastSeq: Number.MAX_SAFE_INTEGER - 1, features: [] }));
  machine = await TestStateMachine.open(store);
  expect((await machine.runOperations(put("a", "v", { ttlMs: 1n })))[0].seq).toBe(Number.MAX_SAFE_INTEGER);
  expect(await machine.runCommand(transaction([put("b")]))).toMatchObject({
    code: "LIMIT_EXCEEDED",
    reason: { id: "seq_exhausted" },
  });
});
