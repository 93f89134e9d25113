import { expect, test } from "vitest";
import { LocalMembershipState } from "../../../src/node/cluster/local-membership-state.ts";
import { createMember, createMembership } from "../../raft/members.ts";
import { node1, node2, node3 } from "../../raft/raft-driver.ts";
import { createReport } from "../peer-reports.ts";

const createVersion = (version, members = [node1, node2], mode = "recover") =>
  createMembership(members, { version, epoch: 1, watchdog: { mode, paused: false } });

function createState(committedMembership = createVersion(5), membership = committedMembership) {
  const log = { committedMembership, membership };
  return { log, state: new LocalMembershipState({ self: node1, log }) };
}

function createMembershipReport({ version, epoch = 1, members = [node1, node2], isInRecoverMode = true }) {
  return createReport(2, {
    membership: { version, epoch, members: members.map(({ incarnation }) => incarnation) },
    newestMembership: { version, epoch, isInRecoverMode },
    knownIds: members.map(({ id }) => id),
  });
}

test.each([
  ["a voter", node1, true, true],
  ["a learner", createMember(1, { role: "learner" }), true, true],
  ["joining", createMember(1, { role: "joining" }), true, false],
  ["another incarnation", createMember(1, { incarnation: "old-disk" }), false, false],
])("the state of a node that is listed as %s", (_, member, isInMembership, isMember) => {
  const { state } = createState(createVersion(5, [member, node2]));
  state.onCaughtUp();
  expect(state).toMatchObject({ isInMembership, isMember, hasServed: isMember, mustJoin: !isMember });
});

test("an uncommitted removal has no effect", () => {
  expect(createState(createVersion(5), createVersion(6, [node2])).state.isMember).toBe(true);
});

test.each([
  ["a newer membership without this node", { version: 6, members: [node2] }, true],
  ["an older membership without this node", { version: 4, members: [node2] }, false],
  ["a newer membership with this node", { version: 6 }, false],
  ["a membership of another epoch", { version: 6, epoch: 2, members: [node2] }, false],
])("whether a report of %s means removal", (_, fields, wasRemoved) => {
  const { state } = createState();
  state.onPeerReport(createMembershipReport(fields));
  expect(state).toMatchObject({ wasRemoved, isMember: !wasRemoved, mustJoin: wasRemoved });
});

test("a removal persists after a stale report, and is cleared by a newer local membership", () => {
  const { log, state } = createState();
  for (const version of [7, 4]) state.onPeerReport(createMembershipReport({ version, members: [node2] }));
  expect(state.wasRemoved).toBe(true);
  log.committedMembership = log.membership = createVersion(8);
  expect(state.wasRemoved).toBe(false);
});

test("a node that is removed after it has served does not rejoin", () => {
  const { state } = createState();
  state.onCaughtUp();
  state.onPeerReport(createMembershipReport({ version: 6, members: [node2] }));
  expect(state).toMatchObject({ wasRemoved: true, mustJoin: false });
});

test.each([
  [{ epoch: 1, version: 4 }, { epoch: 1, version: 5 }, [1, 2]],
  [{ epoch: 1, version: 6 }, { epoch: 1, version: 6 }, [1, 2, 3]],
  [{ epoch: 2, version: 1 }, { epoch: 2, version: 1 }, [1, 2, 3]],
])("after a report of %j, the newest membership is %j and the known ids are %j", (reported, newest, ids) => {
  const { state } = createState();
  state.onPeerReport(createMembershipReport({ ...reported, members: [node1, node3] }));
  expect(state.getNewestMembership()).toMatchObject(newest);
  expect(state.getKnownIds()).toEqual(ids);
});

test("an uncommitted change out of recover mode makes the mode uncertain", () => {
  const { state } = createState(createVersion(5), createVersion(6, undefined, "alert"));
  expect([state.isRecoverModeCertain, state.getNewestMembership().isInRecoverMode]).toEqual([false, false]);
});

test.each([
  [4, true, true],
  [5, false, true],
  [6, false, false],
])(
  "after a reported change out of recover mode at version %i, certainty is %s, and %s once caught up",
  (version, before, after) => {
    const { state } = createState();
    state.onPeerReport(createMembershipReport({ version, isInRecoverMode: false }));
    expect(state.isRecoverModeCertain).toBe(before);
    state.onCaughtUp();
    expect(state.isRecoverModeCertain).toBe(after);
  },
);
