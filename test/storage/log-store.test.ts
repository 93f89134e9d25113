import { statSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { NO_MEMBERSHIP } from "../../src/raft/membership.ts";
import { ReusableBatch } from "../../src/storage/leveldb/reusable-batch.ts";
import {
  createCheckpoint,
  copyDirectory,
  createEntries,
  listFilesRecursively,
  openDirectory,
  createSnapshot,
  createTemporaryDirectory,
} from "./fixtures.ts";

test("a reopened log reports its terms, memberships and commit index", async () => {
  const directory = createTemporaryDirectory();
  const { log } = await openDirectory(directory);
  const change = { ...createEntries(4, 4, 3)[0], membership: { ...NO_MEMBERSHIP, version: 4 } };
  await log.append(createEntries(1, 3), 0);
  await log.append([change, ...createEntries(5, 5, 3)], 2);
  await log.append([], 4);

  const reopenedLog = (await openDirectory(copyDirectory(directory))).log;
  expect(reopenedLog.stored).toEqual({
    purged: { term: 0, index: 0 },
    lastIndex: 5,
    termStarts: [
      { term: 1, index: 1 },
      { term: 3, index: 4 },
    ],
    memberships: [change.membership],
    commit: 4,
  });
  expect(reopenedLog.read(4)).toEqual(change);
  expect(() => reopenedLog.read(6)).toThrow(expect.objectContaining({ code: "DATA_DAMAGED" }));
});

test("any sequence of appends, truncations, purges, installs and crashes matches an in-memory model", async () => {
  const step = fc.tuple(
    fc.constantFrom(
      "append",
      "append",
      "replace",
      "commitRecord",
      "purge",
      "install",
      "highWaterMark",
      "crash",
    ),
    fc.integer({ min: 1, max: 4 }),
  );
  const property = fc.property(fc.array(step, { minLength: 15, maxLength: 25 }), async (steps) => {
    let directory = createTemporaryDirectory();
    let disk = await openDirectory(directory);
    let [expectedEntries, purged, term] = [[], 0, 1];
    for (const [action, count] of [...steps, ["crash"]]) {
      if (action === "replace") [expectedEntries, term] = [expectedEntries.slice(0, -count - 1), term + 1];
      const nextIndex = purged + expectedEntries.length + 1;
      if (action === "append" || action === "replace") {
        const appendedEntries = createEntries(nextIndex, nextIndex + count - 1, term, count * 10);
        await disk.log.append(appendedEntries, 0);
        expectedEntries.push(...appendedEntries);
      } else if (action === "purge" && expectedEntries.length >= count) {
        const lastPurgedEntry = expectedEntries.splice(0, count).at(-1);
        await disk.state.write([], createCheckpoint(lastPurgedEntry.index, lastPurgedEntry.term));
        await disk.log.purge({ term: lastPurgedEntry.term, index: lastPurgedEntry.index });
        purged = lastPurgedEntry.index;
      } else if (action === "install") {
        const checkpoint = createCheckpoint(purged + count, ++term);
        await (await disk.state.stage(createSnapshot(checkpoint))).install();
        await disk.log.reset(checkpoint.applied);
        [expectedEntries, purged] = [[], purged + count];
      } else if (action === "commitRecord") {
        await disk.log.append([], 0);
      } else if (action === "highWaterMark") {
        await disk.saveHighWaterMark();
      } else if (action === "crash") {
        await disk.close();
        disk = await openDirectory((directory = copyDirectory(directory)));
        expect(disk.quarantineReason).toBeUndefined();
        expect(disk.log.stored).toMatchObject({ purged: { index: purged }, lastIndex: nextIndex - 1 });
      }
      expect(expectedEntries.map(({ index }) => disk.log.read(index))).toEqual(expectedEntries);
      expect(disk.log.bytes).toBe(expectedEntries.reduce((sum, { payload }) => sum + payload.length, 0));
    }
    await disk.close();
  });
  await fc.assert(property, { seed: 1, numRuns: 15 });
});

test("truncating the log below its high-water mark is not mistaken for a lost tail", async () => {
  const directory = createTemporaryDirectory();
  const disk = await openDirectory(directory);
  await disk.log.append(createEntries(1, 10), 0);
  await disk.saveHighWaterMark();
  await Promise.all([disk.log.append(createEntries(4, 4, 2), 0), disk.saveHighWaterMark()]);
  const reopenedDisk = await openDirectory(copyDirectory(directory));
  expect([reopenedDisk.quarantineReason, reopenedDisk.log.stored.lastIndex]).toEqual([undefined, 4]);
});

test("indexes beyond 32 bits and entries of 40 MB are stored exactly", async () => {
  const directory = createTemporaryDirectory();
  const disk = await openDirectory(directory);
  const checkpoint = createCheckpoint(2 ** 40 - 2, 2 ** 52);
  await (await disk.state.stage(createSnapshot(checkpoint))).install();
  await disk.log.reset(checkpoint.applied);
  const [large] = createEntries(2 ** 40, 2 ** 40, 2 ** 52, 40e6);
  await disk.log.append([...createEntries(2 ** 40 - 1, 2 ** 40 - 1, 2 ** 52), large], 0);
  await disk.close();
  const read = (await openDirectory(directory)).log.read(2 ** 40);
  expect([read.term, read.payload.equals(large.payload)]).toEqual([2 ** 52, true]);
});

test("the disk space of purged entries is reclaimed", async () => {
  const directory = createTemporaryDirectory();
  const { log } = await openDirectory(directory);
  for (let index = 1; index <= 400; index += 10)
    await log.append(createEntries(index, index + 9, 1, 100_000), 0);
  await log.purge({ term: 1, index: 390 });
  const getUsedBytes = () =>
    listFilesRecursively(join(directory, "v1/log")).reduce((sum, path) => sum + statSync(path).size, 0);
  await vi.waitFor(() => expect(getUsedBytes()).toBeLessThan(2e6), { timeout: 60_000 });
  expect(log.read(391)).toMatchObject({ index: 391 });
});

test("after a failed write the log rejects all writes, and earlier entries survive", async () => {
  const directory = createTemporaryDirectory();
  const disk = await openDirectory(directory);
  await disk.log.append(createEntries(1, 1), 0);
  const write = vi.spyOn(ReusableBatch.prototype, "write");
  onTestFinished(() => write.mockRestore());
  write.mockRejectedValueOnce(new Error("IO error: 000003.log: No space left on device"));

  const failure = { code: "WRITE_FAILED", message: expect.stringContaining("Free some space") };
  await expect(disk.log.append(createEntries(2, 2), 0)).rejects.toMatchObject(failure);
  await expect(disk.log.append(createEntries(2, 2), 0)).rejects.toMatchObject(failure);
  expect(write).toHaveBeenCalledTimes(1);
  await disk.close();
  expect((await openDirectory(directory)).log.stored.lastIndex).toBe(1);
});
