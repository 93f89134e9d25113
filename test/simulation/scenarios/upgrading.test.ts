import { expect } from "vitest";
import type { MetaNode } from "../../../src/node/node.ts";
import type { Machine } from "../machine.ts";
import { captureOutcome } from "../workload/client.ts";
import { put } from "../workload/commands.ts";
import { NEW_RELEASE, OLD_RELEASE, scenario, SHORT_LOG, type ScenarioCluster } from "./scenario.ts";

const getClusterVersion = (machine: Machine) => machine.getStatus().state.clusterVersion;

function waitForVersion2(cluster: ScenarioCluster, ...machines: Machine[]) {
  return cluster.waitUntil("the cluster version is 2", () =>
    machines.every((machine) => getClusterVersion(machine) === 2),
  );
}

scenario(
  "the cluster version increases when the last member is upgraded, and no earlier",
  { voters: 3, ...OLD_RELEASE },
  async (cluster, a, b, c) => {
    const learner = cluster.addMachine(4, { learner: true });
    await cluster.start(learner);
    for (const machine of [a, b, c]) await cluster.restartWith(machine, NEW_RELEASE);
    await cluster.runFor(5000);
    expect([a, b, c].map(getClusterVersion)).toEqual([1, 1, 1]);
    expect(a.getStatus().peers.map(({ release }) => release)).toEqual(["0.2.0", "0.2.0", "0.1.0"]);
    expect(await cluster.upgrade(a)).toEqual({ error: "CHANGE_REFUSED" });

    await cluster.restartWith(learner, NEW_RELEASE);
    await waitForVersion2(cluster, a, b, c, learner);
  },
);

scenario(
  "one member without auto_upgrade defers the upgrade to an operator, who may send the request to a follower",
  { voters: 3, ...OLD_RELEASE },
  async (cluster, a, b, c) => {
    await cluster.restartWith(c, { ...NEW_RELEASE, autoUpgrade: false });
    for (const machine of [a, b]) await cluster.restartWith(machine, NEW_RELEASE);
    await cluster.elect(a);
    await cluster.runFor(5000);
    expect(getClusterVersion(a)).toBe(1);

    expect(await cluster.upgrade(b)).toEqual({ value: { changed: true, cluster_version: 2 } });
    expect(await cluster.upgrade(c)).toEqual({ value: { changed: false, cluster_version: 2 } });
    await waitForVersion2(cluster, a, b, c);
  },
);

scenario(
  "a member that stopped recently blocks the upgrade, because it may restart with an older release",
  { voters: 3, autoUpgrade: false },
  async (cluster, a, b, c) => {
    await cluster.runFor(2000);
    c.crash();
    expect(await cluster.upgrade(a)).toEqual({ error: "CHANGE_REFUSED" });
    await cluster.reconfigure(a, { remove: [c.id] });
    expect(await cluster.upgrade(b)).toEqual({ value: { changed: true, cluster_version: 2 } });
  },
);

scenario(
  "a node of an older release can neither join nor be added at version 2",
  { voters: 3 },
  async (cluster, a) => {
    await waitForVersion2(cluster, a);
    const outdatedMachine = cluster.addMachine(4, OLD_RELEASE);
    outdatedMachine.start();
    await cluster.runFor(5000);
    expect(await cluster.reconfigure(a, { add: [{ id: 4, endpoint: outdatedMachine.address }] })).toEqual({
      error: "CHANGE_REFUSED",
    });
    expect(cluster.isMember(outdatedMachine)).toBe(false);

    await cluster.restartWith(outdatedMachine, NEW_RELEASE);
    expect(getClusterVersion(outdatedMachine)).toBe(2);
  },
);

scenario(
  "when an older node's join races with the upgrade, exactly one of them succeeds",
  { voters: 3, autoUpgrade: false },
  async (cluster, a, b, c) => {
    const outcomes = new Set<boolean>();
    for (const { drive } of [a, b, c]) drive.latencyMs = 20;
    const outdatedMachine = cluster.addMachine(4, { ...OLD_RELEASE, join: [] });
    outdatedMachine.start();
    await cluster.runFor(100);
    const change = { add: [{ id: 4, endpoint: outdatedMachine.address, learner: true }] };
    // Each iteration starts the upgrade 0.5 ms earlier relative to the join, until the upgrade is committed first.
    for (let upgradeDelayMs = 20; getClusterVersion(a) === 1; upgradeDelayMs -= 0.5) {
      const startAfter = (delayMs: number, call: (node: MetaNode) => Promise<unknown>) =>
        cluster.simulation.scheduler
          .sleep(Math.max(0, delayMs))
          .then(() => captureOutcome(a.sendRequest(call)));
      const [upgraded, added] = await cluster.waitForResult(
        Promise.all([
          startAfter(upgradeDelayMs, (node) => node.upgradeCluster("test")),
          startAfter(-upgradeDelayMs, (node) => node.reconfigure(change, "test")),
        ]),
      );
      expect([upgraded.error, added.error].filter(Boolean)).toEqual(["CHANGE_REFUSED"]);
      outcomes.add(added.error === undefined);
      await cluster.reconfigure(a, { remove: [4] });
      await cluster.runFor(3000);
    }
    expect(outcomes).toEqual(new Set([true, false]));
  },
);

scenario(
  "a member that catches up from a snapshot receives the cluster version in that snapshot",
  { voters: 3, ...SHORT_LOG },
  async (cluster, a) => {
    await waitForVersion2(cluster, a);
    await cluster.writeFillerKeys(a);
    const joiner = cluster.addMachine(4);
    await cluster.start(joiner);
    await cluster.commit(joiner, put("k", "v"));
    expect([joiner.directory.purged.index > 0, getClusterVersion(joiner)]).toEqual([true, 2]);
  },
);

scenario(
  "an upgrade whose leader crashes after replicating it is not reported as rejected",
  { voters: 3, autoUpgrade: false },
  async (cluster, a, b, c) => {
    await cluster.runFor(2000);
    for (const { drive } of [b, c]) drive.latencyMs = 20;
    const { index } = a.getStatus().lastLog;
    const upgradeOutcome = captureOutcome(b.sendRequest((node) => node.upgradeCluster("test")));
    await cluster.waitUntil("both followers have the entry", () =>
      [b, c].every((machine) => machine.getStatus().lastLog.index > index),
    );
    a.crash();
    expect(await cluster.waitForResult(upgradeOutcome)).toMatchObject({ value: { cluster_version: 2 } });
  },
);
