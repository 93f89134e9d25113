import { expect, test } from "vitest";
import {
  createAccepted,
  createAppend,
  createEntry,
  createLeader,
  createRaftWithLog,
  drainMessages,
  electLeader,
  getLogTerms,
  node1,
  node2,
  node3,
  saveLog,
} from "./raft-driver.ts";

/** Delivers an append of term 9, with one entry after `previous` for each element of `terms`. */
function receiveAppend(raft, previous, terms, commit = 0) {
  const entries = terms.map((term, offset) => createEntry(term, previous.index + offset + 1));
  raft.receive(node2, createAppend(9, previous, entries, commit));
}

test.each([
  ["extends the log", { term: 2, index: 4 }, [3], [1, 1, 2, 2, 3], 4],
  ["overlaps the end of the log", { term: 1, index: 2 }, [2, 2, 2], [1, 1, 2, 2, 2], 4],
  ["repeats a prefix truncates nothing", { term: 1, index: 1 }, [1, 2], [1, 1, 2, 2], 4],
  ["is empty truncates nothing", { term: 1, index: 1 }, [], [1, 1, 2, 2], 4],
  ["conflicts at the last entry replaces it", { term: 2, index: 3 }, [3], [1, 1, 2, 3], 3],
  ["conflicts after a match truncates from the conflict", { term: 1, index: 1 }, [1, 3], [1, 1, 3], 2],
  ["conflicts with an earlier term truncates too", { term: 1, index: 2 }, [1], [1, 1, 1], 2],
  ["conflicts at index 1 replaces the log", { term: 0, index: 0 }, [3], [3], 0],
])("an append that %s", (_, previous, terms, expectedTerms, expectedDurable) => {
  const raft = createRaftWithLog([1, 1, 2, 2]);
  receiveAppend(raft, previous, terms);
  expect(getLogTerms(raft)).toEqual(expectedTerms);
  expect(raft.log.last).toEqual({ term: expectedTerms.at(-1), index: expectedTerms.length });
  expect(raft.log.durable).toBe(expectedDurable);
  drainMessages(raft);
  expect(raft.takeUnstableEntries().map(({ term }) => term)).toEqual(expectedTerms.slice(expectedDurable));
});

test("a follower neither acknowledges nor commits its entries beyond the end of an append", () => {
  const raft = createRaftWithLog([1, 1, 2, 2]);
  receiveAppend(raft, { term: 1, index: 1 }, [1], 4);
  expect(drainMessages(raft)).toEqual([createAccepted(9, 2)]);
  expect(raft.log.commit).toBe(2);
});

test("a conflict with a committed entry fails an assertion and truncates nothing", () => {
  const raft = createRaftWithLog([1, 1, 2], { commit: 2 });
  expect(() => receiveAppend(raft, { term: 1, index: 1 }, [3])).toThrow("truncating from 2");
  expect(getLogTerms(raft)).toEqual([1, 1, 2]);
});

test.each([
  ["the last entry if the log is too short", { term: 5, index: 9 }, { term: 5, index: 6 }],
  ["the same index if its term is earlier", { term: 4, index: 4 }, { term: 3, index: 4 }],
  ["the entry before a later term", { term: 4, index: 6 }, { term: 3, index: 4 }],
  ["the entry before several later terms", { term: 2, index: 9 }, { term: 1, index: 2 }],
])("the conflict hint is %s", (_, previous, hint) => {
  const raft = createRaftWithLog([1, 1, 3, 3, 5, 5]);
  receiveAppend(raft, previous, [9]);
  expect(drainMessages(raft)).toEqual([{ kind: "rejected", term: 9, index: previous.index, hint }]);
  expect(getLogTerms(raft)).toEqual([1, 1, 3, 3, 5, 5]);
});

test("a leader ignores a delayed rejection of an index that the follower has since acknowledged", () => {
  const raft = createLeader([1, 1]);
  raft.receive(node2, { kind: "rejected", term: 2, index: 2, hint: { term: 0, index: 0 } });
  expect(drainMessages(raft, node2)).toEqual([]);
});

const FIGURE_7_LEADER_TERMS = [1, 1, 1, 4, 4, 5, 5, 6, 6, 6];

test.each([
  ["a", [1, 1, 1, 4, 4, 5, 5, 6, 6], 10],
  ["b", [1, 1, 1, 4], 5],
  ["c", [1, 1, 1, 4, 4, 5, 5, 6, 6, 6, 6], 11],
  ["d", [1, 1, 1, 4, 4, 5, 5, 6, 6, 6, 7, 7], 11],
  ["e", [1, 1, 1, 4, 4, 4, 4], 6],
  ["f", [1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3], 4],
])(
  "follower (%s) of figure 7 of the Raft paper converges, and rewrites no matching entry",
  (_, terms, firstWrittenIndex) => {
    const leader = createRaftWithLog(FIGURE_7_LEADER_TERMS);
    leader.receive(node2, { kind: "voteReply", term: 7, pre: false, granted: false });
    electLeader(leader);
    const follower = createRaftWithLog(terms, { self: node3 });
    // `electLeader` discards the first append, so the follower first receives a probe for index 11.
    leader.tick();
    leader.tick();
    const rejectedIndexes = [];
    const writtenIndexes = [];
    for (let roundTrip = 0; roundTrip < 8; roundTrip++) {
      for (const message of drainMessages(leader, node3)) follower.receive(node1, message);
      const replies = drainMessages(follower);
      writtenIndexes.push(...follower.takeUnstableEntries().map(({ index }) => index));
      follower.onEntriesSaved();
      for (const reply of [...replies, ...drainMessages(follower)]) {
        if (reply.kind === "rejected") rejectedIndexes.push(reply.index);
        leader.receive(node3, reply);
      }
    }
    saveLog(leader);

    expect(getLogTerms(follower)).toEqual([...FIGURE_7_LEADER_TERMS, 8]);
    expect(writtenIndexes[0]).toBe(firstWrittenIndex);
    // One conflict hint is enough to find the last matching entry.
    expect(rejectedIndexes).toEqual([11]);
    expect(leader.log.commit).toBe(11);
  },
);
