import { expect } from "vitest";
import { PROMISE_MS } from "../../../src/raft/read-lease.ts";
import type { Machine } from "../machine.ts";
import { put } from "../workload/commands.ts";
import { scenario, type ScenarioCluster } from "./scenario.ts";

const LEASE = { readMode: "lease" } as const;

async function measureRead(cluster: ScenarioCluster, machine: Machine): Promise<number> {
  const startedAtMs = cluster.simulation.nowMs;
  await cluster.readAll(machine);
  return cluster.simulation.nowMs - startedAtMs;
}

/** Returns the durations of reads that start every 7 ms, so at every phase of the heartbeat and of each other. */
async function measureOverlappingReads(cluster: ScenarioCluster, machine: Machine): Promise<number[]> {
  const reads = [];
  for (let count = 0; count < 100; count++) {
    const startedAtMs = cluster.simulation.nowMs;
    reads.push(
      cluster.client
        .read(machine)
        .then(({ error }) => (error ? Infinity : cluster.simulation.nowMs - startedAtMs)),
    );
    await cluster.runFor(7);
  }
  return cluster.waitForResult(Promise.all(reads));
}

/** `Client.read` throws if any of these reads misses an entry that another leader has committed. */
async function readUntilReplaced(cluster: ScenarioCluster, oldLeader: Machine): Promise<void> {
  const readOnce = async () => {
    cluster.simulation.scheduler.spawn(() => cluster.client.read(oldLeader));
    await cluster.runFor(2);
  };
  for (let count = 0; count < 1500 && [oldLeader, undefined].includes(cluster.leader); count++)
    await readOnce();
  expect([oldLeader, undefined]).not.toContain(cluster.leader);
  for (let count = 0; count < PROMISE_MS; count++) await readOnce();
}

/** Isolates `leader` and refuses its connections, so that the followers start an election as early as they may. */
function isolateAsIfCrashed(cluster: ScenarioCluster, leader: Machine): void {
  cluster.network.refuseConnections(leader.address);
  cluster.isolate(leader);
}

for (const [voters, recipientCount] of [
  [3, 1],
  [5, 2],
]) {
  scenario(
    `a read sends heartbeats to ${recipientCount} of ${voters} voters`,
    { voters },
    async (cluster, a) => {
      // The leader selects the fastest quorum of the final membership with its next periodic heartbeat.
      await cluster.runFor(a.settings.heartbeatMs);
      const recipientCounts = new Map<number, number>();
      cluster.onSent = (_, { kind, round }) => {
        if (kind === "heartbeat" && round > 0)
          recipientCounts.set(round, (recipientCounts.get(round) ?? 0) + 1);
      };
      const startMs = cluster.simulation.nowMs;
      for (let count = 0; count < 20; count++) await cluster.readAll(a);

      // A periodic heartbeat goes to all members, and also confirms a read that is waiting at that moment.
      const periodicRoundCount = Math.ceil((cluster.simulation.nowMs - startMs) / a.settings.heartbeatMs);
      const otherCounts = [...recipientCounts.values()].filter((count) => count !== recipientCount);
      expect(recipientCounts.size).toBeGreaterThanOrEqual(20);
      expect(otherCounts.length).toBeLessThanOrEqual(periodicRoundCount);
      expect(periodicRoundCount).toBeLessThanOrEqual(2);
    },
  );
}

scenario(
  "a read falls back to the other voters when the fastest voter does not respond",
  { voters: 3 },
  async (cluster, a, b, c) => {
    for (const paused of [b, c, b, c]) {
      paused.pause();
      expect(await measureRead(cluster, a)).toBeLessThan(20);
      for (let count = 0; count < 4; count++) expect(await measureRead(cluster, a)).toBeLessThan(5);
      paused.resume();
      await cluster.runFor(130);
    }
  },
);

scenario(
  "on a slow network a read does not wait for an earlier heartbeat round",
  { voters: 3 },
  async (cluster, a, b) => {
    cluster.network.faults.latencyMs = 25;
    await cluster.runFor(1000);
    const longestRoundTripMs = 2 * 1.5 * 25;

    expect(Math.max(...(await measureOverlappingReads(cluster, a)))).toBeLessThan(longestRoundTripMs + 10);
    expect(Math.max(...(await measureOverlappingReads(cluster, b)))).toBeLessThan(
      2 * longestRoundTripMs + 10,
    );
  },
);

scenario(
  "with a lease the leader reads without a round trip",
  { voters: 3, ...LEASE },
  async (cluster, a, b) => {
    cluster.network.faults.latencyMs = 25;
    await cluster.commit(b, put("k", "v"));
    await cluster.runFor(1000);

    expect(Math.max(...(await measureOverlappingReads(cluster, a)))).toBeLessThan(1);
    expect(await cluster.readAll(b)).toEqual({ k: "v" });
  },
);

scenario("in quorum read mode an isolated leader serves no read", { voters: 3 }, async (cluster, a) => {
  cluster.isolate(a);
  expect((await cluster.waitForResult(cluster.client.read(a))).error).toBe("UNAVAILABLE");
});

scenario(
  "no leader is elected during a read lease, in any follower read mode and at the maximum clock drift",
  { voters: 3, ...LEASE },
  async (cluster, a, b, c) => {
    for (const machine of [a, b, c]) {
      await cluster.stop(machine);
      machine.clockRate = machine === a ? 1 : 1.25;
      if (machine !== a) machine.settings = { ...machine.settings, readMode: "quorum" };
      await cluster.start(machine);
    }
    await cluster.elect(a);

    isolateAsIfCrashed(cluster, a);
    await readUntilReplaced(cluster, a);
  },
);

scenario(
  "a follower honours the leader's read lease across a restart",
  { voters: 3, ...LEASE },
  async (cluster, a, b, c) => {
    cluster.network.disconnectBothWays(a, c);
    await cluster.runFor(2000);
    // `c` keeps requesting pre-votes, so the read lease depends on `b` alone.
    cluster.onSent = (machine, { kind }) => {
      if (machine !== b || kind !== "heartbeatReply") return;
      cluster.onSent = undefined;
      cluster.simulation.scheduler.schedule(2, () => {
        cluster.isolate(a);
        b.crash();
        b.start();
      });
    };
    await readUntilReplaced(cluster, a);
  },
);

scenario(
  "a paused leader does not read from its expired lease",
  { voters: 3, ...LEASE },
  async (cluster, a, b, c) => {
    cluster.isolate(a);
    a.pause();
    const pendingRead = cluster.client.read(a, 20_000);
    await cluster.commit(await cluster.waitForLeaderAmong(b, c), put("k", "v"));
    a.resume();

    expect((await cluster.waitForResult(pendingRead)).error).toBe("UNAVAILABLE");
  },
);

scenario(
  "a leadership transfer invalidates the read lease, even if the transfer appears to fail",
  { voters: 3, ...LEASE },
  async (cluster, a, b) => {
    const heldPackets = cluster.network.holdPackets(({ message }) => message.kind === "takeOver");
    await cluster.waitForResult(a.sendRequest((node) => node.transferLeadership(b.id, "test")));
    await cluster.runFor(3000);
    await cluster.commit(a, put("k", "v"));

    heldPackets.release();
    cluster.isolate(a);
    await readUntilReplaced(cluster, a);
  },
);

scenario(
  "a leader that makes another node the sole voter has no lease when that node restarts",
  { voters: 2, ...LEASE },
  async (cluster, a, b) => {
    cluster.onSent = (machine, { kind }) => {
      if (machine !== b || kind !== "accepted" || b.getStatus().membership.outgoing === undefined) return;
      cluster.onSent = undefined;
      cluster.isolate(a);
      cluster.simulation.scheduler.schedule(5, () => {
        b.crash();
        b.start();
      });
    };
    cluster.simulation.scheduler.spawn(() =>
      a.sendRequest((node) => node.reconfigure({ learners: [a.id] }, "test")).catch(() => {}),
    );
    await readUntilReplaced(cluster, a);
  },
);

scenario(
  "with a lease a crashed leader is still replaced quickly",
  { voters: 3, ...LEASE },
  async (cluster, a, b) => {
    const crashedAtMs = cluster.simulation.nowMs;
    a.crash();
    await cluster.commit(b, put("k", "v"));
    expect(cluster.simulation.nowMs - crashedAtMs).toBeLessThan(PROMISE_MS + 150);
  },
);

scenario(
  "after a stall of all followers, a read still detects an unresponsive voter quickly",
  { voters: 3 },
  async (cluster, a, b, c) => {
    for (const paused of [b, c]) {
      for (const follower of [b, c]) follower.pause();
      const pendingRead = cluster.client.read(a);
      await cluster.runFor(400);
      for (const follower of [b, c]) follower.resume();
      await cluster.waitForResult(pendingRead);

      paused.pause();
      expect(await measureRead(cluster, a)).toBeLessThan(20);
      paused.resume();
      await cluster.runFor(200);
    }
  },
);

scenario(
  "a sole voter becomes leader immediately after a restart",
  { voters: 1, ...LEASE },
  async (cluster, a) => {
    const crashedAtMs = cluster.simulation.nowMs;
    a.crash();
    a.start();
    await cluster.waitForLeaderAmong(a);
    expect(cluster.simulation.nowMs - crashedAtMs).toBeLessThan(100);
  },
);
