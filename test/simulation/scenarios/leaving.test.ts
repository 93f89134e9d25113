import { expect } from "vitest";
import { getEffectiveMembership } from "../fakes/directory.ts";
import { put } from "../workload/commands.ts";
import { scenario } from "./scenario.ts";

for (const directoryState of ["kept", "erased"]) {
  scenario(
    `removed nodes serve no requests, and rejoin with their data directories ${directoryState}`,
    { voters: 5 },
    async (cluster, a, b, c) => {
      for (const machine of [a, b]) await cluster.leave(machine, c);
      await cluster.commit(c, put("k", "v"));
      await cluster.runFor(3000);
      for (const machine of [a, b]) {
        expect(machine.getStatus().notReadyCode).toBe("removed");
        expect(await cluster.waitForResult(cluster.client.read(machine))).toEqual({ error: "UNAVAILABLE" });
        if (directoryState === "erased") machine.wipeDirectory();
        else machine.crash();
      }
      expect(cluster.getMemberIds()).toEqual([3, 4, 5]);

      await cluster.start(a, b);
      expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4, 5]);
      expect(await cluster.readAll(a)).toEqual({ k: "v" });
    },
  );
}

scenario(
  "a node that was removed while it was down rejoins at its next start",
  { voters: 3 },
  async (cluster, a, b, c) => {
    c.crash();
    await cluster.leave(c, a);
    await cluster.runFor(5000);
    await cluster.start(c);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3]);
  },
);

scenario(
  "a follower, a learner, a crashed node and the leader can each be removed, and removal is idempotent",
  { voters: 5 },
  async (cluster, a, b, c, d, e) => {
    const learner = cluster.addMachine(6, { learner: true });
    await cluster.start(learner);
    c.crash();
    for (const machine of [b, learner, c, a]) {
      // The text is the output of the command, and its only indication of whether the membership changed.
      expect((await cluster.leave(machine, e)).value).toContain(`Node ${machine.id} was removed`);
      expect((await cluster.leave(machine, e)).value).toContain(`Node ${machine.id} is not a member`);
    }
    await cluster.waitForConvergence([d, e]);
    for (const machine of [d, e])
      expect(machine.node!.membership.members.map(({ id }) => id)).toEqual([4, 5]);

    await cluster.runFor(5000);
    const packetsToRemovedNodes = cluster.network.holdPackets(({ to }) => to !== d && to !== e);
    await cluster.commit(e, put("k", "v"));
    await cluster.runFor(1000);
    expect(packetsToRemovedNodes.packets).toHaveLength(0);
  },
);

scenario(
  "a removal finishes although the leader crashes partway through it",
  { voters: 5 },
  async (cluster, a, b, c, d, e) => {
    const leaveOutcome = cluster.leave(e, b);
    a.drive.onWrite = () =>
      getEffectiveMembership(a.directory).outgoing &&
      cluster.simulation.scheduler.schedule(0, () => a.crash());
    expect((await leaveOutcome).error).toBeUndefined();
    expect(a.isUp).toBe(false);
    await cluster.waitForConvergence([b, c, d]);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4]);
  },
);

scenario(
  "a removal that would leave no live quorum, or no voter, is rejected",
  { voters: 3 },
  async (cluster, a, b, c) => {
    c.crash();
    expect((await cluster.leave(b, a)).error).toBe("CHANGE_REFUSED");
    await cluster.leave(c, a);
    await cluster.leave(b, a);
    expect((await cluster.leave(a, a)).error).toBe("CHANGE_REFUSED");
    expect(cluster.getMemberIds()).toEqual([1]);
  },
);

scenario(
  "a graceful stop does not change the membership, and a leader transfers leadership first",
  { voters: 3 },
  async (cluster, a, b, c) => {
    const { version } = cluster.membership;
    for (const [machine, other] of [
      [a, b],
      [b, c],
      [c, a],
    ] as const) {
      await cluster.elect(machine);
      const writer = cluster.startBackgroundWriter(other);
      await cluster.runFor(50);
      await cluster.stop(machine);
      await cluster.start(machine);
      const { errors, maxLatencyMs } = await writer.stop();
      expect(errors).toEqual([]);
      expect(maxLatencyMs).toBeLessThan(200);
    }
    for (const machine of [a, b, c]) machine.stop();
    await cluster.waitUntil("all nodes have stopped", () => [a, b, c].every(({ isUp }) => !isUp));
    await cluster.start(a, b, c);
    expect(cluster.membership.version).toBe(version);
  },
);

scenario(
  "a node that was removed while down learns of its removal through its join list if all peers changed address",
  { voters: 2 },
  async (cluster, a, b) => {
    await cluster.reconfigure(a, { learners: [b.id] });
    await cluster.waitForConvergence();
    b.crash();
    await cluster.leave(b, a);
    await cluster.runFor(3000);
    a.changeAddress("elsewhere:1");
    await cluster.start(a);
    await cluster.runFor(3000);
    b.settings = { ...b.settings, join: [a.address] };
    b.start();
    await cluster.waitForConvergence();
    expect(cluster.getMemberIds()).toEqual([a.id, b.id]);
  },
);

scenario(
  "a wiped bootstrap node that replays its single-voter membership does not campaign, and votes only after it has caught up",
  { voters: 3 },
  async (cluster, a, b) => {
    await cluster.leave(a, b);
    a.wipeDirectory();
    await cluster.commit(b, put("k", "v"));
    const appends = cluster.network.holdPackets(
      ({ to, message }) => to === a && message.kind === "append" && message.entries[0]?.index === 1,
    );
    a.start();
    await cluster.waitUntil("the leader sends the first entry to node 1", () => appends.packets.length > 0);
    const packet = appends.packets[0]!;
    const append = packet.message.kind === "append" ? packet.message : expect.unreachable();
    cluster.network.deliver({ ...packet, message: { ...append, entries: append.entries.slice(0, 1) } });
    cluster.isolate(a);
    await cluster.runFor(10_000);
    expect(getEffectiveMembership(a.directory).members).toMatchObject([{ id: a.id, role: "voter" }]);
    expect(a.getStatus()).toMatchObject({ role: "learner", term: append.term });
    expect(cluster.getMemberIds("joining")).toEqual([a.id]);

    appends.stopHolding();
    cluster.heal();
    await cluster.waitForConvergence();
    expect(cluster.getMemberIds()).toEqual([1, 2, 3]);
  },
);
