import { expect, test } from "vitest";
import { checkMembership, checkRequest, planChange } from "../../../src/node/confchange/plan.ts";
import { describeSinglePointsOfFailure } from "../../../src/node/confchange/membership-report.ts";
import { createMember, createMembership } from "../../raft/members.ts";

const threeVoters = createMembership([createMember(1), createMember(2), createMember(3)]);

function planAndValidate(change, current = threeVoters, found = []) {
  checkRequest(change);
  const nextMembership = planChange(current, change, found);
  checkMembership(nextMembership);
  return nextMembership;
}

const summarizeMembers = ({ members }) =>
  members.map(({ id, role, weight, group }) => `${id} ${role} ${weight} ${group}`.trim());

test("several changes produce one new membership", () => {
  const change = {
    add: [{ id: 4, endpoint: "node4:1" }],
    remove: [1],
    learners: [2],
    weights: [{ id: 4, weight: 2 }],
  };
  expect(summarizeMembers(planAndValidate(change, threeVoters, [createMember(4)]))).toEqual([
    "2 learner 1",
    "3 voter 1",
    "4 voter 2",
  ]);
});

test("a full member list preserves the weights and groups of the remaining members", () => {
  const current = createMembership([1, 2, 3].map((id) => createMember(id, { weight: id, group: "east" })));
  const members = [
    { id: 2, endpoint: "node2:1" },
    { id: 3, endpoint: "node3:1", learner: true },
  ];
  expect(summarizeMembers(planAndValidate({ members }, current))).toEqual([
    "2 voter 2 east",
    "3 learner 3 east",
  ]);
});

test("assigning a group promotes a learner with awaitsGroup, and no other learner", () => {
  const waitingMembers = [
    createMember(2, { role: "learner", awaitsGroup: true }),
    createMember(3, { role: "learner" }),
  ];
  const current = createMembership([createMember(1, { group: "a" }), ...waitingMembers]);
  const nextMembership = planAndValidate({ groups: [{ name: "a", ids: [2, 3] }] }, current);
  expect(summarizeMembers(nextMembership)).toEqual(["1 voter 1 a", "2 voter 1 a", "3 learner 1 a"]);
});

test.each([
  [{ weights: [{ id: 1, weight: -1 }] }, "cannot have weight -1"],
  [{ weights: [{ id: 1, weight: 0.5 }] }, "cannot have weight 0.5"],
  [{ weights: [1, 2, 3].map((id) => ({ id, weight: 0 })) }, "every voter would have weight 0"],
  [
    {
      groups: [
        { name: "a", ids: [1, 2] },
        { name: "b", ids: [2, 3] },
      ],
    },
    "node 2 is put in a group more than once",
  ],
  [{ groups: [{ name: "a", ids: [1, 2] }] }, "voter 3 would be in no group"],
  [{ groups: [{ name: "a b", ids: [1, 2, 3] }] }, "is not a group name"],
  [{ remove: [1, 2, 3] }, "the last voter"],
  [{ remove: [1], voters: [1] }, "node 1 is not a member after this change"],
  [{ voters: [1], learners: [1] }, "given a role more than once"],
  [{ members: [], remove: [1] }, "not both"],
])("%j is rejected", (change, message) => {
  expect(() => planAndValidate(change)).toThrow(message);
});

test("a voter that is in every quorum is reported as a single point of failure", () => {
  expect(describeSinglePointsOfFailure(threeVoters)).toEqual([]);
  expect(describeSinglePointsOfFailure(planAndValidate({ weights: [{ id: 1, weight: 3 }] }))).toEqual([
    expect.stringMatching(/^node 1 /),
  ]);
});
