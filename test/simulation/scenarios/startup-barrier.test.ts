import { expect } from "vitest";
import { getRecoveryPromises } from "../fakes/directory.ts";
import type { Machine } from "../machine.ts";
import { put } from "../workload/commands.ts";
import { isAwaitingClearance, RECOVER_MODE, scenario, type ScenarioCluster } from "./scenario.ts";

scenario(
  "a leader clears the startup barrier of a voter that was down when recover mode was turned off",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    c.crash();
    await cluster.reconfigure(a, { watchdog: { mode: "alert" } });
    await cluster.start(cluster.addMachine(4));
    await cluster.leave(b, a);
    b.crash();
    await cluster.start(c);
    await cluster.commit(c, put("k", "v"));
  },
);

scenario(
  "a voter with an uncommitted change out of recover mode still clears a restarted voter",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.runFor(500);
    c.crash();
    const change = cluster.network.holdPackets(
      ({ message }) => message.kind === "append" && message.entries.some(({ membership }) => membership),
    );
    a.sendRequest((node) => node.reconfigure({ watchdog: { mode: "alert" } }, "test")).catch(() => undefined);
    await cluster.waitUntil("the change is in the leader's log", () => change.packets.length > 0);
    b.crash();
    await cluster.waitUntil("the leader has stepped down", () => a.getStatus().role !== "leader");
    change.stopHolding();
    await cluster.start(b);
    await cluster.commit(b, put("k", "v"));
    expect(cluster.membership).toMatchObject({ epoch: 0, watchdog: { mode: "alert" } });
  },
);

scenario(
  "a restarted voter is cleared by a rejoining member that has received no append yet",
  { voters: 2, ...RECOVER_MODE },
  async (cluster, a, b) => {
    await cluster.runFor(500);
    b.wipeDirectory();
    await cluster.waitUntil(
      "the survivor is the only voter and the leader",
      () => cluster.getMemberIds().length === 1 && cluster.leader,
    );
    const messages = cluster.network.holdPackets(({ to }) => to === b);
    b.start();
    await cluster.waitUntil("node 2 is a member again", () => cluster.isMember(b));
    await cluster.runFor(50);
    a.crash();
    messages.stopHolding();
    await cluster.start(a);
    await cluster.waitForConvergence();
    expect(cluster.getMemberIds()).toEqual([1, 2]);
  },
);

scenario(
  "a node that missed its own removal clears no peer",
  { voters: 4, ...RECOVER_MODE },
  async (cluster, a, b, c, d) => {
    await cluster.runFor(500);
    cluster.onSent = (_, message) => {
      if (message.kind === "append" && message.entries.some(({ membership }) => membership))
        cluster.isolate(d);
    };
    await cluster.leave(d, a);
    await cluster.waitForConvergence([a, b, c]);
    cluster.onSent = undefined;
    await cluster.runFor(100);
    for (const machine of [a, b, c]) machine.crash();
    b.start();
    cluster.heal();
    await cluster.waitUntil("node 4 learns of its removal", () => d.getStatus().phase === "removed");
    await cluster.runFor(3000);
    expect(isAwaitingClearance(b)).toBe(true);
  },
);

scenario(
  "a voter that missed the replacement of its peers is not cleared by the removed peers",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.runFor(500);
    c.crash();
    const [d, e] = [cluster.addMachine(4), cluster.addMachine(5)];
    await cluster.start(d, e);
    await cluster.reconfigure(d, { remove: [a.id, b.id] });
    await cluster.waitForConvergence([d, e]);
    await cluster.runFor(3000);
    cluster.isolate(d);
    e.crash();
    await cluster.waitUntil("the last voter starts a new epoch", () => cluster.membership.epoch > 0);

    c.start();
    e.start();
    await cluster.runFor(10_000);
    await cluster.expectNoWrites(c, e);
    cluster.heal();
    await cluster.waitForConvergence([c, d, e]);
    await cluster.commit(c, put("k", "v"));
  },
);

scenario(
  "a voter that missed a membership change is cleared when all current voters restart",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.runFor(500);
    c.crash();
    const d = cluster.addMachine(4);
    await cluster.start(d);
    for (const machine of [a, b, d]) machine.crash();
    await cluster.start(a, b, c, d);
    await cluster.commit(c, put("k", "v"));
  },
);

scenario(
  "a voter with promises to two recovery attempts does not clear a node that one attempt has fenced",
  { voters: 8, ...RECOVER_MODE },
  async (cluster, a, b, c, d, e, f, g, h) => {
    await cluster.runFor(500);
    // `a` and `b` each coordinate an attempt, and only `c` participates in both. Each attempt blocks in its fence
    // command.
    cluster.fence = () => new Promise(() => undefined);
    for (const machine of [e, f, g, h]) machine.crash();
    for (const machine of [b, d]) cluster.network.disconnectBothWays(a, machine);
    b.crash();
    b.settings = { ...b.settings, watchdog: { ...b.settings.watchdog, maxQuorumLossMs: 10_000 } };
    b.start();
    await cluster.waitUntil(
      "node 3 has two recovery promises and node 4 has one",
      () => getRecoveryPromises(c.directory).length === 2 && getRecoveryPromises(d.directory).length > 0,
    );
    expect(getRecoveryPromises(d.directory)).toMatchObject([{ coordinator: { id: b.id } }]);

    b.crash();
    d.crash();
    d.start();
    await cluster.runFor(5000);
    expect(isAwaitingClearance(d)).toBe(true);
  },
);

scenario(
  "a survivor that awaits clearance participates in an operator's recovery, although it missed the change out of recover mode",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.runFor(500);
    c.crash();
    await cluster.reconfigure(a, { watchdog: { mode: "alert" } });
    await cluster.waitForConvergence([a, b]);
    a.crash();
    c.start();
    await cluster.runFor(3000);
    expect(isAwaitingClearance(c)).toBe(true);

    expect((await cluster.recover(b, [b, c])).value?.done).toBe(true);
    await cluster.commit(c, put("k", "v"));
  },
);

/** The cluster clears `first`, which receives no log entries. Then `first` clears `second`, and crashes. */
async function clearTransitively(cluster: ScenarioCluster, first: Machine, second: Machine): Promise<void> {
  cluster.network.holdPackets(({ to }) => to === first);
  first.start();
  await cluster.waitUntil("the first node is cleared", () => first.node && !isAwaitingClearance(first));
  cluster.isolate(first, second);
  second.start();
  await cluster.waitUntil("the second node is cleared", () => second.node && !isAwaitingClearance(second));
  first.crash();
}

scenario(
  "a voter that is cleared by a lagging peer fences the members that the peer knows from reports",
  { voters: 5, ...RECOVER_MODE },
  async (cluster, a, b, c, d, e) => {
    await cluster.runFor(500);
    for (const machine of [d, e]) machine.crash();
    const newMembers = [6, 7, 8].map((id) => cluster.addMachine(id));
    await cluster.start(...newMembers);
    for (const machine of [a, b, c]) {
      expect((await cluster.leave(machine, newMembers[0]!)).error).toBeUndefined();
      machine.crash();
      await cluster.waitForConvergence(newMembers);
    }
    await clearTransitively(cluster, d, e);
    await cluster.runFor(20_000);
    await cluster.expectNoWrites(e);
    await cluster.commit(newMembers[0]!, put("k", "v"));
  },
);

scenario(
  "a voter does not start a forced recovery if the peer that cleared it had learned that recover mode is off",
  { voters: 5, ...RECOVER_MODE },
  async (cluster, a, b, c, d, e) => {
    await cluster.runFor(500);
    for (const machine of [d, e]) machine.crash();
    await cluster.reconfigure(a, { watchdog: { mode: "alert" } });
    await cluster.waitForConvergence([a, b, c]);
    await clearTransitively(cluster, d, e);
    for (const machine of [a, b, c]) machine.crash();
    await cluster.runFor(20_000);
    await cluster.expectNoWrites(e);
    await cluster.start(a, b, c);
    await cluster.commit(a, put("k", "v"));
  },
);

scenario(
  "a voter does not start a forced recovery if the peer that cleared it has an uncommitted change out of recover mode",
  { voters: 5, ...RECOVER_MODE },
  async (cluster, a, b, c, d, e) => {
    await cluster.runFor(500);
    e.crash();
    const change = cluster.network.holdPackets(
      ({ to, message }) =>
        to === d && message.kind === "append" && message.entries.some(({ membership }) => membership),
    );
    expect((await cluster.reconfigure(a, { watchdog: { mode: "alert" } })).error).toBeUndefined();
    cluster.isolate(d, e);
    change.release();
    await cluster.runFor(2000);
    e.start();
    await cluster.waitUntil("node 5 is cleared", () => e.node && !isAwaitingClearance(e));
    for (const machine of [a, b, c, d]) machine.crash();
    await cluster.runFor(20_000);
    cluster.heal();
    cluster.isolate(e);
    await cluster.start(a, b, c);
    await cluster.commit(a, put("k", "v"));
    await cluster.expectNoWrites(e);
  },
);
