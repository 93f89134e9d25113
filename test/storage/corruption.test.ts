import { appendFileSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { ClassicLevel } from "classic-level";
import { expect, test } from "vitest";
import {
  createCheckpoint,
  copyDirectory,
  editFile,
  createEntries,
  fingerprintFiles,
  flipBit,
} from "./fixtures.ts";
import { findNewestFile, openDirectory, createRows, createTemporaryDirectory } from "./fixtures.ts";

const WRITE_AHEAD_LOG = /v1\/log\/\d+\.log$/;

/** Syncs entries 1 to 20 individually; entry 20 spans several blocks. The high-water mark covers none of them. */
async function createCrashedDirectory() {
  const directory = createTemporaryDirectory();
  const { log } = await openDirectory(directory);
  for (const entry of createEntries(1, 19)) await log.append([entry], 0);
  const tailStart = statSync(findNewestFile(directory, WRITE_AHEAD_LOG)).size;
  await log.append(createEntries(20, 20, 1, 100_000), 0);
  const copy = copyDirectory(directory);
  return { directory: copy, file: findNewestFile(copy, WRITE_AHEAD_LOG), tailStart };
}

async function getQuarantineReason(directory) {
  const disk = await openDirectory(directory);
  await disk.close();
  return disk.quarantineReason?.reason;
}

test.each([
  ["truncated", (bytes, start) => bytes.subarray(0, start + 50_000)],
  ["truncated inside its header", (bytes, start) => bytes.subarray(0, start + 3)],
  ["zero-filled", (bytes, start) => bytes.fill(0, start)],
  ["missing its first sectors", (bytes, start) => bytes.fill(0, start, 8192)],
  ["missing a middle block", (bytes) => bytes.fill(0, 32_768, 65_536)],
  ["garbage", (bytes, start) => bytes.fill("\x01\x02garbage", start)],
])("only the last write is dropped if it is %s", async (_, tear) => {
  const { directory, file, tailStart } = await createCrashedDirectory();
  editFile(file, (bytes) => tear(bytes, tailStart));
  const disk = await openDirectory(directory);
  expect([disk.quarantineReason, disk.log.stored.lastIndex]).toEqual([undefined, 19]);
});

test("a torn write whose value contains LevelDB records is not mistaken for corruption", async () => {
  const directory = createTemporaryDirectory();
  const { log } = await openDirectory(directory);
  await log.append(createEntries(1, 1), 0);
  const payload = Buffer.concat([readFileSync(findNewestFile(directory, WRITE_AHEAD_LOG)), Buffer.alloc(99)]);
  await log.append([{ term: 1, index: 2, payload }], 0);
  const copy = copyDirectory(directory);
  editFile(findNewestFile(copy, WRITE_AHEAD_LOG), (bytes) => bytes.subarray(0, -10));
  expect((await openDirectory(copy)).log.stored.lastIndex).toBe(1);
});

test("a torn last edit of a manifest does not stop the node", async () => {
  const { directory } = await createCrashedDirectory();
  appendFileSync(findNewestFile(directory, /log\/MANIFEST/), Buffer.from([9, 9, 9, 9, 2, 0, 1, 7, 7]));
  expect((await openDirectory(directory)).log.stored.lastIndex).toBe(20);
});

test("a flipped bit before the last write is corruption, even above the high-water mark", async () => {
  const { directory, file, tailStart } = await createCrashedDirectory();
  for (const offset of [4, 6, 500, tailStart - 1]) {
    const copy = copyDirectory(directory);
    flipBit(join(copy, relative(directory, file)), offset);
    expect(await getQuarantineReason(copy)).toMatch(/\.log is damaged at byte/);
  }
});

test("loss of synced entries is corruption; the files and the quarantine reason are preserved", async () => {
  const { directory } = await createCrashedDirectory();
  const disk = await openDirectory(directory);
  await disk.log.append(createEntries(21, 22), 0);
  await disk.close();
  truncateSync(findNewestFile(directory, WRITE_AHEAD_LOG), 100);

  const fingerprintBefore = fingerprintFiles(join(directory, "v1/log"));
  const reason = "the log ends at entry 20 of term 1, but it once reached entry 22 of term 1";
  expect([await getQuarantineReason(directory), await getQuarantineReason(directory)]).toEqual([
    reason,
    reason,
  ]);
  expect(fingerprintFiles(join(directory, "v1/log"))).toEqual(fingerprintBefore);
});

test("a write missing from the end of a .log file is corruption if the next file has writes", async () => {
  const directory = createTemporaryDirectory();
  const { log } = await openDirectory(directory);
  const endOffsets = [];
  // Without the second write the indexes still have no gap, but entry 2 is the overwritten entry of term 1.
  for (const written of [createEntries(1, 2), createEntries(2, 2, 2), createEntries(3, 3, 2)]) {
    await log.append(written, 0);
    endOffsets.push(statSync(findNewestFile(directory, WRITE_AHEAD_LOG)).size);
  }
  function copyWithFirstFileTruncated(length) {
    const copy = copyDirectory(directory);
    const file = findNewestFile(copy, WRITE_AHEAD_LOG);
    writeFileSync(join(file, "../000099.log"), readFileSync(file).subarray(endOffsets[1]));
    truncateSync(file, length);
    return copy;
  }
  expect(await getQuarantineReason(copyWithFirstFileTruncated(endOffsets[1]))).toBeUndefined();
  for (const length of [endOffsets[0], endOffsets[1] - 1])
    expect(await getQuarantineReason(copyWithFirstFileTruncated(length))).toMatch(
      /writes before .*99.log are missing/,
    );
});

async function deleteRecord(store, key) {
  const database = new ClassicLevel(store, { keyEncoding: "hex", compression: false });
  await database.del(key);
  await database.close();
}

test("an entry missing from the middle of the log is corruption", async () => {
  const { directory } = await createCrashedDirectory();
  await deleteRecord(join(directory, "v1/log"), "6c0000000000000007");
  expect(await getQuarantineReason(directory)).toBe("log entries 7 to 7 are missing");
});

test("a state write missing between two others is corruption", async () => {
  const { directory } = await createCrashedDirectory();
  const disk = await openDirectory(directory);
  for (const index of [1, 2, 3]) await disk.state.write(createRows({ a: "1" }), createCheckpoint(index));
  await disk.close();
  await deleteRecord(join(directory, "v1/state/1"), "6d02");
  expect(await getQuarantineReason(directory)).toMatch(/write 2 of 3 is missing/);
});

test("an applied index above the last log index or below the purged index is corruption", async () => {
  const stateAhead = await createCrashedDirectory();
  const disk = await openDirectory(stateAhead.directory);
  await disk.log.append(createEntries(21, 21), 0);
  await disk.state.write([], createCheckpoint(21));
  const lostTail = copyDirectory(stateAhead.directory);
  truncateSync(findNewestFile(lostTail, WRITE_AHEAD_LOG), 0);
  expect(await getQuarantineReason(lostTail)).toMatch(
    /state is applied through entry 21 .* ends at entry 20/,
  );

  await disk.log.purge({ term: 1, index: 10 });
  const lostFlush = copyDirectory(stateAhead.directory);
  truncateSync(findNewestFile(lostFlush, /state\/.*\.log$/), 0);
  expect(await getQuarantineReason(lostFlush)).toMatch(
    /state is applied through entry 0 .* starts after entry 10/,
  );
});
