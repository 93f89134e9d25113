import { execFileSync } from "node:child_process";
import { mkdtempSync, rmdirSync, rmSync, statfsSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { createCheckpoint, listFilesRecursively, openWithLog } from "../storage/fixtures.ts";
import { openClient, times } from "../support/client.ts";
import { createEmptyCluster, runMetactlOrThrow, waitUntil } from "../support/cluster.ts";

const MIB = 1 << 20;

const DISK_FULL_EXIT = { code: 1, stderr: expect.stringContaining("Free some space") };

const isLargeLogFile = (path) =>
  path.endsWith(".log") && statSync(path, { throwIfNoEntry: false })?.size > MIB;

function mountSmallDisk({ skip, onTestFinished }, sizeMib = 160) {
  skip(process.getuid() !== 0, "mounting a small disk needs root");
  const disk = mkdtempSync(join(tmpdir(), "small-disk-"));
  onTestFinished(() => rmdirSync(disk));
  execFileSync("mount", ["-t", "tmpfs", "-o", `size=${sizeMib}m`, "tmpfs", disk]);
  onTestFinished(() => void execFileSync("umount", [disk]));
  const fillerFile = join(disk, "filler");
  const getFreeBytes = () => {
    const { bavail, bsize } = statfsSync(disk);
    return bavail * bsize;
  };
  return {
    raftDir: join(disk, "data"),
    getFreeBytes,
    fillExceptBytes: (bytes: number) => writeFileSync(fillerFile, Buffer.alloc(getFreeBytes() - bytes)),
    removeFiller: () => rmSync(fillerFile),
  };
}

async function startSingleNode(settings) {
  return (await createEmptyCluster({ raft_config: { single: true, ...settings } }).create(1))
    .start()
    .waitUntilReady();
}

test("on a full disk no acknowledged write is lost, and the node starts once there is free space", async (context) => {
  const disk = mountSmallDisk(context);
  const node = await startSingleNode({ raft_dir: disk.raftDir, min_free_space: 0 });
  const value = "x".repeat(100_000);
  disk.fillExceptBytes(MIB);
  let acknowledgedCount = 0;
  await expect(async () => {
    for (; acknowledgedCount < 100; acknowledgedCount++) await node.put(`key${acknowledgedCount}`, value);
  }).rejects.toThrow();
  expect(acknowledgedCount).toBeGreaterThan(0);

  expect(await node.program.exited).toMatchObject(DISK_FULL_EXIT);
  expect(await node.start().program.exited).toMatchObject(DISK_FULL_EXIT);
  disk.removeFiller();
  await node.start().waitUntilReady();
  for (let n = 0; n < acknowledgedCount; n++) expect((await node.read(`key${n}`)) === value).toBe(true);
});

test("a disk that fills during a state flush loses nothing, because the log is on another disk", async (context) => {
  const disk = mountSmallDisk(context);
  const settings = {
    raft_dir: disk.raftDir,
    raft_log_dir: "log",
    min_free_space: 0,
    flush_interval: 3_600_000,
  };
  const node = await startSingleNode(settings);
  const value = "x".repeat(100_000);
  const keys = times(30, (n) => `key${n}`);
  for (const key of keys) await node.put(key, value);
  disk.fillExceptBytes(MIB);
  await node.get("/v1/ctrl/trigger_snapshot").catch(() => undefined);

  expect(await node.program.exited).toMatchObject(DISK_FULL_EXIT);
  expect(await node.start().program.exited).toMatchObject(DISK_FULL_EXIT);
  disk.removeFiller();
  await node.start().waitUntilReady();
  for (const key of keys) expect((await node.read(key)) === value).toBe(true);
});

test("a node whose disk fills during a snapshot transfer keeps its old state, and catches up once there is free space", async (context) => {
  const disk = mountSmallDisk(context);
  const shortLog = { keep_log_size: 0, catch_up_log_size: 0, flush_interval: 50 };
  const cluster = await createEmptyCluster({ raft_config: { ...shortLog, min_free_space: 0 } }).bootstrap(1);
  const learner = await cluster.add(2, { raft_config: { learner: true, raft_dir: disk.raftDir } });
  await learner.put("old", "1");
  await learner.stop();
  const leader = cluster.node(1);
  for (let n = 0; n < 16; n++) await leader.put(`big${n}`, "x".repeat(MIB / 2));
  await leader.put("new", "2");
  const { index } = (await leader.getStatus()).last_applied;
  await waitUntil("a purge", async () => (await leader.getStatus()).purged.index >= index - 1);
  disk.fillExceptBytes(3 * MIB);

  for (let attempt = 0; attempt < 2; attempt++)
    expect(await learner.start().program.exited).toMatchObject(DISK_FULL_EXIT);
  expect(await runMetactlOrThrow("verify", "--raft-dir", disk.raftDir)).toMatch(/is intact: 1 key/);
  disk.removeFiller();
  await learner.start().waitUntilReady();
  expect([await learner.read("old"), await learner.read("new")]).toEqual(["1", "2"]);
  expect(learner.readLogs()).toContain("caught up from a snapshot");
});

test("below min_free_space puts are rejected, until keys are deleted", async (context) => {
  const settings = { min_free_space: 48 * MIB, keep_log_size: 0, flush_interval: 50 };
  const disk = mountSmallDisk(context);
  const node = await startSingleNode({ raft_dir: disk.raftDir, ...settings });
  const meta = await openClient([node.grpcAddress]);
  const keys = times(24, (n) => `big/${n}`);
  for (const key of keys) await meta.put(key, Buffer.alloc(MIB));
  await node.restart();
  // LevelDB may rewrite the whole state at any time, and `min_free_space` reserves the space for that.
  disk.fillExceptBytes(32 * MIB);

  await waitUntil("a rejection", () =>
    meta.put("small", "1").then(
      () => false,
      ({ code }) => code === "DISK_FULL",
    ),
  );
  for (const key of keys) await meta.delete(key);
  await waitUntil("a put", () => meta.put("small", "2"));
});

/** Opens a state store with `count` rows of 1 MiB, all flushed to tables. */
async function openLargeState(disk, count: number) {
  const { state } = await openWithLog(disk.raftDir);
  const keys = times(count, (n) => `big/${String(n).padStart(3, "0")}`);
  const write = (keys, value, index) =>
    state.write(
      keys.map((key) => [key, value]),
      createCheckpoint(index),
    );
  const freeBytesBefore = disk.getFreeBytes();
  await write(keys, Buffer.alloc(MIB), 1);
  const isLogFileDeleted = () => !listFilesRecursively(disk.raftDir).some(isLargeLogFile);
  // A file's blocks are freed shortly after it is unlinked.
  await waitUntil(
    "a table",
    () => isLogFileDeleted() && freeBytesBefore - disk.getFreeBytes() < (count + 1) * MIB,
  );
  return { state, keys, remove: (keys, index) => write(keys, undefined, index) };
}

/** Deleting these keys makes a compaction rewrite every table. */
const selectEveryThird = (keys) => keys.filter((_, n) => n % 3 === 0);

/** Long enough for a compaction to fill the disk, which would fail the next write. */
const waitForPossibleCompaction = () => setTimeout(2000);

test("deleted rows are compacted only once the disk has space for the remaining rows", async (context) => {
  const disk = mountSmallDisk(context);
  const { keys, remove } = await openLargeState(disk, 24);
  disk.fillExceptBytes(8 * MIB);

  await remove(selectEveryThird(keys), 2);
  await waitForPossibleCompaction();
  await remove(keys, 3);

  await waitUntil("the space", () => disk.getFreeBytes() > 24 * MIB);
});

test("during a scan, which pins the old tables, a compaction waits for space to rewrite all of them", async (context) => {
  const disk = mountSmallDisk(context, 800);
  const { state, keys, remove } = await openLargeState(disk, 240);
  disk.fillExceptBytes(140 * MIB);
  const olderView = state.openView();
  await remove(selectEveryThird(keys), 2);
  const snapshot = state.snapshot();
  const batches = snapshot.rows[Symbol.asyncIterator]();
  await batches.next();

  await olderView.close();
  await waitForPossibleCompaction();
  await remove(keys, 3);
  await batches.return();
  await snapshot.close();

  await waitUntil("the space", () => disk.getFreeBytes() > 200 * MIB);
});
