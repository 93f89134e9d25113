import { expect, test } from "vitest";
import { ClusterUpgrader } from "../../../src/node/confchange/cluster-upgrader.ts";
import { createMembership } from "../../raft/members.ts";
import { acknowledgeLog, createLeader, electLeader, node1, node2, node3 } from "../../raft/raft-driver.ts";
import { createReport } from "../peer-reports.ts";

/** Creates the upgrader of a leader that supports version 3, in a cluster at version 1. */
function createUpgrader({ isCommitting = true, autoUpgrade = true } = {}) {
  const raft = createLeader();
  const machine = { clusterVersion: 1 };
  const reports = { 2: createReport(2, { maxClusterVersion: 3 }), 3: createReport(3) };
  const cachedReports = { ...reports };
  const proposedVersions = [];
  const upgrader = new ClusterUpgrader({
    raft,
    peers: { getOtherMembers: () => [node2, node3] },
    scheduler: {
      waitUntil: async (condition) => {
        if (isCommitting)
          machine.clusterVersion = JSON.parse(raft.log.getEntry(raft.log.lastIndex).payload).version;
        return condition();
      },
    },
    logger: { info: () => {} },
    settings: { autoUpgrade, heartbeatMs: 100, maxClusterVersion: 3, release: "3.0.0" },
    timestamper: {
      createCommandPayload: (command) => {
        proposedVersions.push(command.version);
        return Buffer.from(JSON.stringify(command));
      },
    },
    appliedState: { machine, position: { applied: raft.log.last } },
    prober: {
      getProbeResult: ({ id }) => ({ report: cachedReports[id] }),
      probeNode: async ({ id }) => reports[id],
    },
  });
  return { raft, machine, reports, proposedVersions, upgrader };
}

test("the cluster version is raised to the highest version that all members support", async () => {
  const { machine, upgrader } = createUpgrader();
  expect(await upgrader.upgrade("test")).toEqual({ changed: true, cluster_version: 2 });
  expect(machine.clusterVersion).toBe(2);
});

test("a cluster at the leader's highest version is unchanged", async () => {
  const { machine, upgrader } = createUpgrader();
  machine.clusterVersion = 3;
  expect(await upgrader.upgrade("test")).toEqual({ changed: false, cluster_version: 3 });
});

test.each([
  ["is unreachable", undefined],
  ["was downgraded after its last report", createReport(3, { maxClusterVersion: 1 })],
])("a member that %s prevents the upgrade", async (_, report) => {
  const { reports, proposedVersions, upgrader } = createUpgrader();
  reports[3] = report;
  await expect(upgrader.upgrade("test")).rejects.toMatchObject({
    code: "CHANGE_REFUSED",
    message: expect.stringContaining("node 3"),
  });
  await upgrader.upgradeIfAllowed();
  expect(proposedVersions).toEqual([]);
});

test.each([
  ["leadership is lost", (raft) => raft.stepDown()],
  [
    "a membership change commits",
    (raft) => {
      raft.proposeConfChange(createMembership([node1, node2, node3]));
      acknowledgeLog(raft);
    },
  ],
])("nothing is proposed if %s during the probes", async (_, interrupt) => {
  const { raft, proposedVersions, upgrader } = createUpgrader();
  const outcome = upgrader.upgrade("test");
  interrupt(raft);
  await expect(outcome).rejects.toMatchObject({ code: "UNAVAILABLE" });
  expect(proposedVersions).toEqual([]);
});

test("an upgrade needs a leader that has applied an entry of its term", async () => {
  const { raft, upgrader } = createUpgrader();
  raft.stepDown();
  await expect(upgrader.upgrade("test")).rejects.toMatchObject({ code: "NOT_LEADER" });
  electLeader(raft);
  acknowledgeLog(raft);
  await expect(upgrader.upgrade("test")).rejects.toMatchObject({ code: "UNAVAILABLE" });
});

test("an uncommitted version is proposed once, and already excludes older nodes", async () => {
  const { proposedVersions, upgrader } = createUpgrader({ isCommitting: false });
  const checkNode = (maxClusterVersion) => () =>
    upgrader.checkSupportsClusterVersion(createReport(4, { maxClusterVersion }));
  expect(checkNode(1)).not.toThrow();
  for (let attempt = 0; attempt < 2; attempt++)
    await expect(upgrader.upgrade("test")).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
  expect(proposedVersions).toEqual([2]);
  expect(checkNode(1)).toThrow(expect.objectContaining({ code: "CHANGE_REFUSED" }));
  expect(checkNode(2)).not.toThrow();
});

test.each([
  [true, true, 2],
  [false, true, 1],
  [true, false, 1],
])(
  "with autoUpgrade %s on the leader and %s on a member, the version becomes %i",
  async (onLeader, onMember, expected) => {
    const { machine, reports, upgrader } = createUpgrader({ autoUpgrade: onLeader });
    reports[3] = createReport(3, { autoUpgrade: onMember });
    await upgrader.upgradeIfAllowed();
    expect(machine.clusterVersion).toBe(expected);
  },
);
