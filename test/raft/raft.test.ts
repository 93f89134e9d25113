import { expect, test } from "vitest";
import { LOG_START } from "../../src/raft/entry.ts";
import { RaftLog } from "../../src/raft/log.ts";
import { createMembership } from "./members.ts";
import {
  createAccepted,
  createAppend,
  createEntry,
  createRaftWithLog,
  createVoteRequest,
  drainMessages,
  electLeader,
  getSentMessages,
  node1,
  node2,
  node3,
  saveLog,
} from "./raft-driver.ts";

test("a vote is sent only after it is durable, and is granted to one candidate per term", () => {
  const raft = createRaftWithLog([1]);
  raft.receive(node2, createVoteRequest(2, { term: 1, index: 1 }));
  const effects = raft.takeEffects();
  expect(getSentMessages(effects)).toEqual([]);

  raft.onVoteSaved(effects.at(-1).vote);
  raft.receive(node3, createVoteRequest(2, { term: 1, index: 1 }));
  expect(drainMessages(raft).map(({ granted }) => granted)).toEqual([true, false]);
});

test("a candidate with a longer log of an older term is not granted a vote", () => {
  const raft = createRaftWithLog([1, 2]);
  raft.receive(node2, createVoteRequest(3, { term: 1, index: 9 }));
  expect(drainMessages(raft)).toEqual([{ kind: "voteReply", term: 3, pre: false, granted: false }]);
});

test("a pre-vote changes no term, and is rejected during the leader lease", () => {
  const raft = createRaftWithLog([1]);
  raft.receive(node2, createVoteRequest(5, { term: 1, index: 1 }, true));
  raft.receive(node3, { kind: "heartbeat", term: 1, round: 0, commit: 0 });
  raft.receive(node2, createVoteRequest(5, { term: 1, index: 1 }, true));
  expect(drainMessages(raft).map(({ granted }) => granted)).toEqual([true, false]);
  expect(raft.term).toBe(1);
});

test("an acknowledgement is sent only after the entries are durable", () => {
  const raft = createRaftWithLog([1]);
  raft.receive(node2, createAppend(1, { term: 1, index: 1 }, [createEntry(1, 2)]));
  expect(drainMessages(raft)).toEqual([]);
  saveLog(raft);
  expect(drainMessages(raft)).toEqual([createAccepted(1, 2)]);
});

test("a write that completes after its entry was overwritten does not make the new entry durable", () => {
  const raft = createRaftWithLog([1]);
  raft.receive(node2, createAppend(1, { term: 1, index: 1 }, [createEntry(1, 2)]));
  raft.takeUnstableEntries();
  raft.receive(node3, createAppend(2, { term: 1, index: 1 }, [createEntry(2, 2)]));
  raft.onEntriesSaved();
  expect(drainMessages(raft)).toEqual([createAccepted(2, 1)]);
  expect(raft.takeUnstableEntries()).toEqual([createEntry(2, 2)]);
});

test("a truncated membership is rolled back", () => {
  const raft = createRaftWithLog([1]);
  const membership = createMembership([node1, node2], { version: 2 });
  raft.receive(node2, createAppend(1, { term: 1, index: 1 }, [createEntry(1, 2, { membership })]));
  expect(raft.log.membership.members).toEqual([node1, node2]);
  raft.receive(node3, createAppend(2, { term: 1, index: 1 }, [createEntry(2, 2)]));
  expect(raft.log.membership.members).toEqual([node1, node2, node3]);
});

test("an entry of an earlier term is committed only with an entry of the leader's term", () => {
  const raft = createRaftWithLog([1, 1]);
  electLeader(raft);
  saveLog(raft);
  raft.receive(node2, createAccepted(2, 2));
  expect(raft.log.commit).toBe(0);
  raft.receive(node2, createAccepted(2, 3));
  expect(raft.log.commit).toBe(3);
});

test("the leader's own entry counts towards the quorum only once it is durable", () => {
  const raft = createRaftWithLog([]);
  electLeader(raft);
  raft.receive(node2, createAccepted(1, 1));
  expect(raft.log.commit).toBe(0);
  saveLog(raft);
  expect(raft.log.commit).toBe(1);
});

test("a reply to an earlier round confirms no later read", () => {
  const raft = createRaftWithLog([]);
  const leader = electLeader(raft);
  const round = raft.requestReadRound("readQuorum");
  raft.receive(node2, { kind: "heartbeatReply", term: 1, round: round - 1, leaseStartMs: 0 });
  expect(leader.confirmedRound).toBeLessThan(round);
  expect(drainMessages(raft)).toContainEqual(expect.objectContaining({ kind: "heartbeat", round }));
  raft.receive(node2, { kind: "heartbeatReply", term: 1, round, leaseStartMs: 0 });
  expect(leader.confirmedRound).toBe(round);
});

test("a reply without a promise confirms a round, and grants no lease", () => {
  const raft = createRaftWithLog([], { usesReadLease: true });
  const leader = electLeader(raft);
  raft.tick();
  const { round, leaseStartMs } = drainMessages(raft).find(({ kind }) => kind === "heartbeat");

  raft.receive(node2, { kind: "heartbeatReply", term: 1, round, leaseStartMs: 0 });
  expect([leader.confirmedRound, leader.hasReadLease]).toEqual([round, false]);
  raft.receive(node3, { kind: "heartbeatReply", term: 1, round, leaseStartMs });
  expect(leader.hasReadLease).toBe(true);
});

test("a restarted node defers its campaign until any lease promise has expired", () => {
  const raft = createRaftWithLog([1], { uptimeMs: 100 });
  raft.campaign();
  expect(raft.takeEffects()).toEqual([{ kind: "retryCampaign" }]);
  expect(raft.promiseRemainingMs).toBe(150);
});

test("the unacknowledged bytes sent to a follower are bounded", () => {
  const raft = createRaftWithLog([]);
  electLeader(raft);
  const megabyte = Buffer.alloc(1024 * 1024);
  for (let count = 0; count < 30; count++) raft.propose(megabyte);
  expect(drainMessages(raft).flatMap(({ entries }) => entries)).toHaveLength(2 * 8);
});

test("a leader without contact to a quorum steps down", () => {
  const raft = createRaftWithLog([]);
  electLeader(raft);
  for (let tick = 0; tick < 9; tick++) raft.tick();
  expect(raft.leaderStatus).toBeDefined();
  raft.tick();
  expect(raft.leaderStatus).toBeUndefined();
});

test("a follower commits no entry that it has not verified against the leader's log", () => {
  const raft = createRaftWithLog([1, 1]);
  raft.receive(node2, { kind: "heartbeat", term: 2, round: 0, commit: 2 });
  expect(raft.log.commit).toBe(0);
  raft.receive(node2, createAppend(2, { term: 2, index: 2 }, [], 2));
  expect(raft.takeEffects()).toContainEqual({ kind: "logReverted", index: 2 });
});

test("a lagging member is sent small entries in batches of a few thousand", () => {
  const raft = createRaftWithLog(Array(20_000).fill(1));
  electLeader(raft);
  raft.receive(node2, { kind: "rejected", term: 2, index: 20_000, hint: LOG_START });
  raft.receive(node2, createAccepted(2, 0));
  const count = drainMessages(raft).flatMap(({ entries = [] }) => entries).length;
  expect(count).toBeGreaterThan(1000);
  expect(count).toBeLessThan(5000);
});

test("durable entries that are not applied yet are evicted when the cache is full", () => {
  const contents = { purged: LOG_START, lastIndex: 0, termStarts: [], commit: 0 };
  const log = new RaftLog({ ...contents, memberships: [createMembership([node1])] }, () =>
    createEntry(1, "from the store"),
  );
  const payload = Buffer.alloc(1 << 20);
  for (let index = 1; index <= 100; index++) {
    log.append(createEntry(1, index, { payload }));
    if (index !== 50) continue;
    log.takeUnstableEntries();
    log.markSubmittedStable();
  }
  log.evictCachedEntries(0);
  expect(log.getEntry(50).index).toBe("from the store");
  expect(log.getEntry(51).index).toBe(51);
});

test("empty entries count towards the cache size", () => {
  const contents = { purged: LOG_START, lastIndex: 0, termStarts: [], commit: 0 };
  const storedEntry = createEntry(1, 1);
  const log = new RaftLog({ ...contents, memberships: [createMembership([node1])] }, () => storedEntry);
  for (let index = 1; index <= 100_000; index++)
    log.append(createEntry(1, index, { payload: Buffer.alloc(0) }));
  log.takeUnstableEntries();
  log.markSubmittedStable();
  log.evictCachedEntries(0);
  expect(log.getEntry(1)).toBe(storedEntry);
  expect(log.getEntry(100_000)).not.toBe(storedEntry);
});
