import { expect, test } from "vitest";
import { createMemberViews } from "../../src/admin-api/member-views.ts";

function getLagsOnNodeOne(status) {
  const members = [1, 2, 3].map((id) => ({ id, role: "voter", addresses: { raft: `m${id}:1` } }));
  const commonFields = {
    identity: { id: 1 },
    membership: { members },
    commitIndex: 9000,
    applied: { index: 8999 },
  };
  return createMemberViews({ ...commonFields, ...status }).map(({ lag }) => lag);
}

test("on the leader, lag is the commit index minus the match index, and null for a peer that never responded", () => {
  const peers = [{ id: 2, matched: { index: 8990 }, appliedIndex: 5000 }, { id: 3 }];
  expect(getLagsOnNodeOne({ role: "leader", leader: { id: 1 }, peers })).toEqual([1, 10, null]);
});

test("a follower does not count the age of its peers' reports as lag", () => {
  const peers = [
    { id: 2, appliedIndex: 5000 },
    { id: 3, appliedIndex: 4990 },
  ];
  expect(getLagsOnNodeOne({ role: "follower", leader: { id: 2 }, peers })).toEqual([1, 0, 10]);
});
