import { beforeEach, expect, test, vi } from "vitest";
import { hashKey } from "../../src/kv/mvcc/key-index.ts";
import { Memtable } from "../../src/kv/mvcc/memtable.ts";
import { RowCache } from "../../src/kv/mvcc/row-cache.ts";
import { MemoryRowStore } from "../support/memory-row-store.ts";
import {
  key,
  listAll,
  TestStateMachine,
  generateNumbered,
  put,
  remove,
  deletePrefix,
  transaction,
} from "./harness.ts";

let machine: TestStateMachine;
beforeEach(async () => {
  machine = await TestStateMachine.open();
});

test("the row cache serves recent rows and evicts the others", async () => {
  machine = await TestStateMachine.open(new MemoryRowStore(), 256 * 1024);
  const puts = generateNumbered(1000, (name) => put(name, Buffer.alloc(200)));
  while (puts.length > 0) {
    await machine.runOperations(...puts.splice(0, 100));
    await machine.flush();
  }
  const reads = vi.spyOn(machine.store, "get");
  for (const name of ["000999", "000000", "000000"]) expect(machine.getText(name)).toHaveLength(200);
  expect(reads.mock.calls).toEqual([["r000000"]]);
  expect(machine.state.unflushedBytes).toBe(0);
});

test("repeatedly overwriting some rows does not evict the other rows from the cache", async () => {
  machine = await TestStateMachine.open(new MemoryRowStore(), 256 * 1024);
  await machine.runOperations(put("quiet", "kept"), put("deleted"));
  await machine.flush();
  await machine.runOperations(remove("deleted"));
  for (let round = 0; round < 20; round++) {
    await machine.runOperations(...generateNumbered(200, (name) => put(name, Buffer.alloc(200, round))));
    await machine.flush();
  }
  const reads = vi.spyOn(machine.store, "get");
  expect([machine.getText("quiet"), machine.getText("000000")]).toEqual(["kept", "\x13".repeat(200)]);
  expect(reads).not.toHaveBeenCalled();
  expect(machine.getText("deleted")).toBeUndefined();
});

test("rolled-back deletes do not make the cache exceed its capacity", async () => {
  machine = await TestStateMachine.open(new MemoryRowStore(), 64 * 1024);
  const names = generateNumbered(1000, (name) => name);
  await machine.runOperations(...names.map((name) => put(name, Buffer.alloc(200))));
  const failingTransaction = transaction([
    ...names.slice(1).map((name) => remove(name)),
    put("a", "v", { lease: 9 }),
  ]);
  expect((await machine.runCommand(failingTransaction)).code).toBe("LEASE_NOT_FOUND");
  await machine.flush();
  const reads = vi.spyOn(machine.store, "get");
  for (const name of names) machine.getText(name);
  expect(reads.mock.calls.length).toBeGreaterThan(600);
});

async function openMachineAndRecordScans(cacheBytes) {
  machine = await TestStateMachine.open(new MemoryRowStore(), cacheBytes);
  await machine.runOperations(...generateNumbered(1000, (name) => put(name, Buffer.alloc(200))));
  await machine.flush();
  const scans = [];
  const openView = machine.store.openView.bind(machine.store);
  machine.store.openView = () => {
    const view = openView();
    return { ...view, scan: (start, end) => (scans.push([start, end]), view.scan(start, end)) };
  };
  return scans;
}

test("a list scans the store only for ranges that are not cached since the last flush", async () => {
  const scans = await openMachineAndRecordScans(1 << 20);
  expect(await machine.listKeys("0001")).toHaveLength(100);
  await machine.runOperations(remove("000150"), put("0001500"), put("0001501"));
  expect(await machine.listKeys("00015")).toHaveLength(11);
  expect(await machine.listKeys("000")).toHaveLength(1001);
  expect(scans).toEqual([
    ["r0001", "r0001\xff"],
    ["r000", "r0001"],
    ["r0001\xff", "r000\xff"],
  ]);
  await machine.flush();
  expect(await machine.listKeys("00015")).toHaveLength(11);
  expect(scans).toHaveLength(4);
});

test("a list larger than the cache caches only its first rows, until another list evicts them", async () => {
  const scans = await openMachineAndRecordScans(128 * 1024);
  for (const prefix of ["000", "0000", "0009", "0009", "0000"]) await machine.listKeys(prefix);
  expect(scans.map(([start]) => start)).toEqual(["r000", "r0009", "r0000"]);
});

const PREFIX_COUNT_CONDITION = { kind: "keysWithPrefix", key: key("0001"), comparison: "eq", given: 100n };

test.each([
  ["counts", transaction([], { kind: "all", children: Array(20).fill(PREFIX_COUNT_CONDITION) })],
  ["deletes", transaction(Array(20).fill(deletePrefix("0001")))],
])(
  "a transaction that %s many prefixes yields to the event loop, even if every scan is cached",
  async (_, command) => {
    const scans = await openMachineAndRecordScans(1 << 20);
    await machine.listKeys();
    let yieldCount = 0;
    machine.yieldToEventLoop = async () => void yieldCount++;
    await machine.runCommand(command);
    expect([scans.length, yieldCount]).toEqual([1, 20]);
  },
);

test("a view does not see rows that a later view read from the store during a flush", async () => {
  // Opening an empty store cached its whole key space as one range, which would serve both views.
  await machine.flush();
  await machine.runOperations(put("a"));
  const earlierView = machine.state.openView();
  await machine.runOperations(put("b"));
  const flushBarrier = Promise.withResolvers();
  const flushPromise = machine.state.flush((changes) => (machine.store.write(changes), flushBarrier.promise));
  expect(await machine.listKeys()).toEqual(["a", "b"]);
  expect((await listAll(earlierView)).map(({ key }) => key)).toEqual(["a"]);
  flushBarrier.resolve();
  await flushPromise;
});

test("a view opened before a flush caches no ranges after the flush", async () => {
  const scans = await openMachineAndRecordScans(1 << 20);
  const earlierView = machine.state.openView();
  await listAll(earlierView);
  await machine.flush();
  for (let round = 0; round < 2; round++) expect(await listAll(earlierView)).toHaveLength(1000);
  expect(scans).toHaveLength(3);
});

test("a long list served from the cache yields to the event loop", async () => {
  await machine.runOperations(...generateNumbered(5000, (name) => put(name)));
  await machine.flush();
  await machine.listKeys();
  let yieldCount = 0;
  machine.yieldToEventLoop = async () => void yieldCount++;
  expect(await machine.listKeys()).toHaveLength(5000);
  expect(yieldCount).toBe(4);
});

/** Far larger than 64 KiB and mostly obsolete versions, so the cache evicts it and retains only its current rows. */
function createOverwrittenMemtable(names: string[]) {
  const memtable = new Memtable(0);
  for (let round = 0; round < 1000; round++) memtable.write("busy", hashKey("busy", 0), true, 1000);
  for (const name of names) memtable.write(name, hashKey(name, 0), true, 200).fill("new");
  return memtable;
}

test("a row read while its change was unpublished does not reappear when memtables are evicted", () => {
  const cache = new RowCache(64 * 1024, 0);
  for (const name of ["changed", "deleted", "quiet"])
    cache.addRead(name, hashKey(name, 0), Buffer.from("old"));
  const memtable = createOverwrittenMemtable(["changed"]);
  memtable.writeTombstone("deleted", hashKey("deleted", 0), true);
  cache.addFlushed(memtable);
  const readCachedPrefix = (name) => cache.read(name, hashKey(name, 0))?.toString("latin1", 0, 3);
  expect(["changed", "deleted", "quiet"].map(readCachedPrefix)).toEqual(["new", undefined, "old"]);
});

test("rows that were never overwritten are retained only if they fit in the cache", () => {
  const cache = new RowCache(64 * 1024, 0);
  cache.addFlushed(createOverwrittenMemtable(generateNumbered(500, (name) => name)));
  expect(cache.read("000000", hashKey("000000", 0))).toBeUndefined();
});
