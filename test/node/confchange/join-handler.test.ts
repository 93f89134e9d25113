import { expect, test } from "vitest";
import { createChangeRejectedError } from "../../../src/node/cluster/errors.ts";
import { JoinHandler } from "../../../src/node/confchange/join-handler.ts";
import { createMember, createMembership } from "../../raft/members.ts";
import { node1, node2 } from "../../raft/raft-driver.ts";
import { createReport } from "../peer-reports.ts";

const createJoiner = (id, fields = {}) =>
  createReport(id, { incarnation: "new-disk", clusterId: "", directory: "empty", ...fields });
const MOVED = { addresses: { raft: "moved:1" } };

/**
 * Creates the handler of node 1. `respondents` reply to probes of their addresses, `runningIds` reply to probes of a
 * member, and `reachableIds` were in contact recently.
 */
function createHandler(
  joiner,
  {
    members = [node1, node2],
    evictedMembers = [],
    respondents = [joiner],
    runningIds = [],
    reachableIds = [],
  } = {},
) {
  const log = { membership: createMembership(members, { evictedMembers }) };
  const handler = new JoinHandler({
    raft: { self: node1, log },
    peers: {
      clusterId: "cluster",
      getAddress: ({ addresses }) => addresses.raft,
      isReachable: ({ id }) => reachableIds.includes(id),
    },
    disk: { identity: { bootstrapSource: { fingerprint: "backup" } } },
    settings: { addresses: node1.addresses },
    prober: {
      probeAddress: async (address) =>
        respondents.find(({ addresses }) => addresses.raft === address) ??
        Promise.reject(new Error("connection refused")),
      probeNode: async ({ id }) => (runningIds.includes(id) ? createReport(id) : undefined),
    },
    proposer: { proposeChange: async ({ plan }) => (log.membership = plan(log.membership)) },
    upgrader: {
      checkSupportsClusterVersion: ({ maxClusterVersion }) => {
        if (maxClusterVersion < 2) throw createChangeRejectedError("cluster version 2 is unsupported");
      },
    },
  });
  return { log, admitJoiner: (learner = false) => handler.admitNode(joiner, learner, "test") };
}

const weightedNode3 = createMember(3, { weight: 5, group: "east" });

test.each([
  ["a new node joins without a vote", {}, false, { role: "joining", weight: 1 }],
  ["a new node may join as a learner", {}, true, { role: "learner" }],
  [
    "a new node awaits a group if the voters have groups",
    { members: [createMember(1, { group: "east" })] },
    false,
    { role: "learner", awaitsGroup: true },
  ],
  [
    "a voter's new incarnation inherits its weight and group",
    { members: [node1, weightedNode3] },
    true,
    { role: "joining", weight: 5, group: "east" },
  ],
  [
    "a learner's new incarnation stays a learner",
    { members: [node1, createMember(3, { role: "learner" })] },
    false,
    { role: "learner" },
  ],
  [
    "an evicted voter rejoins suspended",
    { evictedMembers: [weightedNode3] },
    false,
    { role: "learner", suspended: true, weight: 5 },
  ],
])("%s", async (_, options, learner, expected) => {
  const { log, admitJoiner } = createHandler(createJoiner(3), options);
  await admitJoiner(learner);
  expect(log.membership.members.filter(({ id }) => id === 3)).toMatchObject([
    { incarnation: "new-disk", ...expected },
  ]);
  expect(log.membership.evictedMembers).toEqual([]);
});

test("a node that was restored from the cluster's own backup is admitted", async () => {
  const { log, admitJoiner } = createHandler(createJoiner(3, { sourceFingerprint: "backup" }));
  await admitJoiner();
  expect(log.membership.members.map(({ id }) => id)).toEqual([1, 2, 3]);
});

test("a repeated join changes nothing, even if it requests the learner role", async () => {
  const { log, admitJoiner } = createHandler(createReport(2));
  const { membership } = log;
  await admitJoiner(true);
  expect(log.membership).toBe(membership);
});

test("a member that has changed address remains a voter", async () => {
  const { log, admitJoiner } = createHandler(createReport(2, MOVED));
  await admitJoiner();
  expect(log.membership.members).toEqual([node1, { ...node2, ...MOVED }]);
});

test.each([
  ["is unreachable", createJoiner(3), { respondents: [] }, "CHANGE_REFUSED"],
  [
    "advertises the address of another id",
    createJoiner(3, MOVED),
    { respondents: [createJoiner(4, MOVED)] },
    "CHANGE_REFUSED",
  ],
  [
    "advertises the address of another incarnation",
    createJoiner(3),
    { respondents: [createReport(3)] },
    "CHANGE_REFUSED",
  ],
  ["has another cluster's data", createReport(3, { clusterId: "other" }), {}, "WRONG_CLUSTER"],
  ["was restored from another backup", createJoiner(3, { sourceFingerprint: "other" }), {}, "WRONG_CLUSTER"],
  ["has a log of another epoch", createReport(3, { epoch: 1 }), {}, "CHANGE_REFUSED"],
  ["does not support the cluster version", createJoiner(3, { maxClusterVersion: 1 }), {}, "CHANGE_REFUSED"],
  ["has the leader's id", createJoiner(1, MOVED), {}, "INVALID_CONFIG"],
  ["has a running member's id", createJoiner(2, MOVED), { runningIds: [2] }, "INVALID_CONFIG"],
  ["has a recently active member's id", createJoiner(2, MOVED), { reachableIds: [2] }, "CHANGE_REFUSED"],
])("a node that %s is rejected", async (_, joiner, options, code) => {
  const { log, admitJoiner } = createHandler(joiner, options);
  await expect(admitJoiner()).rejects.toMatchObject({ code });
  expect(log.membership.members).toEqual([node1, node2]);
});
