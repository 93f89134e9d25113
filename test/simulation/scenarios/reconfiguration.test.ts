import { expect } from "vitest";
import { getEffectiveMembership } from "../fakes/directory.ts";
import type { Machine } from "../machine.ts";
import { put } from "../workload/commands.ts";
import { scenario, SHORT_LOG } from "./scenario.ts";

const toMemberSpecs = (...machines: Machine[]) =>
  machines.map(({ id, address }) => ({ id, endpoint: address }));
const createWeightChange = (...weights: number[]) => ({
  weights: weights.map((weight, index) => ({ id: index + 1, weight })),
});

scenario(
  "one change replaces every member, and the new members catch up before they become voters",
  { voters: 3, ...SHORT_LOG },
  async (cluster, a, b) => {
    await cluster.writeFillerKeys(a);
    const newMachines = [4, 5, 6].map((id) => cluster.addMachine(id, { join: [] }));
    for (const machine of newMachines) machine.start();
    await cluster.runFor(3000);
    expect(newMachines[0]!.getStatus().phase).toBe("waiting");

    cluster.network.faults.snapshotChunkDelayMs = 300;
    const change = b.sendRequest((node) =>
      node.reconfigure({ members: toMemberSpecs(...newMachines) }, "test"),
    );
    await cluster.waitUntil(
      "node 4 is installing a snapshot",
      () => newMachines[0]!.getStatus().installingSnapshot,
    );
    expect(cluster.getMemberIds()).toEqual([1, 2, 3]);
    await cluster.waitForResult(change);
    await cluster.waitForConvergence(newMachines);
    expect(cluster.getMemberIds()).toEqual([4, 5, 6]);
    expect(Object.keys(await cluster.readAll(newMachines[0]!))).toHaveLength(20);
  },
);

for (const [verb, change] of [
  ["removed", { remove: [1] }],
  ["demoted", { learners: [1] }],
] as [string, object][]) {
  scenario(`the leader is ${verb} with no failed call`, { voters: 3 }, async (cluster, a, b, c) => {
    const writer = cluster.startBackgroundWriter(b, c);
    await cluster.runFor(100);
    expect((await cluster.reconfigure(b, change)).value?.changed).toBe(true);
    await cluster.waitForLeaderAmong(b, c);
    await cluster.runFor(500);
    expect((await writer.stop()).errors).toEqual([]);
    expect(cluster.getMemberIds()).toEqual([2, 3]);
  });
}

scenario(
  "a dry run and a change with a stale version leave the membership unchanged",
  { voters: 5 },
  async (cluster, a, b) => {
    const { version } = cluster.membership;
    const dryRunOutcome = await cluster.reconfigure(b, { remove: [4, 5], dryRun: true });
    expect(dryRunOutcome.value?.membership).toMatchObject({ members: [{}, {}, {}], failures_tolerated: 1 });
    expect((await cluster.reconfigure(b, { remove: [5], version: version - 1 })).error).toBe(
      "VERSION_CONFLICT",
    );
    expect(cluster.membership.version).toBe(version);
    expect((await cluster.reconfigure(b, { remove: [5], version })).value?.changed).toBe(true);
  },
);

scenario(
  "an isolated leader cannot remove the others one by one",
  { voters: 5 },
  async (cluster, a, b, c, d, e) => {
    cluster.isolate(a);
    for (const { id } of [b, c, d, e])
      expect((await cluster.reconfigure(a, { remove: [id] })).error).toBeDefined();
    await cluster.expectNoWrites(a);
    await cluster.commit(b, put("k", "v"));

    cluster.heal();
    await cluster.waitForConvergence();
    expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4, 5]);
    expect(await cluster.readAll(a)).toEqual({ k: "v" });
  },
);

scenario(
  "a change that only the isolated leader logged is rolled back",
  { voters: 5 },
  async (cluster, a, b) => {
    cluster.network.holdPackets(
      ({ from, message }) =>
        from === a && message.kind === "append" && message.entries.some((entry) => entry.membership),
    );
    void a.sendRequest((node) => node.reconfigure({ remove: [2, 3, 4, 5] }, "test")).catch(() => undefined);
    await cluster.waitUntil(
      "the leader has logged the joint membership",
      () => getEffectiveMembership(a.directory).outgoing,
    );
    cluster.isolate(a);
    await cluster.expectNoWrites(a);
    await cluster.commit(b, put("k", "v"));

    cluster.heal();
    await cluster.waitForConvergence();
    expect(getEffectiveMembership(a.directory).members).toHaveLength(5);
  },
);

scenario("invalid weights and groups are rejected", { voters: 3 }, async (cluster, a) => {
  const { version } = cluster.membership;
  const overlappingChange = {
    groups: [
      { name: "x", ids: [1, 2] },
      { name: "y", ids: [2, 3] },
    ],
  };
  for (const change of [createWeightChange(-1), createWeightChange(0.5), overlappingChange]) {
    expect((await cluster.reconfigure(a, change)).error).toBe("INVALID_ARGUMENT");
  }
  for (const change of [createWeightChange(0, 0, 0), { groups: [{ name: "x", ids: [1, 2] }] }]) {
    expect((await cluster.reconfigure(a, change)).error).toBe("CHANGE_REFUSED");
  }
  expect(cluster.membership.version).toBe(version);
});

scenario(
  "weights do not change from 3/1/1 to 1/1/3 while nodes 1 and 3 are partitioned",
  { voters: 3 },
  async (cluster, a, b, c) => {
    const { value } = await cluster.reconfigure(a, createWeightChange(3, 1, 1));
    expect(value?.warnings).toEqual([expect.stringContaining("node 1 is a single point of failure")]);
    await cluster.waitForConvergence();
    cluster.isolate(a);
    for (const machine of [a, c])
      expect((await cluster.reconfigure(machine, createWeightChange(1, 1, 3))).error).toBeDefined();
    await cluster.commit(a, put("k", "v"));
    await cluster.expectNoWrites(b, c);

    cluster.heal();
    await cluster.waitForConvergence();
    await cluster.reconfigure(a, createWeightChange(1, 1, 3));
    await cluster.waitForConvergence();
    cluster.isolate(c);
    await cluster.commit(c, put("k", "later"));
    await cluster.expectNoWrites(a, b);
  },
);

scenario(
  "neither side of a partition commits during a joint change of weights",
  { voters: 3 },
  async (cluster, a, b, c) => {
    await cluster.reconfigure(a, createWeightChange(3, 1, 1));
    cluster.network.holdPackets(
      ({ to, message }) =>
        to === a && message.kind === "accepted" && !!getEffectiveMembership(c.directory).outgoing,
    );
    void a
      .sendRequest((node) => node.reconfigure(createWeightChange(1, 1, 3), "test"))
      .catch(() => undefined);
    await cluster.waitUntil("nodes 1 and 3 have logged the joint membership", () =>
      [a, c].every(({ directory }) => getEffectiveMembership(directory).outgoing),
    );
    cluster.isolate(a);
    await cluster.expectNoWrites(a, b, c);
  },
);

scenario(
  "two of three groups are a quorum, and a new node stays a learner until it is assigned to a group",
  { voters: 9 },
  async (cluster, ...machines) => {
    const groups = [[1, 2, 3], [4, 5, 6, 7, 8], [9]].map((ids, index) => ({ name: `site${index}`, ids }));
    await cluster.reconfigure(machines[0], { groups });
    await cluster.start(cluster.addMachine(10));
    expect(cluster.getMemberIds("learner")).toEqual([10]);

    for (const id of [2, 3, 6, 7]) machines[id - 1]!.crash();
    await cluster.commit(machines[0], put("k", "v"));
    machines[8].crash();
    await cluster.expectNoWrites(machines[0]);
  },
);

scenario(
  "one change replaces crashed voters, and the status reports the number of tolerated failures",
  { voters: 5 },
  async (cluster, a, b, c, d, e) => {
    expect(a.getStatus().failuresTolerated).toBe(2);
    d.crash();
    e.crash();
    const newMachines = [6, 7].map((id) => cluster.addMachine(id, { join: [] }));
    for (const machine of newMachines) machine.start();
    await cluster.runFor(5000);
    expect(a.getStatus().failuresTolerated).toBe(0);

    await cluster.reconfigure(a, { add: toMemberSpecs(...newMachines), remove: [4, 5] });
    expect(a.getStatus().failuresTolerated).toBe(2);
    b.crash();
    c.crash();
    await cluster.commit(a, put("k", "v"));
  },
);

scenario(
  "a change that its caller cancelled is not applied when a leader becomes reachable",
  { voters: 3 },
  async (cluster, a, b, c) => {
    cluster.isolate(c);
    await cluster.runFor(2000);
    let isCancelled = false;
    const change = c.sendRequest((node) => node.reconfigure({ remove: [b.id] }, "test", () => isCancelled));
    await cluster.runFor(500);
    isCancelled = true;
    cluster.heal();
    await expect(cluster.waitForResult(change)).rejects.toMatchObject({ code: "CANCELLED" });
    await cluster.waitForConvergence();
    expect(cluster.getMemberIds()).toEqual([1, 2, 3]);
  },
);
