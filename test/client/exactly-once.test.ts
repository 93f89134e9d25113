import { getEventListeners } from "node:events";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { TestStateMachine } from "../kv/harness.ts";
import { getOutcome, advanceTime, ScriptedCluster } from "./scripted-cluster.ts";

test("with lost, delayed and reordered messages, writes apply at most once, in call order, and as reported", async () => {
  const outcomeArbitrary = fc.record({
    requestMs: fc.constantFrom(1, 1, 5, 40, 900),
    replyMs: fc.constantFrom(1, 1, 30, 400),
    lose: fc.constantFrom(undefined, undefined, undefined, "request", "reply", "connection"),
  });
  const callArbitrary = fc.record({
    delayMs: fc.constantFrom(0, 0, 1, 3, 50),
    timeoutMs: fc.constantFrom(20, 300, Infinity),
  });
  const seenOutcomes = new Set();
  const property = fc.property(
    fc.array(outcomeArbitrary, { maxLength: 40, size: "max" }),
    fc.array(callArbitrary, { minLength: 20, maxLength: 40 }),
    async (scriptedOutcomes, calls) => {
      const { cluster, meta } = await ScriptedCluster.start();
      let writeCount = 0;
      cluster.scriptOutcome = () => scriptedOutcomes[writeCount++] ?? {};
      const pendingWrites = [];
      for (const [index, { delayMs, timeoutMs }] of calls.entries()) {
        pendingWrites.push(getOutcome(meta.put("key", String(index), { timeoutMs })));
        if (delayMs > 0) await advanceTime(delayMs);
      }
      await advanceTime(15_000);
      const outcomes = await Promise.all(pendingWrites);
      await Promise.all([meta.close(), advanceTime(3000)]);

      const appliedValues = cluster.changes.map(({ current }) => Number(current.value));
      expect(appliedValues).toEqual([...new Set(appliedValues)].sort((a, b) => a - b));
      for (const [index, outcome] of outcomes.entries()) {
        seenOutcomes.add(outcome);
        if (calls[index].timeoutMs === Infinity) expect(outcome).toBe("done");
        if (outcome !== "OUTCOME_UNKNOWN") expect(appliedValues.includes(index)).toBe(outcome === "done");
      }
    },
  );
  await fc.assert(property, { seed: 4, numRuns: 40 });
  expect([...seenOutcomes].sort()).toEqual(["OUTCOME_UNKNOWN", "TIMED_OUT", "done"]);
});

test("a timed-out write cannot be applied after a later write", async () => {
  const { cluster, meta } = await ScriptedCluster.start();
  await Promise.all([meta.put("key", "first"), advanceTime(10)]);
  cluster.scriptOutcome = () => ({ requestMs: 500 });
  const lateWrite = getOutcome(meta.put("key", "late", { timeoutMs: 50 }));
  await advanceTime(100);
  cluster.scriptOutcome = () => ({});
  await Promise.all([meta.put("key", "last"), advanceTime(1000)]);
  expect([await lateWrite, cluster.machine.getText("key")]).toEqual(["OUTCOME_UNKNOWN", "last"]);
});

test("after its session is evicted, an unacknowledged write fails with OUTCOME_UNKNOWN and is not retried", async () => {
  const { cluster, meta } = await ScriptedCluster.start();
  let session;
  const batch = cluster.machine.applyBatch.bind(cluster.machine);
  cluster.machine.applyBatch = (commands, retry) => (
    (session = retry?.session ?? session),
    batch(commands, retry)
  );
  await Promise.all([meta.increment("n"), advanceTime(10)]);

  cluster.scriptOutcome = () => ({ lose: "reply" });
  const unacknowledgedWrite = meta.increment("n").catch((error) => error);
  await advanceTime(5);
  cluster.scriptOutcome = () => ({});
  await batch([{ kind: "closeSession", session }]);
  await advanceTime(1000);
  expect(await unacknowledgedWrite).toMatchObject({
    code: "OUTCOME_UNKNOWN",
    cause: { code: "SESSION_EXPIRED" },
  });
  expect((await Promise.all([meta.increment("n"), advanceTime(100)]))[0]).toBe(3n);

  // A rejected first attempt was definitely not applied, so the client retries it in a new session.
  await batch([{ kind: "closeSession", session }]);
  expect((await Promise.all([meta.increment("n"), advanceTime(100)]))[0]).toBe(4n);
});

test("a cluster with a new id is never sent the previous cluster's session or lease ids", async () => {
  const { cluster, meta } = await ScriptedCluster.start();
  const [lease] = await Promise.all([meta.lease(), advanceTime(10)]);
  cluster.machine = await TestStateMachine.open();
  cluster.clusterId = "second";
  await cluster.machine.runCommand({ kind: "openSession" });
  expect(await cluster.machine.grantLease(60_000)).toBe(lease.id);
  cluster.disconnect();
  await advanceTime(200);

  expect(lease.signal.reason).toMatchObject({ code: "LEASE_NOT_FOUND" });
  await Promise.all([lease.revoke(), meta.put("key", "value"), advanceTime(100)]);
  expect(cluster.machine.state.getSummary()).toMatchObject({ leaseCount: 1, sessionCount: 2, keyCount: 1 });
});

test("concurrent calls share batches, and a shared signal gets only one abort listener", async () => {
  const { cluster, meta } = await ScriptedCluster.start();
  const batchSizes = [];
  cluster.scriptOutcome = (commands) => (batchSizes.push(commands.length), {});
  const { signal } = new AbortController();
  const calls = Array.from({ length: 1000 }, () => meta.increment("n", 1, { signal }));
  expect(getEventListeners(signal, "abort")).toHaveLength(1);
  await advanceTime(100);
  expect(await Promise.all(calls)).toEqual(calls.map((_, index) => BigInt(index + 1)));
  expect(batchSizes).toEqual([1, 512, 488]);
  expect(getEventListeners(signal, "abort")).toHaveLength(0);
});

test("calls that exceed the pending byte limit are rejected immediately", async () => {
  const { meta } = await ScriptedCluster.start();
  const abortController = new AbortController();
  const value = Buffer.alloc(30 * 1024 * 1024);
  const calls = Array.from({ length: 10 }, () =>
    getOutcome(meta.put("key", value, { signal: abortController.signal })),
  );
  abortController.abort();
  expect(await Promise.all(calls)).toEqual([...Array(9).fill("CANCELLED"), "OVERLOADED"]);
});
