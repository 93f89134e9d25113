import { expect } from "vitest";
import { getEffectiveMembership } from "../fakes/directory.ts";
import { put } from "../workload/commands.ts";
import { scenario } from "./scenario.ts";

for (const direction of ["to", "from", "to and from"]) {
  scenario(
    `a leader keeps its term although the link ${direction} one follower is disconnected`,
    { voters: 3 },
    async (cluster, a, b, c) => {
      const { term } = a.getStatus();
      if (direction.includes("to")) cluster.network.disconnect(a, c);
      if (direction.includes("from")) cluster.network.disconnect(c, a);
      await cluster.runFor(10_000);
      await cluster.commit(b, put("k", "v"));

      cluster.heal();
      await cluster.waitForConvergence();
      expect(a.getStatus()).toMatchObject({ role: "leader", term });
    },
  );
}

scenario(
  "a leader that reaches only one of four peers steps down",
  { voters: 5 },
  async (cluster, a, b, c, d, e) => {
    for (const machine of [c, d, e]) cluster.network.disconnectBothWays(a, machine);
    await cluster.commit(await cluster.waitForLeaderAmong(b, c, d, e), put("k", "v"));
    await cluster.runFor(1500);
    expect(a.getStatus().role).not.toBe("leader");
  },
);

scenario(
  "a leader that can send but not receive messages steps down",
  { voters: 3 },
  async (cluster, a, b, c) => {
    for (const machine of [b, c]) cluster.network.disconnect(machine, a);
    await cluster.commit(await cluster.waitForLeaderAmong(b, c), put("k", "v"));
    expect(a.getStatus().role).not.toBe("leader");
  },
);

scenario(
  "a crashed leader is replaced in far less than an election timeout",
  { voters: 3 },
  async (cluster, a, b) => {
    const crashedAtMs = cluster.simulation.nowMs;
    a.crash();
    await cluster.commit(b, put("k", "v"));
    expect(cluster.simulation.nowMs - crashedAtMs).toBeLessThan(250);
  },
);

scenario(
  "a write that reached only a deposed leader is never applied",
  { voters: 3 },
  async (cluster, a, b) => {
    cluster.isolate(a);
    expect((await cluster.write(a, put("isolated", "1"))).error).toBe("OUTCOME_UNKNOWN");
    await cluster.commit(b, put("kept", "2"));

    cluster.heal();
    await cluster.waitForConvergence();
    expect(await cluster.readAll(a)).toEqual({ kept: "2" });
  },
);

scenario(
  "a leader is elected when one node has the longer log and the others have the higher term",
  { voters: 4 },
  async (cluster, a, b, c, d) => {
    const appends = cluster.network.holdPackets(({ to, message }) => to !== b && message.kind === "append");
    void a.sendRequest((node) => node.reconfigure({ remove: [d.id] }, "test")).catch(() => undefined);
    await cluster.waitUntil(
      "the joint change has reached one follower",
      () => getEffectiveMembership(b.directory).outgoing,
    );
    appends.stopHolding();
    for (const machine of [a, c, d]) machine.crash();
    // Simulate elections that passed the pre-vote and then failed.
    for (const { directory } of [c, d])
      directory.vote = { term: directory.vote.term + 5, votedFor: undefined };
    c.start();
    d.start();

    await cluster.waitForLeaderAmong(b);
    await cluster.commit(c, put("k", "v"));
    expect(cluster.getMemberIds()).toEqual([1, 2, 3]);
  },
);

scenario(
  "a leader that resumes from a pause does not serve a stale read based on old heartbeat replies",
  { voters: 3 },
  async (cluster, a, b) => {
    await cluster.commit(a, put("k", "old"));
    const replies = cluster.network.holdPackets(
      ({ to, message }) => to === a && message.kind === "heartbeatReply",
    );
    await cluster.runFor(250);
    a.pause();
    cluster.isolate(a);
    await cluster.commit(b, put("k", "new"));

    const pendingRead = cluster.client.read(a);
    a.resume();
    await cluster.runFor(5);
    expect(a.getStatus().role).toBe("leader");
    expect(replies.packets).not.toEqual([]);
    replies.release();
    await cluster.runFor(300);
    cluster.heal();
    expect(await cluster.waitForResult(pendingRead)).toEqual({ value: { k: "new" } });
  },
);

scenario(
  "a read whose read index was truncated by a failover completes as soon as there is a new leader",
  { voters: 3 },
  async (cluster, a, b, c) => {
    await cluster.commit(a, put("kept", "v"));
    await cluster.commit(a, put("expiring", "v", { ttlMs: 200n }));
    await cluster.waitForConvergence();
    // A read must wait for the entry that expires the key, and so for the writes that are logged before it.
    cluster.network.holdPackets(({ from, message }) => from === a && message.kind === "append");
    for (let writeIndex = 0; writeIndex < 5; writeIndex++) {
      void cluster.client.write(a, put("isolated", "v"));
      await cluster.runFor(10);
    }
    await cluster.runFor(160);
    const pendingRead = cluster.client.read(b);
    await cluster.runFor(10);
    const crashedAtMs = cluster.simulation.nowMs;
    a.crash();

    expect(await cluster.waitForResult(pendingRead)).toEqual({ value: { kept: "v" } });
    expect(cluster.simulation.nowMs - crashedAtMs).toBeLessThan(500);
    expect(await cluster.readAll(c)).toEqual({ kept: "v" });
  },
);
