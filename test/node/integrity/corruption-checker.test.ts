import { expect, test } from "vitest";
import { CorruptionChecker } from "../../../src/node/integrity/corruption-checker.ts";
import { createLeader, node2 } from "../../raft/raft-driver.ts";
import { createReport } from "../peer-reports.ts";

function createChecker(reports = []) {
  const raft = createLeader();
  const quarantineReasons = [];
  const checker = new CorruptionChecker({
    raft,
    settings: { release: "2.0.0" },
    timestamper: { createCommandPayload: ({ kind }) => Buffer.from(kind) },
    appliedState: { machine: { digestCheckpoint: { index: 5, digest: "local" } } },
    prober: { getRecentResults: () => reports.map((report) => ({ report })) },
    quarantineDataDirectory: (reason) => quarantineReasons.push(reason),
  });
  return { raft, checker, quarantineReasons };
}

const createMismatchedReport = (id, fields = {}) =>
  createReport(id, { digest: { index: 5, digest: "other" }, ...fields });

test("a node is quarantined if a quorum of its release agrees on another digest", () => {
  const { checker, quarantineReasons } = createChecker([
    createMismatchedReport(2),
    createMismatchedReport(3),
  ]);
  checker.checkAgainstPeers();
  expect(quarantineReasons).toEqual([{ kind: "damaged", reason: expect.stringContaining("index 5") }]);
});

test.each([
  ["has the local digest", { digest: { index: 5, digest: "local" } }, [2]],
  ["has a third digest", { digest: { index: 5, digest: "third" } }, [2, 3]],
  ["has a digest at another index", { digest: { index: 6, digest: "other" } }, [2]],
  ["has no digest", { digest: undefined }, [2]],
  ["is in another epoch", { epoch: 1 }, [2]],
  ["runs another release", { release: "1.0.0" }, [2, 3]],
  ["is not the voter's incarnation", { incarnation: "other-disk" }, [2, 3]],
])("a peer that %s does not complete a quorum against the local digest", (_, fields, mismatchedIds) => {
  const { checker, quarantineReasons } = createChecker([
    createMismatchedReport(2),
    createMismatchedReport(3, fields),
  ]);
  checker.checkAgainstPeers();
  expect(quarantineReasons).toEqual([]);
  expect(checker.getMismatchedPeers().map(({ id }) => id)).toEqual(mismatchedIds);
});

test("a quorum of another release does not cause a quarantine", () => {
  const { checker, quarantineReasons } = createChecker(
    [2, 3].map((id) => createMismatchedReport(id, { release: "3.0.0" })),
  );
  checker.checkAgainstPeers();
  expect(quarantineReasons).toEqual([]);
});

test("digests are requested again only after the log has grown", () => {
  const { raft, checker } = createChecker();
  checker.requestDigests();
  checker.requestDigests();
  raft.propose(Buffer.from("write"));
  checker.requestDigests();
  expect(raft.takeUnstableEntries().map(({ payload }) => `${payload}`)).toEqual([
    "noteDigest",
    "write",
    "noteDigest",
  ]);
});

test("no digests are requested during a leadership transfer", () => {
  const { raft, checker } = createChecker();
  raft.transferLeadership(node2);
  checker.requestDigests();
  expect(raft.takeUnstableEntries()).toEqual([]);
});
