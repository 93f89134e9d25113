import { expect, test } from "vitest";
import { LogRetention } from "../../../src/node/log/log-retention.ts";

const ENTRY_BYTES = 100;

/** Retains 4 entries, or up to 20 for a follower. A purge must free at least 8 entries. */
function createRetention({ storedCount = 0, flushed = Infinity, replicatedThrough = undefined } = {}) {
  const log = { purged: { term: 0, index: 0 }, lastIndex: storedCount };
  const raft = {
    log,
    leaderStatus: replicatedThrough === undefined ? undefined : { replicatedThrough },
    compactLog: (index) => (log.purged = { term: 1, index }),
  };
  const store = {
    bytes: storedCount * ENTRY_BYTES,
    purgedIndex: 0,
    purge: ({ index }) => (store.purgedIndex = index),
  };
  const callbacks = [];
  const retention = new LogRetention({
    raft,
    scheduler: { onResolved: (_, callback) => callbacks.push(callback) },
    disk: { log: store, state: { checkpoint: { applied: { term: 1, index: flushed } } } },
    settings: { keepLogBytes: 4 * ENTRY_BYTES, catchUpLogBytes: 20 * ENTRY_BYTES },
    logWriter: { runExclusively: (task) => task() },
  });
  let appliedIndex = 0;
  /** Returns the purged index, which must be the same in memory and in the log store. */
  const applyAndPurge = (throughIndex) => {
    while (appliedIndex < throughIndex) retention.onEntryApplied(++appliedIndex, ENTRY_BYTES);
    retention.purgeIfDue();
    expect(store.purgedIndex).toBe(log.purged.index);
    return store.purgedIndex;
  };
  return { applyAndPurge, finishPurge: () => callbacks.shift()() };
}

test.each([
  ["must free twice keepLogBytes", {}, 11, 0],
  ["retains keepLogBytes", {}, 12, 8],
  ["retains unflushed entries", { flushed: 10 }, 30, 10],
  ["retains the entries that a follower needs", { replicatedThrough: 15 }, 30, 15],
  ["retains at most catchUpLogBytes for a follower", { replicatedThrough: 1 }, 30, 10],
  ["includes the entries stored before a restart", { storedCount: 40 }, 0, 30],
  ["does not count replayed entries twice", { storedCount: 40 }, 40, 30],
])("a purge %s", (_, options, appliedIndex, expectedIndex) => {
  expect(createRetention(options).applyAndPurge(appliedIndex)).toBe(expectedIndex);
});

test("no purge starts until the previous purge has finished", () => {
  const { applyAndPurge, finishPurge } = createRetention();
  applyAndPurge(12);
  expect(applyAndPurge(30)).toBe(8);
  finishPurge();
  expect(applyAndPurge(30)).toBe(26);
});

test("the minimum purge size is measured from the previous purge", () => {
  const { applyAndPurge, finishPurge } = createRetention();
  applyAndPurge(12);
  finishPurge();
  expect([applyAndPurge(19), applyAndPurge(20)]).toEqual([8, 16]);
});
