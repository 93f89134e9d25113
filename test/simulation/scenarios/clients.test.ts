import { expect } from "vitest";
import type { Command } from "../../../src/protocol/commands.ts";
import { keyFromText } from "../../../src/protocol/key.ts";
import type { Machine } from "../machine.ts";
import { acquire, increment, put } from "../workload/commands.ts";
import { LockWorkload } from "../workload/lock-workload.ts";
import { Workload } from "../workload/workload.ts";
import { getAlarmKinds, scenario, SHORT_LOG, type ScenarioCluster } from "./scenario.ts";

const LOCK = keyFromText("lock");

async function grantLease(cluster: ScenarioCluster, machine: Machine, ttlMs: number): Promise<number> {
  const grantResult = await cluster.commit(machine, { kind: "grantLease", ttlMs });
  return grantResult.kind === "lease" ? grantResult.lease : expect.unreachable();
}

function createFencedPut(token: number, value: string): Command {
  const operations = [{ kind: "put" as const, key: keyFromText("guarded"), value: Buffer.from(value) }];
  const predicate = { kind: "holdsLock" as const, key: LOCK, token };
  return { kind: "transaction", branches: [{ predicate, operations }], withRecords: false };
}

scenario(
  "a retry returns the original result, even after a leader change, a snapshot and a restart",
  { voters: 3, ...SHORT_LOG },
  async (cluster, a, b, c) => {
    const sessionResult = await cluster.commit(a, { kind: "openSession" });
    const session = sessionResult.kind === "session" ? sessionResult.session : expect.unreachable();
    const sendWrites = async (machine: Machine, firstPendingSequence = 1) => [
      await cluster.commit(machine, put("k", "v", { ifSeq: 0n }), {
        retry: { session, number: 1, firstPendingSequence },
      }),
      await cluster.commit(machine, increment("n"), { retry: { session, number: 2, firstPendingSequence } }),
    ];
    c.crash();
    const originalResults = await sendWrites(a);
    await cluster.writeFillerKeys(a);
    await cluster.start(c);
    a.crash();
    expect(await sendWrites(b)).toEqual(originalResults);
    c.crash();
    await cluster.start(c);
    expect(await sendWrites(c)).toEqual(originalResults);

    await cluster.commit(b, put("next", "v"), { retry: { session, number: 3, firstPendingSequence: 3 } });
    expect(await sendWrites(b)).toMatchObject([{ code: "OUTCOME_UNKNOWN" }, { code: "OUTCOME_UNKNOWN" }]);
    expect(await cluster.readAll(c)).toMatchObject({ n: "1" });
  },
);

scenario(
  "a forwarded write is applied once, regardless of how often the network duplicates it",
  { voters: 3 },
  async (cluster, a, b) => {
    cluster.network.faults.duplicationProbability = 1;
    const heldForwards = cluster.network.holdPackets(({ message }) => message.kind === "forward");
    const write = cluster.client.write(b, increment("n"));
    await cluster.waitUntil("the write is forwarded again", () => heldForwards.packets.length > 1);
    const copies = [...heldForwards.packets];
    heldForwards.release();
    await cluster.waitForResult(write);
    await cluster.elect(b);
    await cluster.elect(a);
    for (const packet of copies) cluster.network.deliver(packet);
    await cluster.runFor(100);
    expect(await cluster.readAll(a)).toEqual({ n: "1" });
  },
);

scenario(
  "all members expire a key consistently when the new leader's clock is behind the old leader's",
  { voters: 3, ...SHORT_LOG },
  async (cluster, a, b, c) => {
    a.clockSkewMs = 3_600_000;
    b.clockSkewMs = -3_600_000;
    c.crash();
    await cluster.commit(a, put("early", "v", { ttlMs: 4000n }));
    await cluster.writeFillerKeys(a);
    await cluster.elect(b);
    await cluster.commit(b, put("late", "v", { ttlMs: 4000n }));
    await cluster.start(c);
    expect(await cluster.readAll(c)).toMatchObject({ early: "v", late: "v" });

    await cluster.runFor(10_000);
    for (const machine of [a, b, c]) {
      expect(Object.keys(await cluster.readAll(machine)).filter((key) => !key.startsWith("fill/"))).toEqual(
        [],
      );
      expect(getAlarmKinds(machine)).toContain("clockSkew");
    }
  },
);

scenario("a jump of the leader's wall clock expires no lease", { voters: 3 }, async (cluster, a) => {
  await cluster.commit(a, put("owned", "v", { lease: await grantLease(cluster, a, 5000) }));
  a.clockSkewMs = 3_600_000;
  await cluster.runFor(4500);
  expect(await cluster.readAll(a)).toEqual({ owned: "v" });
  await cluster.runFor(600);
  expect(await cluster.readAll(a)).toEqual({});
});

scenario(
  "a lock skips a waiter whose lease has expired, and rejects the previous holder's fencing token",
  { voters: 3 },
  async (cluster, a, b) => {
    const leases = [];
    for (const ttlMs of [3000, 1000, 60_000]) {
      leases.push(await grantLease(cluster, b, ttlMs));
      await cluster.commit(b, acquire("lock", leases.at(-1)!));
    }
    const getLockRequests = () => b.node!.state.getLock(LOCK)!.requests;
    const oldToken = getLockRequests()[0]!.token!;
    await cluster.runFor(3500);

    expect(getLockRequests()).toMatchObject([{ lease: leases[2] }]);
    const newToken = getLockRequests()[0]!.token!;
    expect(newToken).toBeGreaterThan(oldToken);
    await cluster.commit(b, createFencedPut(newToken, "new"));
    await cluster.commit(b, createFencedPut(oldToken, "old"));
    expect(await cluster.readAll(a)).toEqual({ guarded: "new" });
  },
);

scenario(
  "100 clients that race for one permit hold it one at a time",
  { voters: 3 },
  async (cluster, a, b, c) => {
    [a.clockSkewMs, b.clockSkewMs, c.clockSkewMs] = [5000, -5000, 0];
    Object.assign(cluster.network.faults, { reorderProbability: 0.05, maxReorderDelayMs: 200 });
    const workload = new Workload(cluster, 1000);
    const lockWorkload = new LockWorkload("lock", 1);
    for (let client = 0; client < 100; client++) workload.start(lockWorkload.runClient);
    await cluster.waitUntil("the lock has been granted twice", () => lockWorkload.grantCount >= 2);
    a.crash();
    await cluster.waitUntil("the lock has been granted four times", () => lockWorkload.grantCount >= 4);
    workload.isRunning = false;
    await cluster.waitUntil("the clients finish", () => workload.hasEnded);
    lockWorkload.check(workload);
  },
);

scenario(
  "a release grants the permit to the next waiter in the same entry",
  { voters: 3 },
  async (cluster, a) => {
    const leases = [await grantLease(cluster, a, 60_000), await grantLease(cluster, a, 60_000)];
    for (const lease of leases) await cluster.commit(a, acquire("lock", lease));
    const { ticket } = a.node!.state.getLock(LOCK)!.requests[0]!;
    await cluster.commit(a, { kind: "release", key: LOCK, ticket });
    expect(a.node!.state.getLock(LOCK)!.requests).toMatchObject([
      { lease: leases[1], token: expect.any(Number) },
    ]);
  },
);

scenario(
  "a write waits its full timeout for a leader, regardless of the last commit's latency",
  { voters: 3 },
  async (cluster, a, b, c) => {
    for (const { drive } of [a, b, c]) drive.stalledUntilMs = cluster.simulation.nowMs + 1000;
    await cluster.commit(b, put("slow", "v"));
    cluster.isolate(b);
    await cluster.runFor(2000);
    const startedAtMs = cluster.simulation.nowMs;
    expect((await cluster.write(b, put("k", "v"), { timeoutMs: 3000 })).error).toBe("UNAVAILABLE");
    expect(cluster.simulation.nowMs - startedAtMs).toBeGreaterThan(2500);
    cluster.heal();
  },
);
