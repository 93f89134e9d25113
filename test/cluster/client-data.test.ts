import { afterAll, beforeAll, expect, test } from "vitest";
import { op, when } from "../../src/client/index.ts";
import { collectWatchEvents, startCallLoops, openClient, times } from "../support/client.ts";
import { ProcessCluster, startCluster, waitUntil } from "../support/cluster.ts";

const cluster = new ProcessCluster();
beforeAll(async () => void (await cluster.bootstrap(3)));
afterAll(() => cluster.close());

const getErrorCode = (call) =>
  call.then(
    () => "done",
    (error) => error.code,
  );
const collectKeys = async (listing) => (await listing.toArray()).map(({ key }) => key);

test("keys are arbitrary text, values are arbitrary bytes, and lists follow UTF-8 order", async () => {
  const meta = await openClient(cluster.endpoints);
  const keys = ["text/", "text/\0", "text/é", "text/\uffff", "text/😀"];
  const bytes = new Uint8Array([9, 0, 255, 9]).subarray(1, 3);
  await Promise.all([meta.put("", ""), ...keys.toReversed().map((key) => meta.put(key, bytes))]);
  expect(await collectKeys(meta.list("text/"))).toEqual(keys);
  expect(await collectKeys(meta.list("text/", { startAfter: "text/\0", limit: 2 }))).toEqual(
    keys.slice(2, 4),
  );
  expect(await collectKeys(meta.list("text/", { startAfter: "z" }))).toEqual([]);
  expect(await collectKeys(meta.list("text/", { limit: 0 }))).toEqual([]);
  const records = await meta.getMany(["", "absent", "text/😀"]);
  expect(records.map((record) => record?.value)).toEqual([Buffer.alloc(0), undefined, Buffer.from([0, 255])]);
});

test("an invalid call rejects its promise, never throws synchronously, and does not affect other calls", async () => {
  const meta = await openClient(cluster.endpoints);
  const calls = [
    meta.put("alone/a", "1"),
    meta.put("alone/\ud800", "1"),
    meta.put("alone/b", { not: "bytes" }),
    meta.put("alone/b", "1", { ttlMs: 0.5 }),
    meta.put("alone/b", "1", { ifSeq: 12345 }),
    meta.put("k".repeat(70_000), "1"),
    meta.delete("alone/a", { ifSeq: 0 }),
    meta.get(7),
    meta.get("alone/a", { timeoutMs: -1 }),
    meta.get("alone/a", { signal: AbortSignal.abort() }),
    meta.list(undefined).toArray(),
    meta.watch("", { after: "yesterday" }).next(),
    meta.transaction({ when: [when.absent("alone/a")], then: [op.put("alone/b", "1")] }),
    meta.reconfigure({ remove: ["one"] }),
    meta.put("alone/c", "1"),
  ];
  const invalid = "INVALID_ARGUMENT";
  expect(await Promise.all(calls.map(getErrorCode))).toEqual([
    ...["done", invalid, invalid, invalid, "VERSION_CONFLICT", "LIMIT_EXCEEDED", "VERSION_CONFLICT"],
    ...[invalid, invalid, "CANCELLED", invalid, invalid, invalid, invalid, "done"],
  ]);
  expect(await collectKeys(meta.list("alone/"))).toEqual(["alone/a", "alone/c"]);
});

test("a condition that cannot take effect is rejected, not ignored", async () => {
  const meta = await openClient(cluster.endpoints);
  expect(() => op.put("guard", "1", { ifSeq: 5 })).toThrow("when.seq");
  expect(await getErrorCode(meta.compareAndSwap("guard", undefined, "1", { ifSeq: 5 }))).toBe(
    "INVALID_ARGUMENT",
  );
  expect(() => when.holds({ name: "lock", token: undefined })).toThrow("a token must be an integer");
  expect(await meta.get("guard")).toBeUndefined();
});

test("exactly one of many concurrent swaps of the same record succeeds", async () => {
  const meta = await openClient(cluster.endpoints);
  expect((await meta.compareAndSwap("swap", undefined, "start")).swapped).toBe(true);
  const record = await meta.get("swap");
  const results = await Promise.all(times(20, (n) => meta.compareAndSwap("swap", record, String(n))));
  const current = await meta.get("swap");
  expect(results).toEqual([
    { swapped: true, seq: current.seq },
    ...times(19, () => ({ swapped: false, current })),
  ]);
  expect((await meta.compareAndSwap("swap", "0", "end")).swapped).toBe(true);
});

test("a read on a follower returns the latest write made through another member", async () => {
  const writer = await openClient(cluster.endpoints);
  const reader = await openClient([(await cluster.getFollowers())[0].grpcAddress], { discover: false });
  for (let round = 0; round < 40; round++) {
    const { seq } = await writer.put("fresh", "value");
    expect((await reader.get("fresh")).seq).toBe(seq);
  }
});

test("the largest value, and more get results than fit in one message, are returned intact", async () => {
  const meta = await openClient((await startCluster(1)).endpoints);
  const largestValue = Buffer.alloc(32 * 1024 * 1024, "large");
  await Promise.all([
    meta.put("large/all", largestValue),
    meta.put("large/part", largestValue.subarray(0, 100_000)),
  ]);
  const [largestRecord, ...parts] = await Promise.all([
    meta.get("large/all"),
    ...times(300, () => meta.get("large/part")),
  ]);
  expect(largestRecord.value.equals(largestValue)).toBe(true);
  expect(new Set(parts.map(({ value }) => value.length))).toEqual(new Set([100_000]));
});

test("long lists and getMany read one point in time, and an unconsumed list blocks no other call", async () => {
  const meta = await openClient(cluster.endpoints);
  const keys = times(5000, (n) => `point/${String(n).padStart(4, "0")}`);
  await Promise.all(keys.map((key) => meta.put(key, Buffer.alloc(1000))));
  let round = 0;
  const updateFirstAndLastKey = () =>
    meta.transaction({ then: [keys[0], keys.at(-1)].map((key) => op.put(key, String(round))) });
  await updateFirstAndLastKey();
  const load = startCallLoops(1, () => (round++, updateFirstAndLastKey()));

  const listing = meta.list("point/");
  const firstRecord = (await listing.next()).value;
  await load.waitForProgress(20);
  const remainingRecords = await listing.toArray();
  expect([firstRecord.key, ...remainingRecords.map(({ key }) => key)]).toEqual(keys);
  expect(remainingRecords.at(-1).value).toEqual(firstRecord.value);

  const records = await meta.getMany(keys);
  expect(records.at(-1).value).toEqual(records[0].value);
  await load.stop();
});

test("an aborted list throws instead of appearing complete", async () => {
  const meta = await openClient(cluster.endpoints);
  await Promise.all(times(2000, (n) => meta.put(`aborted/${n}`, Buffer.alloc(2000))));
  const abortController = new AbortController();
  const listing = meta.list("aborted/", { signal: abortController.signal });
  await listing.next();
  abortController.abort();
  expect(await getErrorCode(listing.toArray())).toBe("CANCELLED");
});

test("a watch reports a write issued right after it and an expiry, but no older change or key outside its range", async () => {
  const meta = await openClient(cluster.endpoints);
  await meta.put("seen/old", "value");
  const [prefixWatcher, exactWatcher] = [
    collectWatchEvents(meta.watch("seen/")),
    collectWatchEvents(meta.watch("seen/a", { exact: true })),
  ];
  await Promise.all([
    meta.put("seen/ab", "1"),
    meta.put("seen", "1"),
    meta.put("seen/a", "1", { ttlMs: 50 }),
  ]);
  await exactWatcher.waitForCondition(
    "the expiry",
    () => exactWatcher.events.length === 2 && prefixWatcher.events.length === 3,
  );
  const formatEvents = ({ events }) => events.map(({ type, key }) => `${type} ${key}`);
  expect(formatEvents(prefixWatcher)).toEqual(["put seen/ab", "put seen/a", "delete seen/a"]);
  expect(formatEvents(exactWatcher)).toEqual(["put seen/a", "delete seen/a"]);
});

test("aborting a watch closes it without an error, and the member unregisters it", async () => {
  const leader = await cluster.waitForLeader();
  const meta = await openClient([leader.grpcAddress]);
  const getWatcherCount = async () =>
    /^metasrv_server_watchers (\d+)/m.exec((await leader.get("/v1/metrics")).body)[1];
  const abortController = new AbortController();
  const watch = meta.watch("quiet/", { signal: abortController.signal });
  await watch.ready;
  await waitUntil("one watcher", async () => (await getWatcherCount()) === "1");
  const nextEvent = watch.next();
  abortController.abort();
  expect(await nextEvent).toEqual({ done: true, value: undefined });
  await waitUntil("no watcher", async () => (await getWatcherCount()) === "0");
});

test("writes issued before close are applied, and later calls are rejected", async () => {
  const meta = await openClient(cluster.endpoints);
  const pendingPut = meta.put("closing", "value");
  await meta.close();
  expect(await Promise.all([pendingPut, meta.get("closing")].map(getErrorCode))).toEqual([
    "done",
    "CANCELLED",
  ]);
});
