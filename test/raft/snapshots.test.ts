import { expect, test } from "vitest";
import { MAX_ELECTION_TICKS } from "../../src/raft/context.ts";
import { createMembership } from "./members.ts";
import {
  createAccepted,
  createAppend,
  createEntry,
  createLeader,
  createRaftWithLog,
  drainMessages,
  getLogTerms,
  node1,
  node2,
  node3,
} from "./raft-driver.ts";

/** Creates a follower of node 2 in term 3, whose log has the terms [1, 1, 2, 2] and is committed through index 2. */
function createFollower() {
  const raft = createRaftWithLog([1, 1, 2, 2], { commit: 2 });
  raft.receive(node2, { kind: "heartbeat", term: 3, round: 0, commit: 0, leaseStartMs: 0 });
  drainMessages(raft);
  return raft;
}

/** Creates a leader of term 3 that has purged through index 3, and whose append node 3 has rejected with `hint`. */
function createLeaderWithRejection(hint) {
  const raft = createLeader([1, 1, 2, 2, 2]);
  raft.compactLog(3);
  raft.receive(node3, { kind: "rejected", term: 3, index: 5, hint });
  return raft;
}

const NEED_SNAPSHOT = { kind: "needSnapshot", term: 3, index: 3 };

test.each([
  ["is empty needs a snapshot", { term: 0, index: 0 }, NEED_SNAPSHOT],
  ["ends before the purged index needs a snapshot", { term: 1, index: 2 }, NEED_SNAPSHOT],
  ["diverges at the purged index needs a snapshot", { term: 1, index: 5 }, NEED_SNAPSHOT],
  [
    "ends at the purged index is probed",
    { term: 2, index: 3 },
    createAppend(3, { term: 2, index: 3 }, [], 6),
  ],
  [
    "ends after the purged index is probed",
    { term: 2, index: 4 },
    createAppend(3, { term: 2, index: 4 }, [], 6),
  ],
])("a follower whose log %s", (_, hint, expected) => {
  expect(drainMessages(createLeaderWithRejection(hint), node3)).toEqual([expected]);
});

test("the leader retains the entries after a snapshot, and sends them once it is installed", () => {
  const raft = createLeaderWithRejection({ term: 0, index: 0 });
  drainMessages(raft);
  expect(raft.leaderStatus.replicatedThrough).toBe(3);
  raft.receive(node3, createAccepted(3, 3));
  expect(drainMessages(raft, node3)).toMatchObject([
    { previous: { term: 2, index: 3 }, entries: [{ index: 4 }, { index: 5 }, { index: 6 }] },
  ]);
});

test.each([
  [2, { kind: "send", to: node2, message: createAccepted(3, 2) }],
  [3, { kind: "pullSnapshot", from: node2, index: 3 }],
])("a follower with commit index 2 pulls a snapshot only above that index: %i", (index, expected) => {
  const raft = createFollower();
  raft.receive(node2, { kind: "needSnapshot", term: 3, index });
  expect(raft.takeEffects()).toEqual([expected]);
});

test.each([
  ["below the commit index", { term: 1, index: 1 }, 2],
  ["at the commit index", { term: 1, index: 2 }, 2],
  ["at an uncommitted entry of the log", { term: 2, index: 3 }, 3],
  ["at the last entry", { term: 2, index: 4 }, 4],
])("a snapshot that ends %s is rejected, and the log is kept", (_, lastLogId, expectedCommit) => {
  const raft = createFollower();
  expect(raft.beginSnapshotInstall(lastLogId)).toBe(false);
  expect(getLogTerms(raft)).toEqual([1, 1, 2, 2]);
  expect(raft.log.commit).toBe(expectedCommit);
  expect(drainMessages(raft)).toEqual([createAccepted(3, expectedCommit)]);
});

test.each([
  ["beyond the log", { term: 2, index: 5 }],
  ["at a conflicting entry", { term: 3, index: 3 }],
])("a snapshot that ends %s replaces the log and the membership", (_, lastLogId) => {
  const raft = createFollower();
  const membership = createMembership([node1, node2], { version: 3 });
  expect(raft.beginSnapshotInstall(lastLogId)).toBe(true);
  raft.finishSnapshotInstall(lastLogId, membership);
  expect(raft.log).toMatchObject({
    purged: lastLogId,
    last: lastLogId,
    commit: lastLogId.index,
    durable: lastLogId.index,
    membership,
  });
  expect(drainMessages(raft)).toEqual([createAccepted(3, lastLogId.index)]);

  raft.receive(node2, createAppend(3, lastLogId, [createEntry(3, lastLogId.index + 1)]));
  expect(getLogTerms(raft)).toEqual([3]);
});

test("a leader rejects a snapshot", () => {
  expect(createLeader().beginSnapshotInstall({ term: 1, index: 9 })).toBe(false);
});

test("a node neither appends nor campaigns during an installation", () => {
  const raft = createFollower();
  raft.beginSnapshotInstall({ term: 3, index: 9 });
  raft.receive(node2, createAppend(3, { term: 2, index: 4 }, [createEntry(3, 5)]));
  for (let tick = 0; tick < MAX_ELECTION_TICKS; tick++) raft.tick();
  expect(raft.log.lastIndex).toBe(4);
  expect(drainMessages(raft)).toEqual([]);
});

test("a snapshot of a later term raises the node's term", () => {
  const raft = createFollower();
  const lastLogId = { term: 7, index: 9 };
  raft.beginSnapshotInstall(lastLogId);
  raft.finishSnapshotInstall(lastLogId, raft.log.membership);
  expect(raft.takeEffects()).toEqual([{ kind: "saveVote", vote: { term: 7, votedFor: undefined } }]);
});

test.each([
  [{ term: 9, index: 1 }, undefined, true],
  [{ term: 1, index: 2 }, 1, true],
  [{ term: 2, index: 2 }, 1, false],
  [{ term: 2, index: 3 }, 2, true],
  [{ term: 2, index: 5 }, undefined, false],
])(
  "after a purge through index 2, the index of %j has term %s, and matchTerm is %s",
  (logId, term, isMatch) => {
    const raft = createFollower();
    raft.compactLog(2);
    expect([raft.log.termAt(logId.index), raft.log.matchTerm(logId)]).toEqual([term, isMatch]);
  },
);

test("an append that starts below the purged index adds only the new entries", () => {
  const raft = createFollower();
  raft.compactLog(2);
  raft.receive(
    node2,
    createAppend(
      3,
      { term: 0, index: 0 },
      [1, 1, 2, 2, 3].map((term, offset) => createEntry(term, offset + 1)),
    ),
  );
  expect(getLogTerms(raft)).toEqual([2, 2, 3]);
});

test("an uncommitted entry cannot be purged", () => {
  expect(() => createFollower().compactLog(3)).toThrow("purging through 3");
});
