import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { verifyBackup, writeBackup } from "../../src/backup/backup-file.ts";
import { restoreBackup } from "../../src/backup/restore.ts";
import { createMember, createMembership } from "../raft/members.ts";
import {
  copyDirectory,
  fingerprintFiles,
  openDirectory,
  createSnapshot,
  createTemporaryDirectory,
} from "../storage/fixtures.ts";
import {
  exportDirectory,
  createDirectoryWithLog,
  createLogEntry,
  ONE_NODE,
  ignoreProgress,
  put,
} from "./fixtures.ts";
import { readDirectory, parseRecords } from "./fixtures.ts";

const WRITES = [[put("a", "1")], [put("b", "2")], [put("c", "3")]];

async function backUp(directory, includeUncommitted = false) {
  const file = join(createTemporaryDirectory(), "backup.gz");
  return readDirectory(directory, async (reader) => {
    const { snapshot, uncommitted } = await reader.readState(includeUncommitted);
    return { file, uncommitted, ...(await writeBackup(file, snapshot, ignoreProgress)) };
  });
}

test("a directory's backup has owner-only permissions, restores to the same records, and leaves the directory unchanged", async () => {
  const directory = await createDirectoryWithLog(WRITES);
  const fingerprintBefore = fingerprintFiles(directory);
  const { file } = await backUp(directory);
  expect(fingerprintFiles(directory)).toEqual(fingerprintBefore);
  expect(statSync(file).mode & 0o777).toBe(0o600);

  const raftDir = createTemporaryDirectory();
  await restoreBackup(file, { raftDir, onProgress: ignoreProgress }, ONE_NODE);
  expect(parseRecords(await exportDirectory(raftDir))).toEqual({ a: "1@1", b: "2@2", c: "3@3" });
  expect((await openDirectory(raftDir)).identity).toMatchObject({
    clusterId: "",
    bootstrapSource: { kind: "restore" },
  });
});

test("entries not known to be committed are counted, and included only on request", async () => {
  const directory = await createDirectoryWithLog(WRITES, 1);
  expect(await backUp(directory)).toMatchObject({ uncommitted: 2, summary: { keyCount: 1 } });
  expect(await backUp(directory, true)).toMatchObject({ uncommitted: 2, summary: { keyCount: 3 } });
});

test("every entry that a sole voter has stored counts as committed", async () => {
  const directory = createTemporaryDirectory();
  const disk = await openDirectory(directory);
  const membership = createMembership([createMember(1, disk.identity)]);
  await disk.log.append([{ ...createLogEntry(1, []), membership }, createLogEntry(2, WRITES[0])], 0);
  expect(await backUp(copyDirectory(directory))).toMatchObject({ uncommitted: 0, summary: { keyCount: 1 } });
});

test("a backup that is interrupted, or lacks a row, never replaces the last valid backup", async () => {
  const directory = await createDirectoryWithLog(WRITES);
  const { file, checkpoint } = await backUp(directory);
  const rows = await readDirectory(directory, async (reader) =>
    (await Array.fromAsync((await reader.readState()).snapshot.rows)).flat(),
  );
  async function* generateInterruptedRows() {
    yield rows;
    throw new Error("connection lost");
  }
  await expect(
    writeBackup(file, { checkpoint, rows: generateInterruptedRows() }, ignoreProgress),
  ).rejects.toThrow("connection lost");
  await expect(
    writeBackup(file, createSnapshot(checkpoint, rows.slice(0, -1)), ignoreProgress),
  ).rejects.toThrow(/2 rows/);
  expect(readdirSync(join(file, ".."))).toEqual(["backup.gz"]);
  expect((await verifyBackup(file, ignoreProgress)).summary.keyCount).toBe(3);
});

test("a backup that is truncated or modified at any offset fails before a populated target is modified", async () => {
  const { file } = await backUp(await createDirectoryWithLog(WRITES));
  const original = readFileSync(file);
  const TRAILER_BYTES = 21;
  const corruptedFiles = [gzipSync(gunzipSync(original).subarray(0, -TRAILER_BYTES))];
  // Skip gzip's 10-byte header, most of which does not affect decompression.
  for (let offset = 10; offset < original.length; offset += 7)
    corruptedFiles.push(original.subarray(0, offset), original.with(offset, ~original[offset]));

  const raftDir = await createDirectoryWithLog([[put("precious", "1")]]);
  const fingerprintBefore = fingerprintFiles(raftDir);
  for (const bytes of corruptedFiles) {
    writeFileSync(file, bytes);
    await expect(
      restoreBackup(file, { raftDir, force: true, onProgress: ignoreProgress }, ONE_NODE),
    ).rejects.toMatchObject({
      code: expect.stringMatching(/DATA_DAMAGED|UNKNOWN_FORMAT/),
    });
  }
  expect(fingerprintFiles(raftDir)).toEqual(fingerprintBefore);
});

test("a backup with a newer format version is rejected", async () => {
  const { file } = await backUp(await createDirectoryWithLog(WRITES));
  writeFileSync(file, gzipSync(gunzipSync(readFileSync(file)).with(11, 2)));
  await expect(verifyBackup(file, ignoreProgress)).rejects.toThrow(/reads version 2/);
});
