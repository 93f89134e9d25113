import { expect, test, vi } from "vitest";
import { getOutcome, advanceTime, ScriptedCluster } from "./scripted-cluster.ts";

test("the signal aborts at 90% of the TTL, measured from when the last renewal was sent", async () => {
  const { cluster, meta } = await ScriptedCluster.start();
  const [lease] = await Promise.all([meta.lease({ ttlMs: 10_000 }), advanceTime(10)]);
  let sentAt;
  let abortedAt;
  lease.signal.addEventListener("abort", () => (abortedAt = performance.now()));
  cluster.scriptOutcome = () => {
    if (sentAt !== undefined) return { requestMs: 60_000 };
    sentAt = performance.now();
    return { replyMs: 2000 };
  };
  await advanceTime(20_000);
  expect(abortedAt - sentAt).toBe(9000);
  expect(lease.signal.reason.code).toBe("LEASE_NOT_FOUND");
  expect(await getOutcome(meta.put("key", "value", { lease }))).toBe("LEASE_NOT_FOUND");
});

test("renewals are not blocked by the client's other writes", async () => {
  const { cluster, meta } = await ScriptedCluster.start();
  const [lease] = await Promise.all([meta.lease({ ttlMs: 1000 }), advanceTime(10)]);
  cluster.scriptOutcome = ([{ kind }]) => ({ requestMs: kind === "renewLease" ? 1 : 60_000 });
  const blockedWrites = Array.from({ length: 5000 }, () => getOutcome(meta.put("key", "value")));
  await advanceTime(11_000);
  expect(new Set(await Promise.all(blockedWrites))).toEqual(new Set(["OUTCOME_UNKNOWN", "TIMED_OUT"]));
  expect(lease.signal.aborted).toBe(false);
});

test("a grant is not returned if the lease expired while the process was suspended", async () => {
  const { cluster, meta } = await ScriptedCluster.start();
  await Promise.all([meta.lock("job"), advanceTime(20)]);
  const waiter = getOutcome(meta.lock("job", { ttlMs: 1000 }));
  await advanceTime(20);
  // Simulate a suspended process: the clock has advanced, and the grant arrives before any overdue timer runs.
  const now = vi.spyOn(performance, "now").mockReturnValue(performance.now() + 5000);
  cluster.respond(cluster.requests.at(-1), { kind: "token", token: 7 });
  expect(await waiter).toBe("LEASE_NOT_FOUND");
  now.mockRestore();
});

test("a waiter that times out is removed from the queue, and a closed client leaves no timer, lease or session", async () => {
  const { cluster, meta } = await ScriptedCluster.start();
  await Promise.all([meta.lock("job"), advanceTime(20)]);
  const waiter = getOutcome(meta.lock("job", { timeoutMs: 100 }));
  await advanceTime(50);
  expect(cluster.machine.state.getLock("job").requests).toHaveLength(2);
  await advanceTime(100);
  expect([await waiter, cluster.machine.state.getLock("job").requests.length]).toEqual(["TIMED_OUT", 1]);

  const pendingLock = getOutcome(meta.lock("job"));
  await advanceTime(50);
  await Promise.all([meta.close(), advanceTime(20)]);
  expect([await pendingLock, vi.getTimerCount()]).toEqual(["CANCELLED", 0]);
  expect(cluster.machine.state.getSummary()).toMatchObject({ leaseCount: 0, lockCount: 0, sessionCount: 0 });
});
