import * as fc from "fast-check";
import { expect, test } from "vitest";
import { WATCH_LIMITS, WatchHub } from "../../../src/node/watches/watch-hub.ts";
import { getPrefixRange } from "../../../src/protocol/key.ts";

const owner = { user: "app", address: "127.0.0.1:1" };
const createPut = (key, value = "", seq = 1) => ({
  key,
  previous: undefined,
  current: { seq, value: Buffer.from(value) },
});
const publishChanges = (hub, ...changes) => hub.publish(hub.index + 1, { changes, changedLocks: [] });
const encodeKeys = (changes) => changes.map(({ key }) => Buffer.from(key));
const encodeValues = (changes) => changes.map(({ current }) => current.value);

function openWatcher(hub, range, encode = encodeKeys) {
  const watcher = { error: undefined, readyCount: 0 };
  const watch = hub.watch({
    range,
    owner,
    encode,
    onReady: () => watcher.readyCount++,
    onEnd: (error) => (watcher.error = error),
  });
  const drainMessages = () => {
    const messages = [];
    for (let message; (message = watch.take());) messages.push(message.toString());
    return messages;
  };
  return Object.assign(watcher, { drainMessages, close: watch.close });
}

test("every open watcher receives exactly the changes in its range, in order", async () => {
  const key = fc.string({ unit: fc.constantFrom("a", "b", "c"), maxLength: 3 });
  const step = fc.oneof(
    fc.record({ start: key, end: key }),
    fc.record({ close: fc.nat() }),
    fc.record({ keys: fc.array(key) }),
  );
  const property = fc.property(fc.array(step, { size: "large" }), (steps) => {
    const hub = new WatchHub({ ...WATCH_LIMITS, historyBytes: 1024 });
    const watchers = [];
    for (const step of steps) {
      if ("start" in step) watchers.push({ range: step, watcher: openWatcher(hub, step) });
      else if ("close" in step) watchers.splice(step.close % watchers.length, 1)[0]?.watcher.close();
      else publishChanges(hub, ...step.keys.map((key) => createPut(key)));
      for (const { range, watcher } of "keys" in step ? watchers : []) {
        expect(watcher.drainMessages()).toEqual(
          step.keys.filter((key) => key >= range.start && key < range.end),
        );
      }
    }
    expect([hub.size, hub.backlogBytes]).toEqual([watchers.length, 0]);
  });
  await fc.assert(property, { seed: 1, numRuns: 40 });
});

test("changes are encoded and stored once for all watchers of a range", () => {
  const hub = new WatchHub();
  let encodeCount = 0;
  const encodeAndCount = (changes) => (encodeCount++, encodeValues(changes));
  const watchers = Array.from({ length: 1000 }, () => openWatcher(hub, getPrefixRange("a/"), encodeAndCount));
  publishChanges(hub, createPut("a/1", "x".repeat(1_000_000)));
  expect(encodeCount).toBe(1);
  expect(hub.backlogBytes).toBeLessThan(1_100_000);
  expect(watchers.every((watcher) => watcher.readyCount === 1)).toBe(true);
});

test("queued events retain no more memory than backlogBytes reports", () => {
  const hub = new WatchHub();
  const watch = hub.watch({
    range: getPrefixRange(""),
    owner,
    encode: encodeValues,
    onReady() {},
    onEnd() {},
  });
  publishChanges(hub, createPut("a", "one"), createPut("b", ""), createPut("c", "three"));
  const reportedBytes = hub.backlogBytes;
  const messages = [watch.take(), watch.take(), watch.take()];
  expect(messages.map(String)).toEqual(["one", "", "three"]);
  const allocations = new Set(messages.map(({ buffer }) => buffer));
  expect(allocations.values().reduce((sum, allocation) => sum + allocation.byteLength, 0)).toBeLessThan(
    reportedBytes,
  );
});

test("a watcher that exceeds backlogBytes is closed, and a watcher that reads is not", () => {
  const hub = new WatchHub({ ...WATCH_LIMITS, backlogBytes: 10_000 });
  const [slow, fast] = [1, 2].map(() => openWatcher(hub, getPrefixRange(""), encodeValues));
  for (let round = 0; round < 5; round++) {
    publishChanges(hub, createPut("a", "x".repeat(50_000)));
    publishChanges(hub, createPut("a", "y"));
    expect(fast.drainMessages()).toHaveLength(2);
  }
  expect([slow.error?.code, fast.error]).toEqual(["WATCH_INTERRUPTED", undefined]);
  expect([slow.drainMessages(), hub.backlogBytes]).toEqual([[], 0]);
});

test("when totalBacklogBytes is exceeded, the watchers with the largest queues are closed first", () => {
  const hub = new WatchHub({ ...WATCH_LIMITS, totalBacklogBytes: 100_000 });
  const [slow, lagging] = ["a", "b"].map((prefix) => openWatcher(hub, getPrefixRange(prefix), encodeValues));
  publishChanges(hub, createPut("b", "x"));
  for (let round = 0; round < 50; round++) {
    publishChanges(hub, createPut("a", "x".repeat(10_000)));
    expect(hub.backlogBytes).toBeLessThan(111_000);
  }
  expect([slow.error?.code, lagging.drainMessages()]).toEqual(["WATCH_INTERRUPTED", ["x"]]);
});

test("replay returns every change after the given index, or undefined if the history has evicted it", async () => {
  const change = fc.record({
    key: fc.constantFrom("a1", "a\xc3\xa9", "b"),
    value: fc.option(fc.string({ maxLength: 700, size: "max" }), { nil: undefined }),
  });
  const entries = fc.array(fc.array(change, { maxLength: 7 }), { maxLength: 40, size: "max" });
  const property = fc.property(entries, (entries) => {
    const hub = new WatchHub({ ...WATCH_LIMITS, historyBytes: 3000 });
    const log = [];
    for (const entry of entries) {
      const seq = 2 ** 52 + log.length;
      log.push(
        entry.map(({ key, value }) => ({
          key,
          current: value === undefined ? value : createPut(key, value, seq).current,
        })),
      );
      publishChanges(hub, ...log.at(-1));
      for (let start = hub.index; start >= 0 && hub.replay(start, getPrefixRange("a"), 1); start--) {
        const replayedChanges = [];
        for (let afterIndex = start; afterIndex < hub.index;) {
          const { events, through } = hub.replay(afterIndex, getPrefixRange("a"), 500);
          replayedChanges.push(...events);
          afterIndex = through;
        }
        const expected = log.slice(start).flatMap((changes) => changes.filter(({ key }) => key !== "b"));
        expect(JSON.stringify(replayedChanges)).toBe(JSON.stringify(expected));
      }
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 50 });
});

test("the history retains the entries that fit its capacity, and none from before a reset", () => {
  const hub = new WatchHub({ ...WATCH_LIMITS, historyBytes: 10_500 });
  const allKeys = getPrefixRange("");
  for (let round = 0; round < 25; round++) publishChanges(hub, createPut("a", "x".repeat(1000)));
  expect(hub.replay(15, allKeys, Infinity).events).toHaveLength(10);
  expect(hub.replay(14, allKeys, Infinity)).toBeUndefined();

  const watcher = openWatcher(hub, allKeys);
  const error = new Error("a snapshot was installed");
  hub.reset(40, error);
  expect(watcher.error).toBe(error);
  expect(hub.replay(39, allKeys, Infinity)).toBeUndefined();
  expect(hub.replay(40, allKeys, Infinity)).toEqual({ events: [], through: 40 });
});

test("a suspended hub closes its watches and rejects new watches until it resumes", () => {
  const hub = new WatchHub();
  const watcher = openWatcher(hub, getPrefixRange(""));
  const error = new Error("no quorum contact");
  hub.suspend(error);
  expect([watcher.error, hub.size]).toEqual([error, 0]);
  expect(() => openWatcher(hub, getPrefixRange(""))).toThrow(error);
  hub.resume();
  expect(openWatcher(hub, getPrefixRange("")).error).toBeUndefined();
});

test("a lock observer is notified only for its lock, and counts towards the subscription limit", () => {
  const hub = new WatchHub({ ...WATCH_LIMITS, open: 2 });
  const notifiedKeys = [];
  const [stopObserving] = ["a", "b"].map((key) =>
    hub.observeLock(key, { owner, onReady: () => notifiedKeys.push(key) }),
  );
  expect(() => openWatcher(hub, getPrefixRange(""))).toThrow(/limit/);
  hub.publish(1, { changes: [], changedLocks: ["a"] });
  stopObserving();
  hub.publish(2, { changes: [], changedLocks: ["a"] });
  expect(notifiedKeys).toEqual(["a"]);
  expect([...hub.listSubscriptions()]).toEqual([{ kind: "lock", owner, range: { start: "b", end: "b\0" } }]);
});
