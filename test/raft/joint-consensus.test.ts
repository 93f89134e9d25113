import { expect, test } from "vitest";
import { createMember, createMembership } from "./members.ts";
import {
  acknowledgeLog,
  createAccepted,
  createLeader,
  createRaftWithLog,
  drainMessages,
  electLeader,
  node1,
  node2,
  node3,
} from "./raft-driver.ts";

const [node4, node5] = [createMember(4), createMember(5)];
const OLD_VOTERS = [node1, node2, node3];
const NEW_VOTERS = [node1, node4, node5];
const JOINT_MEMBERSHIP = createMembership(NEW_VOTERS, { outgoing: OLD_VOTERS });

/** Creates a leader of `OLD_VOTERS` that has appended the change to `members` at index 2. */
function createLeaderWithChange(members) {
  const raft = createLeader();
  raft.proposeConfChange(createMembership(members));
  return raft;
}

const QUORUM_CASES = [
  { name: "all old voters", voters: [node2, node3], isQuorum: false },
  { name: "all new voters", voters: [node4, node5], isQuorum: false },
  { name: "a majority of each voter set", voters: [node3, node4], isQuorum: true },
];

test.each(QUORUM_CASES)("$name commit a joint entry: $isQuorum", ({ voters, isQuorum }) => {
  const raft = createLeaderWithChange(NEW_VOTERS);
  acknowledgeLog(raft, voters);
  expect(raft.log.commit).toBe(isQuorum ? 2 : 1);
});

test.each(QUORUM_CASES)("$name elect a leader in the joint state: $isQuorum", ({ voters, isQuorum }) => {
  const raft = createRaftWithLog([1], { membership: JOINT_MEMBERSHIP });
  expect(electLeader(raft, voters) !== undefined).toBe(isQuorum);
});

test("a candidate requests the votes of both voter sets", () => {
  const raft = createRaftWithLog([1], { membership: JOINT_MEMBERSHIP });
  raft.campaign();
  expect(
    raft
      .takeEffects()
      .map(({ to }) => to.id)
      .toSorted(),
  ).toEqual([2, 3, 4, 5]);
});

test.each([
  ["adding a voter", [...OLD_VOTERS, node4], OLD_VOTERS],
  ["removing a voter", [node1, node2], OLD_VOTERS],
  ["changing a weight", [node1, node2, createMember(3, { weight: 2 })], OLD_VOTERS],
  ["adding a learner", [...OLD_VOTERS, createMember(4, { role: "learner" })], undefined],
])("a change is joint only if it affects the quorums: %s", (_, members, outgoing) => {
  expect(createLeaderWithChange(members).log.membership).toMatchObject({ version: 2, members, outgoing });
});

test("the leader leaves the joint state once it is committed, and then needs only the new voters", () => {
  const raft = createLeaderWithChange(NEW_VOTERS);
  acknowledgeLog(raft, [node2, node4]);
  expect(raft.log.membership).toMatchObject({ version: 3, members: NEW_VOTERS, outgoing: undefined });
  acknowledgeLog(raft, [node2, node3]);
  expect(raft.log.committedMembership.version).toBe(2);
  acknowledgeLog(raft, [node4]);
  expect(raft.log.committedMembership.version).toBe(3);
});

test("a new leader completes its predecessor's change", () => {
  const raft = createRaftWithLog([1], { membership: JOINT_MEMBERSHIP });
  electLeader(raft, [node2, node4]);
  expect(raft.log.membership.outgoing).toEqual(OLD_VOTERS);
  acknowledgeLog(raft, [node2, node4]);
  expect(raft.log.membership).toMatchObject({ members: NEW_VOTERS, outgoing: undefined });
});

test("a leader that removes itself does not count towards the new quorum", () => {
  const raft = createLeaderWithChange([node2, node3]);
  acknowledgeLog(raft, [node2]);
  expect(raft.log.commit).toBe(1);
  acknowledgeLog(raft, [node3]);
  expect(raft.log.commit).toBe(2);
});

test.each([
  ["removal", [node2, node3]],
  ["demotion", [createMember(1, { role: "learner" }), node2, node3]],
])("a leader transfers leadership once its own %s is committed", (_, members) => {
  const raft = createLeaderWithChange(members);
  raft.receive(node3, { kind: "heartbeatReply", term: 1, round: 1, leaseStartMs: 0 });
  acknowledgeLog(raft, [node2, node3]);
  expect(raft.leaderStatus.canPropose).toBe(true);
  acknowledgeLog(raft, [node2, node3]);
  expect(raft.leaderStatus.canPropose).toBe(false);
  expect(drainMessages(raft, node3)).toContainEqual({ kind: "takeOver", term: 1 });
});

test("a removed leader without a transfer target steps down, and does not campaign", () => {
  const raft = createLeaderWithChange([node2, node3]);
  acknowledgeLog(raft, [node2, node3]);
  acknowledgeLog(raft, [node2, node3]);
  raft.tick();
  raft.campaign();
  expect([raft.leaderStatus, raft.isCandidate]).toEqual([undefined, false]);
});

test.each([
  ["joint", 0],
  ["final", 1],
])("a second change is rejected while the %s membership is uncommitted", (_, commitCount) => {
  const raft = createLeaderWithChange(NEW_VOTERS);
  for (let count = 0; count < commitCount; count++) acknowledgeLog(raft, [node2, node4]);
  expect(() => raft.proposeConfChange(createMembership(OLD_VOTERS))).toThrow("already in progress");
  for (let count = commitCount; count < 2; count++) acknowledgeLog(raft, [node2, node4]);
  expect(raft.proposeConfChange(createMembership(OLD_VOTERS))).toBe(4);
});

test("a new leader allows no change until it has committed an entry of its term", () => {
  const raft = createRaftWithLog([1], { commit: 1 });
  const leader = electLeader(raft);
  raft.receive(node2, createAccepted(2, 1));
  expect(leader.canProposeConfChange).toBe(false);
  acknowledgeLog(raft);
  expect(leader.canProposeConfChange).toBe(true);
});
