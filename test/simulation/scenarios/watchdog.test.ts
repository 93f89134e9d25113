import { expect } from "vitest";
import type { Machine } from "../machine.ts";
import { put } from "../workload/commands.ts";
import { LockWorkload } from "../workload/lock-workload.ts";
import { Workload } from "../workload/workload.ts";
import { getAlarmKinds, RECOVER_MODE, scenario, createWatchdogSettings } from "./scenario.ts";

scenario("by default the watchdog only raises alarms", { voters: 5 }, async (cluster, a, b, c, d, e) => {
  const { version } = cluster.membership;
  cluster.isolate(d, e);
  await cluster.runFor(20_000);
  await cluster.commit(a, put("k", "v"));
  await cluster.expectNoWrites(d, e);
  expect(getAlarmKinds(a)).toEqual(["deadVoter"]);
  expect(getAlarmKinds(d)).toContain("quorumLost");

  cluster.heal();
  await cluster.waitForConvergence();
  expect(cluster.membership.version).toBe(version);
});

scenario(
  "in shrink mode five nodes survive three consecutive failures, and the evicted voters rejoin",
  { voters: 5, ...createWatchdogSettings({ mode: "shrink" }) },
  async (cluster, a, b, c, d, e) => {
    for (const machine of [a, b, c]) {
      machine.crash();
      await cluster.runFor(10_000);
      await cluster.commit(e, put("k", machine.name));
    }
    expect(cluster.getMemberIds()).toEqual([3, 4, 5]);

    await cluster.start(a, b, c);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4, 5]);
  },
);

scenario(
  "the last of three voters accepts writes again, and the other two rejoin as voters with the same state",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.commit(c, put("before", "1"));
    a.crash();
    b.crash();
    await cluster.commit(await cluster.waitForLeaderAmong(c), put("after", "2"));

    await cluster.start(a, b);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3]);
    for (const machine of [a, b, c])
      expect(await cluster.readAll(machine)).toEqual({ before: "1", after: "2" });
  },
);

scenario(
  "two permanently lost nodes are replaced by nodes with empty directories",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.commit(c, put("k", "v"));
    a.wipeDirectory();
    b.wipeDirectory();
    await cluster.waitForLeaderAmong(c);
    await cluster.start(a, b);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3]);
    expect(await cluster.readAll(a)).toEqual({ k: "v" });
  },
);

scenario(
  "during a long 2/3 partition, only one side commits writes or grants a lock",
  { voters: 5, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    let fenceCount = 0;
    cluster.onFence = () => fenceCount++;
    const workload = new Workload(cluster, 500);
    const lockWorkload = new LockWorkload("lock", 1);
    for (let client = 0; client < 4; client++) workload.start(lockWorkload.runClient);
    cluster.isolate(a, b);
    await cluster.runFor(40_000);
    await cluster.commit(c, put("k", "v"));
    await cluster.expectNoWrites(a, b);
    expect(fenceCount).toBeGreaterThan(1);

    cluster.heal();
    workload.isRunning = false;
    await cluster.waitForConvergence();
    lockWorkload.check(workload);
    expect(lockWorkload.grantCount).toBeGreaterThan(2);
    expect(cluster.membership.epoch).toBe(0);
    expect(await cluster.readAll(a)).toEqual({ k: "v" });
  },
);

scenario(
  "the fence command does not treat a paused node as stopped",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    a.pause();
    b.crash();
    await cluster.runFor(20_000);
    await cluster.expectNoWrites(c);
    a.resume();
    await cluster.start(a, b, c);
    expect(cluster.membership.epoch).toBe(0);
  },
);

scenario(
  "fenced nodes that restart in the middle of a recovery form no second cluster",
  { voters: 5, ...RECOVER_MODE },
  async (cluster, a, b, c, d, e) => {
    for (const machine of [a, b, c]) machine.crash();
    cluster.isolate(d, e);
    cluster.onFence = (targets) =>
      cluster.simulation.scheduler.schedule(0, () => targets.forEach((machine) => machine.start()));
    await cluster.commit(await cluster.waitForLeaderAmong(d, e), put("k", "v"));
    await cluster.runFor(20_000);
    await cluster.expectNoWrites(a, b, c);

    cluster.heal();
    await cluster.waitForConvergence();
    expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4, 5]);
    expect(await cluster.readAll(a)).toEqual({ k: "v" });
  },
);

scenario(
  "a full restart with one voter missing waits for an operator, and reports the reason",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.commit(a, put("k", "v"));
    for (const machine of [a, b, c]) machine.losePower();
    a.start();
    b.start();
    await cluster.runFor(20_000);
    expect(a.getStatus().notReadyCode).toBe("awaitingClearance");
    expect(a.getStatus().notReady).toMatch(/node 3\b.*metactl recover/);

    expect((await cluster.recover(a, [a, b])).value?.done).toBe(true);
    expect(await cluster.readAll(b)).toEqual({ k: "v" });
  },
);

scenario(
  "a survivor that crashes before its new epoch is committed finishes it after a restart",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    a.crash();
    b.crash();
    await cluster.waitUntil(
      "node 3 has logged the membership of the new epoch",
      () => c.directory.entries.at(-1)?.membership?.epoch,
    );
    c.crash("lost");
    await cluster.start(c);
    await cluster.commit(c, put("k", "v"));
  },
);

scenario("a paused watchdog starts no recovery", { voters: 3, ...RECOVER_MODE }, async (cluster, a, b, c) => {
  await cluster.reconfigure(a, { watchdog: { paused: true } });
  await cluster.waitForConvergence();
  a.crash();
  b.crash();
  await cluster.runFor(20_000);
  await cluster.expectNoWrites(c);
});

scenario(
  "a restarted survivor does not wait indefinitely for a rejoining member that has no log yet",
  { voters: 2, ...RECOVER_MODE },
  async (cluster, a, b) => {
    a.wipeDirectory();
    await cluster.commit(await cluster.waitForLeaderAmong(b), put("k", "v"));
    const appends = cluster.network.holdPackets(({ message }) => message.kind === "append");
    a.start();
    await cluster.waitUntil(
      "node 1 has learned of its admission",
      () => a.directory.identity.clusterId !== "",
    );
    b.crash();
    appends.stopHolding();
    await cluster.start(a, b);
    expect(await cluster.readAll(a)).toEqual({ k: "v" });
  },
);

scenario(
  "a rejoining member finds a survivor that has changed address",
  { voters: 2, ...RECOVER_MODE },
  async (cluster, a, b) => {
    a.crash();
    await cluster.commit(await cluster.waitForLeaderAmong(b), put("k", "v"));
    b.changeAddress("elsewhere:1");
    await cluster.start(b);
    await cluster.start(a);
    expect(await cluster.readAll(a)).toEqual({ k: "v" });
  },
);

for (const mode of ["alert", "shrink"] as const) {
  scenario(
    `in ${mode} mode, the status reports whether two more voters may fail after two crashed and two were added`,
    { voters: 5, ...createWatchdogSettings({ mode }) },
    async (cluster, a, b, c, d, e) => {
      d.crash();
      e.crash();
      await cluster.start(cluster.addMachine(6), cluster.addMachine(7));
      await cluster.runFor(10_000);
      expect(a.getStatus().failuresTolerated).toBe(mode === "shrink" ? 2 : 1);

      b.crash();
      c.crash();
      await (mode === "shrink" ? cluster.commit(a, put("k", "v")) : cluster.expectNoWrites(a));
    },
  );
}

scenario(
  "elections, reads and the watchdog use the same voter weights as commits",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.reconfigure(a, { weights: [{ id: c.id, weight: 3 }] });
    await cluster.waitForConvergence();
    const fencedMachines = new Set<Machine>();
    cluster.onFence = (targets) => targets.forEach((machine) => fencedMachines.add(machine));
    cluster.isolate(c);
    await cluster.commit(await cluster.waitForLeaderAmong(c), put("k", "v"));
    await cluster.runFor(20_000);

    expect(await cluster.readAll(c)).toEqual({ k: "v" });
    expect((await cluster.waitForResult(cluster.client.read(a))).error).toBe("UNAVAILABLE");
    expect(getAlarmKinds(c)).not.toContain("quorumLost");
    expect(getAlarmKinds(b)).toContain("quorumLost");
    expect([...fencedMachines].map(({ id }) => id)).toEqual([c.id]);
  },
);

scenario(
  "a rejoining member that knows none of the survivors is contacted by them",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.runFor(500);
    c.crash();
    const [d, e] = [cluster.addMachine(4), cluster.addMachine(5)];
    await cluster.start(d, e);
    await cluster.reconfigure(d, { remove: [a.id, b.id] });
    await cluster.waitForConvergence([d, e]);
    for (const machine of [a, b, e]) machine.crash();
    await cluster.waitUntil("the last voter starts a new epoch", () => cluster.membership.epoch > 0);
    await cluster.runFor(5000);

    await cluster.start(c);
    expect(cluster.getMemberIds()).toEqual([c.id, d.id]);
  },
);
