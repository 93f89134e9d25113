import { expect, test } from "vitest";
import { AckedIndexTracker } from "../../../src/node/integrity/acked-index-tracker.ts";
import {
  createAccepted,
  createLeader,
  createRaftWithLog,
  node2,
  node3,
  saveLog,
} from "../../raft/raft-driver.ts";
import { createReport } from "../peer-reports.ts";

function createTracker({
  raft = createRaftWithLog([1, 1, 1], { commit: 2 }),
  ackedIndexes = {},
  quarantineReason = undefined,
} = {}) {
  const quarantineReasons = [];
  const tracker = new AckedIndexTracker({
    raft,
    disk: { quarantineReason },
    localMetadata: { values: { ackedIndexes } },
    quarantineDataDirectory: (reason) => quarantineReasons.push(reason),
  });
  return { tracker, quarantineReasons };
}

test("only entries that are both committed and durable on a member count", () => {
  const raft = createLeader();
  const { tracker } = createTracker({ raft });
  raft.propose(Buffer.alloc(0));
  raft.receive(node2, createAccepted(1, 2));
  expect(tracker.getAckedIndexes()).toEqual({ "disk-1": 1, "disk-2": 1, "disk-3": 0 });
  raft.receive(node3, createAccepted(1, 2));
  expect(tracker.getAckedIndexes()).toEqual({ "disk-1": 1, "disk-2": 2, "disk-3": 2 });
  saveLog(raft);
  expect(tracker.getAckedIndexes()["disk-1"]).toBe(2);
});

test("stored and reported indexes merge to their maximum, for current members only", () => {
  const { tracker } = createTracker({ ackedIndexes: { "disk-2": 7, "disk-3": 4, "disk-8": 1 } });
  tracker.onPeerReport(createReport(2, { ackedIndexes: { "disk-2": 5, "disk-3": 6, "disk-9": 1 } }));
  expect(tracker.getAckedIndexes()).toEqual({ "disk-1": 2, "disk-2": 7, "disk-3": 6 });
});

test.each([
  [3, []],
  [4, [{ kind: "damaged", reason: expect.stringContaining("entry 4") }]],
])(
  "a log that ends at index 3 is quarantined only if a peer reports a higher index: %i",
  (index, expected) => {
    const { tracker, quarantineReasons } = createTracker();
    tracker.onPeerReport(createReport(2, { ackedIndexes: { "disk-1": index } }));
    expect(quarantineReasons).toEqual(expected);
  },
);

test.each([
  ["comes from another epoch", 1, undefined],
  ["reaches a node with unusable data", 0, { kind: "damaged", reason: "test" }],
])("a report that %s is ignored", (_, epoch, quarantineReason) => {
  const { tracker, quarantineReasons } = createTracker({ quarantineReason });
  tracker.onPeerReport(createReport(2, { epoch, ackedIndexes: { "disk-1": 9, "disk-2": 9 } }));
  expect(quarantineReasons).toEqual([]);
  expect(tracker.getAckedIndexes()["disk-2"]).toBe(0);
});
