import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import {
  createCheckpoint,
  copyDirectory,
  createEntries,
  fingerprintFiles,
  openDirectory,
  createRows,
  readAllRows,
} from "./fixtures.ts";
import { createSnapshot, createTemporaryDirectory } from "./fixtures.ts";

const hooks = vi.hoisted(() => ({ beforeStep: undefined }));

vi.mock("node:fs/promises", async (importOriginal) => {
  const original = await importOriginal();
  const wrappers = ["mkdir", "open", "rename", "rm", "link"].map((name) => [
    name,
    (...args) => (hooks.beforeStep?.(), original[name](...args)),
  ]);
  return { ...original, ...Object.fromEntries(wrappers) };
});

/** Returns a copy of `directory` from before each file-system call of `action`, and one from after the last call. */
async function collectCrashStates(directory, action) {
  const copies = new Map();
  hooks.beforeStep = () => {
    const fingerprint = JSON.stringify(fingerprintFiles(directory));
    if (!copies.has(fingerprint)) copies.set(fingerprint, copyDirectory(directory));
  };
  await action();
  hooks.beforeStep();
  hooks.beforeStep = undefined;
  expect(copies.size).toBeGreaterThan(2);
  return copies.values();
}

describe.each([
  ["one directory", ""],
  ["a separate log directory", "log"],
])("with %s", (_, logName) => {
  const openUnderParent = (parent) =>
    openDirectory(join(parent, "data"), { raftLogDir: logName && join(parent, logName) });

  test("a crash at any step of the first boot leaves a directory that can be opened", async () => {
    const parent = createTemporaryDirectory();
    for (const crashed of await collectCrashStates(parent, () => openUnderParent(parent))) {
      const disk = await openUnderParent(crashed);
      expect(disk.quarantineReason).toBeUndefined();
      await disk.close();
    }
  });

  test("a crash at any step of reinitialization leaves the old quarantine reason or the new incarnation", async () => {
    const parent = createTemporaryDirectory();
    const oldDisk = await openUnderParent(parent);
    await oldDisk.log.append(createEntries(1, 3), 0);
    await oldDisk.saveClusterId("c");
    await oldDisk.markQuarantined({ kind: "damaged", reason: "found in a read" });
    await oldDisk.close();
    const quarantined = await openUnderParent(parent);

    for (const crashed of await collectCrashStates(parent, () => quarantined.reinitialize())) {
      const disk = await openUnderParent(crashed);
      if (disk.quarantineReason) expect(disk.quarantineReason.reason).toBe("found in a read");
      else expect(disk.identity).toEqual(quarantined.identity);
      expect([disk.identity.clusterId, disk.log.stored.lastIndex]).toEqual(["c", 0]);
      await disk.close();
    }
  });
});

test.each([
  ["beyond the log", createCheckpoint(20, 2)],
  ["in conflict with the log", createCheckpoint(5, 2)],
])("a crash at any step of installing a snapshot %s leaves no gap", async (_, checkpoint) => {
  const directory = createTemporaryDirectory();
  const liveDisk = await openDirectory(directory);
  await liveDisk.log.append(createEntries(1, 9), 2);
  await liveDisk.state.write(createRows({ old: "1" }), createCheckpoint(2));
  await liveDisk.saveHighWaterMark();

  const crashes = await collectCrashStates(directory, async () => {
    await (await liveDisk.state.stage(createSnapshot(checkpoint, createRows({ new: "2" })))).install();
    // A copy is consistent only while no background task is removing files.
    const beforeStep = hooks.beforeStep;
    hooks.beforeStep = undefined;
    await vi.waitFor(() => expect(readdirSync(join(directory, "v1/state"))).toHaveLength(2), {
      timeout: 60_000,
    });
    hooks.beforeStep = beforeStep;
    await liveDisk.log.reset(checkpoint.applied);
    hooks.beforeStep = undefined;
    await liveDisk.close();
    hooks.beforeStep = beforeStep;
  });
  const outcomes = new Set();
  for (const crashed of crashes) {
    const disk = await openDirectory(crashed);
    const { purged, lastIndex } = disk.log.stored;
    outcomes.add(JSON.stringify([await readAllRows(disk.state.snapshot()), purged.index, lastIndex]));
    expect(readdirSync(join(crashed, "v1/state")).filter((name) => /^\d/.test(name))).toHaveLength(1);
    await disk.close();
  }
  const { index } = checkpoint.applied;
  expect([...outcomes]).toEqual(['[{"old":"1"},0,9]', `[{"new":"2"},${index},${index}]`]);
});
