import { existsSync, mkdirSync, renameSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { expect, test } from "vitest";
import { dump, importText } from "../offline/fixtures.ts";
import {
  copyDirectory,
  createEntries,
  fingerprintFiles,
  openDirectory,
  createTemporaryDirectory,
} from "./fixtures.ts";

async function expectOpenError(directory, options, code, message) {
  const directories = [directory, options.raftLogDir].filter((path) => path && existsSync(path));
  const fingerprintsBefore = directories.map(fingerprintFiles);
  await expect(openDirectory(directory, options)).rejects.toMatchObject({
    code,
    message: expect.stringMatching(message),
  });
  expect(directories.map(fingerprintFiles)).toEqual(fingerprintsBefore);
}

async function createStoppedDirectory(options = {}) {
  const directory = createTemporaryDirectory();
  const disk = await openDirectory(directory, options);
  await disk.log.append(createEntries(1, 3), 3);
  await disk.close();
  return directory;
}

test("identity, vote and local metadata survive a crash, and saves are applied in order", async () => {
  const directory = createTemporaryDirectory();
  const disk = await openDirectory(directory, { id: 0 });
  const votedFor = { id: 2, incarnation: "ab" };
  await Promise.all([
    disk.saveClusterId("cluster"),
    disk.saveLocalMetadata("noted"),
    ...[1, 2, 3, 4].map((term) => disk.saveVote({ term, votedFor })),
    disk.saveHighWaterMark(),
  ]);
  const reopened = await openDirectory(copyDirectory(directory), { id: 0 });
  expect(reopened.identity).toEqual({ id: 0, incarnation: disk.identity.incarnation, clusterId: "cluster" });
  expect([reopened.vote, reopened.localMetadata]).toEqual([{ term: 4, votedFor }, "noted"]);
});

test("new directories have owner-only permissions, and report disk space", async () => {
  const [raftDir, raftLogDir] = [join(createTemporaryDirectory(), "a/b"), createTemporaryDirectory()];
  const disk = await openDirectory(raftDir, { raftLogDir });
  for (const path of [raftDir, join(raftDir, "v1"), join(raftLogDir, "v1")]) {
    expect(statSync(path).mode & 0o777).toBe(0o700);
  }
  const { freeBytes, totalBytes } = await disk.getDiskSpace();
  expect(freeBytes > 0 && freeBytes <= totalBytes).toBe(true);
});

test("a directory in use is rejected under any path, and can be opened once closed", async () => {
  const directory = createTemporaryDirectory();
  const alias = join(createTemporaryDirectory(), "alias");
  symlinkSync(directory, alias);
  const disk = await openDirectory(directory);
  await expectOpenError(directory, {}, "FOLDER_IN_USE", /in use/);
  await expectOpenError(alias, {}, "FOLDER_IN_USE", /in use/);
  await disk.close();
  expect((await openDirectory(alias, { raftLogDir: directory })).identity).toEqual(disk.identity);
});

test("another node's directory is rejected", async () => {
  await expectOpenError(
    await createStoppedDirectory(),
    { id: 2 },
    "WRONG_FOLDER",
    /data of node 1. Pass --id 1/,
  );
});

test.each([
  [["v3/identity"], /reads format v3/],
  [["v3"], /reads format v3/],
  [["df_meta/VERSION"], /databend-meta's own files/],
  [["conf", "db"], /databend-meta's own files/],
])("a directory that contains %j is rejected", async (files, message) => {
  const directory = createTemporaryDirectory();
  for (const path of files.map((name) => join(directory, name))) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, "theirs");
  }
  await expectOpenError(directory, {}, "UNKNOWN_FORMAT", message);
});

test("a log directory that is missing, empty, unset or another node's is never mistaken for a new node", async () => {
  const [raftLogDir, otherNodeLogDir, otherIncarnationLogDir] = [
    createTemporaryDirectory(),
    createTemporaryDirectory(),
    createTemporaryDirectory(),
  ];
  const directory = await createStoppedDirectory({ raftLogDir });
  await createStoppedDirectory({ raftLogDir: otherNodeLogDir, id: 2 });
  await createStoppedDirectory({ raftLogDir: otherIncarnationLogDir });

  const missingDirectory = join(createTemporaryDirectory(), "unmounted");
  await expectOpenError(directory, { raftLogDir: missingDirectory }, "WRONG_FOLDER", /holds no log.*mounted/);
  expect(existsSync(missingDirectory)).toBe(false);
  await expectOpenError(
    directory,
    { raftLogDir: createTemporaryDirectory() },
    "WRONG_FOLDER",
    /holds no log/,
  );
  await expectOpenError(directory, {}, "WRONG_FOLDER", /raft_log_dir is not set/);
  await expectOpenError(directory, { raftLogDir: otherNodeLogDir }, "WRONG_FOLDER", /log of node 2/);
  await expectOpenError(
    directory,
    { raftLogDir: otherIncarnationLogDir },
    "WRONG_FOLDER",
    /another incarnation/,
  );
  await expectOpenError(createTemporaryDirectory(), { raftLogDir }, "WRONG_FOLDER", /holds no data/);
  expect((await openDirectory(directory, { raftLogDir })).log.stored.lastIndex).toBe(3);
});

test("the log can be moved to a separate disk by following the error message", async () => {
  const [directory, raftLogDir] = [await createStoppedDirectory(), createTemporaryDirectory()];
  await expectOpenError(directory, { raftLogDir }, "WRONG_FOLDER", /move that directory/);
  mkdirSync(join(raftLogDir, "v1"));
  renameSync(join(directory, "v1/log"), join(raftLogDir, "v1/log"));
  const disk = await openDirectory(directory, { raftLogDir });
  expect(disk.log.stored.lastIndex).toBe(3);
  await disk.close();
  await expectOpenError(directory, {}, "WRONG_FOLDER", /raft_log_dir is not set/);
});

test("a quarantined directory appears empty until it is reinitialized, and its files are kept", async () => {
  const raftLogDir = createTemporaryDirectory();
  const directory = await createStoppedDirectory({ raftLogDir });
  const oldDisk = await openDirectory(directory, { raftLogDir });
  const quarantineReason = { kind: "superseded", reason: "left out of a recovery" };
  await Promise.all([
    oldDisk.saveClusterId("c"),
    oldDisk.saveLocalMetadata("n"),
    oldDisk.saveVote({ term: 5 }),
  ]);
  await oldDisk.markQuarantined(quarantineReason);
  await oldDisk.close();

  const disk = await openDirectory(directory, { raftLogDir });
  expect(disk).toMatchObject({
    quarantineReason,
    identity: { id: 1, clusterId: "c" },
    localMetadata: "n",
  });
  expect([disk.vote.term, disk.log.stored.lastIndex]).toEqual([0, 0]);
  expect(disk.identity.incarnation).not.toBe(oldDisk.identity.incarnation);
  expect(() => disk.saveVote({ term: 6 })).toThrow(/quarantined/);

  const quarantineDirectory = await disk.reinitialize();
  const logQuarantineDirectory = join(raftLogDir, basename(quarantineDirectory));
  expect([
    existsSync(join(quarantineDirectory, "v1/vote")),
    existsSync(join(logQuarantineDirectory, "v1/log/CURRENT")),
  ]).toEqual([true, true]);
  await disk.log.append(createEntries(1, 1), 0);
  await disk.close();
  const reinitialized = await openDirectory(directory, { raftLogDir });
  expect(reinitialized).toMatchObject({
    quarantineReason: undefined,
    identity: disk.identity,
    localMetadata: "n",
  });
  expect(reinitialized.log.stored.lastIndex).toBe(1);
});

test("a reinitialized directory keeps its bootstrap source", async () => {
  const { raftDir } = await importText([dump.header(), dump.lastSeq(1), dump.record("key", 1, "value")]);
  const oldDisk = await openDirectory(raftDir);
  await oldDisk.saveClusterId("c");
  await oldDisk.markQuarantined({ kind: "damaged", reason: "found in a read" });
  await oldDisk.close();
  const disk = await openDirectory(raftDir);
  await disk.reinitialize();
  await disk.close();
  expect((await openDirectory(raftDir)).identity.bootstrapSource).toEqual({
    ...oldDisk.identity.bootstrapSource,
    kind: "import",
  });
});

test.each(["v1/log", "v1/state", "v1/identity"])(
  "a directory without %s is corrupt, not new",
  async (part) => {
    const directory = await createStoppedDirectory();
    rmSync(join(directory, part), { recursive: true });
    expect((await openDirectory(directory)).quarantineReason.kind).toBe("damaged");
  },
);
