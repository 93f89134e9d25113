import { expect } from "vitest";
import { getEffectiveMembership } from "../fakes/directory.ts";
import { put } from "../workload/commands.ts";
import { scenario, SHORT_LOG } from "./scenario.ts";

for (const order of ["012", "210", "120"]) {
  scenario(
    `nodes that start in the order ${order} form one cluster, id 0 included`,
    { voters: 0 },
    async (cluster) => {
      const machines = cluster.addBootstrapMachines([0, 1, 2]);
      for (const id of order) {
        machines[Number(id)]!.start();
        await cluster.runFor(3000);
      }
      await cluster.waitForConvergence();
      expect(cluster.getMemberIds()).toEqual([0, 1, 2]);
    },
  );
}

scenario(
  "joining nodes may start long before the node that bootstraps the cluster",
  { voters: 0 },
  async (cluster) => {
    const bootstrapMachine = cluster.addMachine(1, { single: true });
    for (const id of [2, 3]) cluster.addMachine(id).start();
    await cluster.runFor(10_000);
    bootstrapMachine.start();
    await cluster.waitForConvergence();
    expect(cluster.getMemberIds()).toEqual([1, 2, 3]);
  },
);

scenario(
  "adding a node never stalls writes",
  { voters: 1, ...SHORT_LOG, catchUpLogBytes: 1_000_000 },
  async (cluster, a) => {
    await cluster.writeFillerKeys(a);
    cluster.network.faults.snapshotChunkDelayMs = 300;
    const writer = cluster.startBackgroundWriter(a);
    await cluster.start(cluster.addMachine(2));
    const { errors, maxLatencyMs } = await writer.stop();
    expect(errors).toEqual([]);
    expect(maxLatencyMs).toBeLessThan(50);
    expect(cluster.getMemberIds()).toEqual([1, 2]);
  },
);

scenario(
  "a node that crashes after it receives entries, before its promotion, rejoins and becomes a voter",
  { voters: 3 },
  async (cluster) => {
    const joiner = cluster.addMachine(4);
    joiner.start();
    await cluster.waitUntil("the joiner has stored entries", () => joiner.directory.entries.length > 0);
    joiner.crash();
    await cluster.runFor(5000);
    expect(cluster.getMemberIds("joining")).toEqual([4]);

    await cluster.start(joiner);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4]);
  },
);

scenario(
  "a membership that a crashed leader never committed does not count as having joined",
  { voters: 3 },
  async (cluster, a, b, c) => {
    const joiner = cluster.addMachine(4);
    cluster.network.holdPackets(
      ({ from, to, message }) => from === a && to !== joiner && message.kind === "append",
    );
    joiner.start();
    await cluster.waitUntil(
      "the joiner has stored the membership that adds it",
      () => getEffectiveMembership(joiner.directory).members.length === 4,
    );
    a.crash();
    joiner.crash();
    await cluster.commit(await cluster.waitForLeaderAmong(b, c), put("k", "v"));
    expect(cluster.membership.members).toHaveLength(3);

    await cluster.start(joiner);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4]);
  },
);

scenario(
  "a join resumes and finishes after a crash at any of its disk writes",
  { voters: 3, ...SHORT_LOG },
  async (cluster, a) => {
    await cluster.writeFillerKeys(a);
    for (let crashAtWrite = 1; crashAtWrite <= 12; crashAtWrite++) {
      const joiner = cluster.addMachine(3 + crashAtWrite, { join: [a.address] });
      let writeCount = 0;
      joiner.drive.onWrite = () => writeCount++;
      joiner.start();
      await cluster.waitUntil("the joiner starts the selected write", () => writeCount >= crashAtWrite);
      joiner.crash();
      await cluster.start(joiner);
      expect(cluster.getMemberIds()).toEqual([1, 2, 3, joiner.id]);
      await cluster.leave(joiner, a);
      joiner.crash();
    }
  },
);

scenario(
  "members restart although every join address is unreachable",
  { voters: 3 },
  async (cluster, a, b, c) => {
    await cluster.commit(a, put("k", "v"));
    for (const machine of [a, b, c]) {
      machine.crash();
      machine.settings = { ...machine.settings, join: ["unreachable:1"] };
    }
    await cluster.start(b, c);
    expect(await cluster.readAll(b)).toEqual({ k: "v" });
  },
);

scenario(
  "a member that restarts on a new address is reached there, even when the quorum needs its vote",
  { voters: 2 },
  async (cluster, a, b) => {
    b.changeAddress("elsewhere:1");
    await cluster.start(b);
    await cluster.waitUntil(
      "the new address is committed",
      () => cluster.membership.members[1]?.addresses.raft === "elsewhere:1",
    );
    await cluster.commit(a, put("k", "v"));
  },
);

scenario(
  "a member that changed address while it was down is reached by a leader that it does not know",
  { voters: 3 },
  async (cluster, a, b, c) => {
    c.changeAddress("elsewhere:1");
    const newMember = cluster.addMachine(4, { join: [a.address] });
    await cluster.start(newMember);
    await cluster.elect(newMember);
    await cluster.commit(b, put("k", "v"));

    await cluster.start(c);
    expect(await cluster.readAll(c)).toEqual({ k: "v" });
  },
);

scenario("a learner serves reads and writes, and never votes", { voters: 2 }, async (cluster, a, b) => {
  const learner = cluster.addMachine(3, { learner: true });
  await cluster.start(learner);
  await cluster.commit(learner, put("k", "v"));
  expect(await cluster.readAll(learner)).toEqual({ k: "v" });
  expect(cluster.getMemberIds("learner")).toEqual([3]);

  b.crash();
  await cluster.expectNoWrites(a, learner);
});

scenario("a second running node with a member's id is rejected", { voters: 3 }, async (cluster, a, b) => {
  const duplicate = cluster.addMachine(2, { addresses: { raft: "twin:1" } });
  duplicate.start();
  await cluster.waitUntil("the duplicate node exits", () => duplicate.exitError);
  expect(duplicate.exitError).toMatchObject({
    code: "INVALID_CONFIG",
    message: expect.stringContaining(b.address),
  });
  expect(cluster.isMember(b)).toBe(true);
});

scenario(
  "two members that changed address concurrently find each other through a third member",
  { voters: 3 },
  async (cluster, a, b, c) => {
    b.changeAddress("elsewhere:2");
    a.changeAddress("elsewhere:1");
    await cluster.start(a, c);
    await cluster.elect(a);
    await cluster.start(b);
    await cluster.commit(b, put("k", "v"));
  },
);

scenario(
  "a joiner that changes address before it learns of its admission is reached",
  { voters: 3 },
  async (cluster) => {
    const joiner = cluster.addMachine(4);
    const messages = cluster.network.holdPackets(({ to }) => to === joiner);
    joiner.start();
    await cluster.waitUntil("the joiner is a member", () => cluster.isMember(joiner));
    joiner.changeAddress("elsewhere:1");
    messages.stopHolding();
    await cluster.start(joiner);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4]);
  },
);

scenario(
  "a joiner that crashes at the start of its promotion becomes a voter",
  { voters: 3 },
  async (cluster, a) => {
    const joiner = cluster.addMachine(4);
    cluster.onSent = (_, message) => {
      if (message.kind === "append" && message.entries.some(({ membership }) => membership?.outgoing))
        cluster.simulation.scheduler.schedule(0, () => joiner.crash());
    };
    joiner.start();
    await cluster.waitUntil("the joiner has crashed", () => !joiner.isUp);
    cluster.onSent = undefined;
    expect(cluster.getMemberIds("joining")).toEqual([4]);
    await cluster.commit(a, put("k", "v"));

    await cluster.start(joiner);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4]);
  },
);

scenario(
  "a member that starts before its own and a peer's host names resolve changes no membership, and serves once they resolve",
  { voters: 3 },
  async (cluster, a, b, c) => {
    const { version } = cluster.membership;
    c.crash();
    for (const machine of [b, c]) cluster.network.unassignAddress(machine.address, machine);
    c.start();
    await cluster.runFor(10_000);
    expect(c.isUp).toBe(true);

    for (const machine of [b, c]) cluster.network.assignAddress(machine.address, machine);
    await cluster.waitForConvergence();
    await cluster.commit(c, put("k", "v"));
    expect(cluster.membership.version).toBe(version);
  },
);
