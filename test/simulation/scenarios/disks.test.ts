import { expect } from "vitest";
import { openStateMachine } from "../../../src/kv/state-machine.ts";
import { encodeWriteRequest } from "../../../src/protocol/codec/encode-commands.ts";
import { MemoryRowStore } from "../../support/memory-row-store.ts";
import { TOTAL_BYTES } from "../fakes/drive.ts";
import type { Machine } from "../machine.ts";
import { put, remove } from "../workload/commands.ts";
import { getAlarmKinds, NEW_RELEASE, OLD_RELEASE, scenario, SHORT_LOG } from "./scenario.ts";

for (const voters of [1, 3]) {
  scenario(
    `a power loss on all ${voters} voters loses no acknowledged write`,
    { voters, ...SHORT_LOG },
    async (cluster, a) => {
      const acknowledged: Record<string, string> = {};
      for (let round = 0; round < 10; round++) {
        for (let writeIndex = 0; writeIndex < 10; writeIndex++) {
          const key = `${round}/${writeIndex}`;
          cluster.simulation.scheduler.spawn(async () => {
            await cluster.simulation.scheduler.sleep(writeIndex);
            if (!(await cluster.client.write(a, put(key, "v"))).error) acknowledged[key] = "v";
          });
        }
        await cluster.waitUntil(
          "the selected write is acknowledged",
          () => acknowledged[`${round}/${round % 5}`],
        );
        for (const machine of cluster.machines) machine.losePower("lost");
        await cluster.start(...cluster.machines);
        expect(await cluster.readAll(a)).toMatchObject(acknowledged);
      }
    },
  );
}

scenario(
  "a node restarts after a power loss at any write of its first boot",
  { voters: 0 },
  async (cluster) => {
    const a = cluster.addMachine(1, { single: true });
    for (const labelPrefix of [
      "vote",
      "log append",
      "cluster id",
      "vote",
      "log append",
      "local metadata",
      "high-water mark",
    ]) {
      let hasStartedWrite = false;
      a.drive.onWrite = (label) => (hasStartedWrite ||= label.startsWith(labelPrefix));
      a.start();
      await cluster.waitUntil(
        `the node starts the write "${labelPrefix}"`,
        () => hasStartedWrite || a.node?.leader,
      );
      a.losePower();
    }
    await cluster.start(a);
    await cluster.commit(a, put("k", "v"));
  },
);

scenario("a brief stall of the leader's disk causes no election", { voters: 3 }, async (cluster, a) => {
  const { term } = a.getStatus();
  a.drive.stalledUntilMs = cluster.simulation.nowMs + 1000;
  await cluster.commit(a, put("k", "v"));
  await cluster.runFor(3000);
  expect(a.getStatus()).toMatchObject({ role: "leader", term });
});

scenario(
  "a long stall of the leader's disk causes a leadership transfer, and expires no lease that is being renewed",
  { voters: 3 },
  async (cluster, a, b) => {
    const grantResult = await cluster.commit(b, { kind: "grantLease", ttlMs: 5000 });
    const lease = grantResult.kind === "lease" ? grantResult.lease : 0;
    await cluster.commit(b, put("owned", "v", { lease }));
    a.drive.stalledUntilMs = cluster.simulation.nowMs + 30_000;
    for (let second = 0; second < 35; second++) {
      expect((await cluster.commit(b, { kind: "renewLease", lease })).kind).not.toBe("refused");
      await cluster.runFor(1000);
    }
    expect(cluster.leader).not.toBe(a);
    expect(await cluster.readAll(a)).toEqual({ owned: "v" });
  },
);

scenario(
  "below minFreeBytes puts are rejected and deletes succeed, and the alarm clears when space is freed",
  { voters: 3 },
  async (cluster, a, b) => {
    await cluster.commit(a, put("k", "v"));
    b.drive.freeBytes = 1000;
    await cluster.waitUntil("the leader raises the alarm", () => getAlarmKinds(a).includes("diskSpace"));
    expect((await cluster.write(a, put("more", "v"))).error).toBe("DISK_FULL");
    await cluster.commit(a, remove("k"));

    b.drive.freeBytes = TOTAL_BYTES / 2;
    await cluster.waitUntil("the alarm clears", () => getAlarmKinds(a).length === 0);
    await cluster.commit(a, put("more", "v"));
    expect(await cluster.readAll(b)).toEqual({ more: "v" });
  },
);

scenario(
  "a failed write is never acknowledged, and the last valid state is preserved",
  { voters: 1 },
  async (cluster, a) => {
    await cluster.commit(a, put("kept", "v"));
    a.drive.freeBytes = 0;
    expect((await cluster.write(a, put("failed", "v"))).error).toBe("OUTCOME_UNKNOWN");
    expect(a.exitError).toMatchObject({ code: "WRITE_FAILED" });
    a.start();
    await cluster.waitUntil("the node exits again", () => a.exitError);

    a.drive.freeBytes = TOTAL_BYTES / 2;
    await cluster.start(a);
    expect(await cluster.readAll(a)).toEqual({ kept: "v" });
  },
);

scenario(
  "a member whose state differs from a quorum's stops serving and rebuilds",
  { voters: 3, ...SHORT_LOG },
  async (cluster, a, b, c) => {
    // The modified rows match their own digest, so only a comparison with the peers can detect the difference.
    const { incarnation } = c.directory.identity;
    await cluster.commit(a, put("k", "right"));
    await cluster.stop(c);
    c.directory.rows = await createDivergedRows(c);
    cluster.disableStateChecks(c);
    c.start();
    await cluster.commit(a, put("later", "v"));

    await cluster.waitUntil(
      "node 3 has a new incarnation",
      () => c.directory.identity.incarnation !== incarnation,
    );
    await cluster.waitForConvergence();
    // Only `reason` distinguishes a digest mismatch from the other kinds of corruption.
    expect(c.loggedWarnings).toContainEqual({
      kind: "damaged",
      reason: expect.stringMatching(/quorum.*index \d+/),
    });
    expect(await cluster.readAll(c)).toEqual({ k: "right", later: "v" });
  },
);

for (const [title, majorityRelease, minorityRelease] of [
  ["a newer", OLD_RELEASE, NEW_RELEASE],
  ["an older", NEW_RELEASE, OLD_RELEASE],
] as const) {
  scenario(
    `a digest mismatch on a member of ${title} release raises an alarm and causes no rebuild`,
    { voters: 3, ...SHORT_LOG, ...majorityRelease, autoUpgrade: false },
    async (cluster, a, b, c) => {
      const { incarnation } = c.directory.identity;
      await cluster.commit(a, put("k", "right"));
      await cluster.stop(c);
      c.directory.rows = await createDivergedRows(c);
      cluster.disableStateChecks(c);
      c.settings = { ...c.settings, ...minorityRelease };
      c.start();
      await cluster.commit(a, put("later", "v"));
      await cluster.runFor(70_000);

      expect(c.directory.identity.incarnation).toBe(incarnation);
      // The newer release withholds its digest, because the real 0.1.0 would rebuild.
      const alarmedMachines = [a, b, c].filter((machine) =>
        getAlarmKinds(machine).includes("digestMismatch"),
      );
      expect(alarmedMachines.map(({ id }) => id)).toEqual(minorityRelease === NEW_RELEASE ? [3] : [1, 2]);
    },
  );
}

scenario("a member detects a silently lost row, and rebuilds", { voters: 3 }, async (cluster, a, b, c) => {
  const { incarnation } = c.directory.identity;
  await cluster.commit(a, put("lostValue", "v"));
  await cluster.waitForConvergence();
  await cluster.stop(c);
  c.directory.rows = new Map([...c.directory.rows].filter(([key]) => !key.endsWith("lostValue")));
  c.start();

  await cluster.waitUntil(
    "node 3 has a new incarnation",
    () => c.directory.identity.incarnation !== incarnation,
  );
  await cluster.waitForConvergence();
  expect(await cluster.readAll(c)).toEqual({ lostValue: "v" });
});

/** Returns the machine's rows after one additional put that is in no log. */
async function createDivergedRows({ directory }: Machine) {
  const store = new MemoryRowStore();
  store.write(directory.rows);
  const state = await openStateMachine(store, { appliedIndex: 0, cacheBytes: 1000 });
  const writeRequest = encodeWriteRequest({
    author: { user: "", address: "" },
    commands: [put("k", "wrong")],
  });
  await state.apply({ index: 1, ...state.timestamps, writeRequests: [writeRequest] });
  await state.flush(async (changes) => store.write(changes));
  const rows = new Map<string, Buffer>();
  for await (const batch of store.rows()) for (const [key, value] of batch) rows.set(key, value);
  return rows;
}

scenario(
  "a leader whose state writes are stalled transfers leadership to a reachable voter",
  { voters: 3, flushBytes: 500 },
  async (cluster, a, b, c) => {
    const write = a.drive.write.bind(a.drive);
    a.drive.write = (process, label, ...rest) =>
      label.startsWith("state") ? new Promise(() => undefined) : write(process, label, ...rest);
    await cluster.writeFillerKeys(c);
    await cluster.runFor(2000);
    cluster.network.holdPackets(({ to }) => to === b);
    await cluster.waitForLeaderAmong(c);
    await cluster.commit(c, put("k", "v"));
  },
);

scenario(
  "members flush the same write at different times, each within flushAgeMs",
  { voters: 3, flushAgeMs: 60_000 },
  async (cluster, a, b, c) => {
    await cluster.commit(a, put("k", "v"));
    const { commitIndex } = a.getStatus();
    await cluster.runFor(61_000);

    const statuses = [a, b, c].map((machine) => machine.getStatus());
    for (const { flushed } of statuses) expect(flushed.index).toBeGreaterThanOrEqual(commitIndex);
    const flushTimesMs = statuses.map(({ flushedAtMs }) => flushedAtMs ?? NaN);
    expect(Math.max(...flushTimesMs) - Math.min(...flushTimesMs)).toBeGreaterThan(500);
  },
);
