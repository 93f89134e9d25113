import { expect } from "vitest";
import { put } from "../workload/commands.ts";
import { scenario, SHORT_LOG } from "./scenario.ts";

scenario(
  "delayed appends for purged indexes have no effect",
  { voters: 3, ...SHORT_LOG },
  async (cluster, a, b) => {
    const delayedAppends = cluster.network.holdPackets(
      ({ to, message }) => to === b && message.kind === "append",
    );
    await cluster.commit(a, put("k", "old"));
    delayedAppends.stopHolding();
    await cluster.commit(a, put("k", "new"));
    await cluster.writeFillerKeys(a);
    await cluster.waitUntil(
      "the log is purged",
      () => b.directory.purged.index > a.directory.purged.index - 5,
    );

    expect(delayedAppends.packets).not.toEqual([]);
    delayedAppends.release();
    await cluster.commit(a, put("later", "1"));
    expect(await cluster.readAll(b)).toMatchObject({ k: "new", later: "1" });
  },
);

scenario(
  "a snapshot that is older than the applied state is not installed",
  { voters: 3, ...SHORT_LOG },
  async (cluster, a, b, c) => {
    b.crash();
    b.settings = { ...b.settings, keepLogBytes: 1_000_000 };
    await cluster.start(b);
    c.crash();
    await cluster.writeFillerKeys(a, 40);
    const writeLabels: string[] = [];
    c.drive.onWrite = (label) => writeLabels.push(label);
    cluster.network.faults.snapshotChunkDelayMs = 500;
    c.start();
    await cluster.waitUntil("the transfer begins", () => c.node?.getStatus().installingSnapshot);

    // The new leader still has the whole log, so its appends overtake the snapshot transfer.
    await cluster.elect(b);
    await cluster.commit(b, put("k", "new"));
    await cluster.waitForConvergence();
    expect(writeLabels).toContain("staged snapshot");
    expect(writeLabels.filter((label) => label.startsWith("snapshot install"))).toEqual([]);
    expect(await cluster.readAll(c)).toMatchObject({ k: "new" });
  },
);

scenario(
  "a snapshot replaces a conflicting log suffix, and replication resumes",
  { voters: 3, ...SHORT_LOG },
  async (cluster, a, b) => {
    cluster.isolate(a);
    await cluster.write(a, put("isolated", "1"));
    await cluster.writeFillerKeys(b);
    const installs: string[] = [];
    a.drive.onWrite = (label) => label.startsWith("snapshot install") && installs.push(label);

    cluster.heal();
    await cluster.waitForConvergence();
    await cluster.commit(b, put("later", "1"));
    const contents = await cluster.readAll(a);
    expect([contents.isolated, contents.later]).toEqual([undefined, "1"]);
    expect(installs).toHaveLength(1);
  },
);

scenario(
  "a follower catches up under load through a slow snapshot transfer that fails near its end",
  { voters: 3, ...SHORT_LOG, catchUpLogBytes: 1_000_000 },
  async (cluster, a, b, c) => {
    c.crash();
    await cluster.runFor(1500);
    await cluster.writeFillerKeys(a, 40);
    const installs: string[] = [];
    c.drive.onWrite = (label) => label.startsWith("snapshot install") && installs.push(label);
    const writer = cluster.startBackgroundWriter(a);
    cluster.network.faults.snapshotChunkDelayMs = 1000;
    c.start();
    await cluster.waitUntil("the transfer begins", () => c.node?.getStatus().installingSnapshot);
    await cluster.runFor(4500);
    cluster.network.faults.snapshotFailureProbability = 1;
    await cluster.waitUntil("the transfer fails", () =>
      c.loggedWarnings.some((fields) => "from" in fields && "cause" in fields),
    );
    cluster.network.faults.snapshotFailureProbability = 0;

    await cluster.waitForConvergence();
    expect((await writer.stop()).errors).toEqual([]);
    expect(installs).toHaveLength(1);
  },
);

scenario(
  "a node restarts after a power loss at any write of a snapshot install, a flush or a purge",
  { voters: 3, ...SHORT_LOG },
  async (cluster, a, b, c) => {
    for (const labelPrefix of [
      "staged snapshot",
      "snapshot install",
      "log reset",
      "state",
      "log purge",
      "log append",
    ]) {
      for (const unsynced of ["lost", "kept"] as const) {
        c.crash();
        await cluster.writeFillerKeys(a, 10);
        let hasStartedWrite = false;
        c.drive.onWrite = (label) => (hasStartedWrite ||= label.startsWith(labelPrefix));
        const writer = cluster.startBackgroundWriter(a);
        c.start();
        await cluster.waitUntil(`node 3 starts the write "${labelPrefix}"`, () => hasStartedWrite);
        c.losePower(unsynced);
        await writer.stop();
        await cluster.start(c);
        expect(await cluster.readAll(c)).toEqual(await cluster.readAll(a));
      }
    }
    await cluster.verifyStoredStates();
  },
);

scenario(
  "the leader retains the log for a slow snapshot transfer only up to catchUpLogBytes",
  { voters: 3, ...SHORT_LOG, catchUpLogBytes: 5000 },
  async (cluster, a, b, c) => {
    c.crash();
    await cluster.runFor(1500);
    await cluster.writeFillerKeys(a, 40);
    cluster.network.faults.snapshotChunkDelayMs = 2000;
    c.start();
    await cluster.waitUntil("the transfer begins", () => c.node?.getStatus().installingSnapshot);
    await cluster.runFor(100);
    const { flushed } = a.getStatus();
    for (let flush = 0; flush < 2; flush++) await cluster.writeFillerKeys(a, 5);
    expect(a.getStatus().flushed.index).toBeGreaterThan(flushed.index + 5);
    expect(a.directory.purged.index).toBeLessThanOrEqual(flushed.index);

    await cluster.writeFillerKeys(a, 80);
    expect(c.getStatus().installingSnapshot).toBe(true);
    expect(a.directory.purged.index).toBeGreaterThan(flushed.index);
    await cluster.waitForConvergence();
    expect(await cluster.readAll(c)).toEqual(await cluster.readAll(b));
  },
);
