import { expect } from "vitest";
import { getRecoveryPromises } from "../fakes/directory.ts";
import type { Machine } from "../machine.ts";
import { put } from "../workload/commands.ts";
import { isAwaitingClearance, RECOVER_MODE, scenario } from "./scenario.ts";

const hasRecoveryPromise = (machine: Machine) => getRecoveryPromises(machine.directory).length > 0;

scenario(
  "a status response that predates a recovery promise does not abort that promise",
  { voters: 5, ...RECOVER_MODE },
  async (cluster, a, b, c, d, e) => {
    const { scheduler } = cluster.simulation;
    const { handler } = d.port!;
    const handleRequest = handler.handleRequest.bind(handler);
    handler.handleRequest = async (request, caller) => {
      const reply = await handleRequest(request, caller);
      await scheduler.sleep(950);
      return reply;
    };
    const fence = cluster.fence.bind(cluster);
    cluster.fence = async (caller, ids) => {
      const allStopped = await fence(caller, ids);
      for (const machine of [a, b, c]) machine.start();
      await scheduler.sleep(20_000);
      return allStopped;
    };
    for (const machine of [a, b, c]) machine.crash();
    await cluster.waitUntil("the fenced nodes have restarted", () => a.node);
    await cluster.runFor(5000);
    await cluster.expectNoWrites(a, b, c);
    await cluster.commit(await cluster.waitForLeaderAmong(d, e), put("k", "v"));
  },
);

scenario(
  "a voter also fences the members that it knows only from peer reports",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    c.crash();
    const [d, e] = [cluster.addMachine(4), cluster.addMachine(5)];
    await cluster.start(d, e);
    for (const machine of [a, b]) {
      await cluster.leave(machine, d);
      machine.crash();
    }
    cluster.network.holdPackets(({ to, message }) => to === c && message.kind === "append");
    c.start();
    await cluster.waitUntil(
      "node 3 has passed the startup barrier",
      () => c.node?.getStatus().term === d.getStatus().term,
    );
    cluster.isolate(c);
    await cluster.runFor(20_000);
    await cluster.expectNoWrites(c);
    await cluster.commit(d, put("k", "v"));
  },
);

for (const coordinatorOutcome of ["stays down", "restarts with an empty directory"]) {
  scenario(
    `a recovery promise is dropped when the old cluster keeps its quorum and the coordinator ${coordinatorOutcome}`,
    { voters: 5, ...RECOVER_MODE },
    async (cluster, a, b, c, d, e) => {
      cluster.isolate(d, e);
      await cluster.waitUntil("the recovery promise is stored", () => hasRecoveryPromise(e));
      d.wipeDirectory();
      cluster.heal();
      await (coordinatorOutcome === "stays down" ? cluster.start(e) : cluster.start(d, e));
      await cluster.commit(e, put("k", "v"));
      expect(cluster.membership.epoch).toBe(0);
    },
  );
}

scenario(
  "a node whose directory is corrupted while it has a recovery promise rebuilds",
  { voters: 5, ...RECOVER_MODE },
  async (cluster, a, b, c, d, e) => {
    cluster.isolate(d, e);
    await cluster.waitUntil("the recovery promise is stored", () => hasRecoveryPromise(e));
    e.corruptDirectory();
    await cluster.runFor(1000);
    cluster.heal();
    await cluster.start(d, e);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4, 5]);
  },
);

scenario(
  "a voter that stored the change out of recover mode, but missed its commit, does not start a forced recovery",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.runFor(500);
    const change = cluster.reconfigure(a, { watchdog: { mode: "alert" } });
    let hasEntry = false;
    cluster.network.holdPackets(({ to, message }) => {
      if (to !== c) return false;
      const isAfterEntry = hasEntry;
      hasEntry ||= message.kind === "append" && message.entries.some(({ membership }) => membership);
      return isAfterEntry;
    });
    await change;
    await cluster.runFor(20);
    a.crash();
    b.crash();
    await cluster.runFor(20_000);
    expect(c.getStatus()).toMatchObject({
      leader: undefined,
      membership: { epoch: 0, watchdog: { mode: "recover" } },
    });
  },
);

scenario(
  "a recovery proceeds when a joining node has the most complete log",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    const joiner = cluster.addMachine(0);
    const heartbeatReplies = cluster.network.holdPackets(
      ({ from, message }) => from === joiner && message.kind === "heartbeatReply",
    );
    joiner.start();
    await cluster.waitUntil("the joiner is a member", () => cluster.getMemberIds("joining").length > 0);
    await cluster.runFor(500);
    await cluster.commit(a, put("k", "v"));
    await cluster.runFor(500);
    a.crash();
    b.crash();
    heartbeatReplies.stopHolding();
    expect(await cluster.readAll(await cluster.waitForLeaderAmong(joiner, c))).toEqual({ k: "v" });
  },
);

scenario(
  "a recovery promise is dropped when its attempt is aborted, even if the node does not know the coordinator as a member",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    await cluster.runFor(500);
    const appends = cluster.network.holdPackets(({ to, message }) => to === c && message.kind === "append");
    await cluster.start(cluster.addMachine(4, { learner: true }));
    a.pause();
    b.pause();
    await cluster.waitUntil(
      "the recovery promise is stored",
      () => getRecoveryPromises(c.directory)[0]?.coordinator.id === 4,
    );
    await cluster.waitUntil("the recovery promise is dropped", () => !hasRecoveryPromise(c));
    appends.stopHolding();
    a.resume();
    b.resume();
    await cluster.commit(c, put("k", "v"));
  },
);

for (const coordinatorOutcome of ["stays down", "restarts with an empty directory"]) {
  scenario(
    `a node with a promise to a later recovery attempt joins the competing epoch that fenced it, if its coordinator ${coordinatorOutcome}`,
    { voters: 4, ...RECOVER_MODE },
    async (cluster, a, b, c, d) => {
      c.clockSkewMs = 3_600_000;
      const fence = cluster.fence.bind(cluster);
      cluster.fence = async (caller, ids) => {
        if (caller === c) await cluster.simulation.scheduler.sleep(60_000);
        if (hasRecoveryPromise(d)) for (const machine of [c, d]) machine.crash();
        return fence(caller, ids);
      };
      cluster.isolate(c, d);
      await cluster.waitUntil("nodes 1 and 2 start a new epoch", () => cluster.membership.epoch > 0);
      expect(getRecoveryPromises(d.directory)[0]!.epoch).toBeGreaterThan(cluster.membership.epoch);

      c.wipeDirectory();
      cluster.heal();
      await (coordinatorOutcome === "stays down" ? cluster.start(d) : cluster.start(c, d));
      await cluster.commit(d, put("k", "v"));
      expect(await cluster.readAll(b)).toEqual({ k: "v" });
    },
  );
}

for (const role of ["coordinates", "takes part in"]) {
  scenario(
    `a node that cannot store its recovery promise exits, even if it ${role} an operator's recovery`,
    { voters: 4 },
    async (cluster, a, b, c, d) => {
      a.crash();
      b.crash();
      await cluster.runFor(15_000);
      const fullDiskMachine = role === "coordinates" ? c : d;
      fullDiskMachine.drive.freeBytes = 0;
      expect((await cluster.recover(c, [c, d])).error).toBeDefined();
      expect(fullDiskMachine.exitError).toMatchObject({ code: "WRITE_FAILED" });
      expect(cluster.membership.epoch).toBe(0);
    },
  );
}

scenario(
  "a promise to an operator's recovery is dropped when the coordinator restarts with an empty directory and the old cluster keeps its quorum",
  { voters: 5 },
  async (cluster, a, b, c, d, e) => {
    cluster.isolate(d, e);
    await cluster.runFor(3000);
    e.drive.onWrite = (label) => label.includes("coordinator") && d.wipeDirectory();
    await cluster.recover(d, [d, e]);
    await cluster.waitUntil("the recovery promise is stored", () => hasRecoveryPromise(e));
    e.drive.onWrite = undefined;
    cluster.heal();
    await cluster.start(d, e);
    await cluster.commit(e, put("k", "v"));
    expect(cluster.membership.epoch).toBe(0);
  },
);

scenario(
  "a voter that learned from a peer that recover mode is off does not start a forced recovery, although its log lacks that change",
  { voters: 3, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    c.crash();
    await cluster.reconfigure(a, { watchdog: { mode: "alert" } });
    cluster.network.holdPackets(({ to }) => to === c);
    c.start();
    await cluster.runFor(500);
    expect(isAwaitingClearance(c)).toBe(false);
    a.crash();
    b.crash();
    await cluster.runFor(20_000);
    expect(cluster.membership.epoch).toBe(0);
  },
);
