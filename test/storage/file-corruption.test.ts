import { rmSync, statSync, truncateSync } from "node:fs";
import { join, relative } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { keyFromText } from "../../src/protocol/key.ts";
import type { DataDirectory } from "../../src/storage/directory/data-directory.ts";
import { createLogEntry, put, replayLog } from "../offline/fixtures.ts";
import {
  copyDirectory,
  listFilesRecursively,
  flipBit,
  openDirectory,
  createTemporaryDirectory,
} from "./fixtures.ts";

const SEED = 1;
const FLIPS_PER_FILE = 14;
const TRUNCATIONS_PER_FILE = 4;

/** Reopens the directory so that each store has tables and a `.log` file, with overwritten and purged records. */
async function createStoppedDirectory() {
  const directory = createTemporaryDirectory();
  for (const run of [0, 1, 2]) {
    const disk = await openDirectory(directory);
    await disk.saveClusterId("cluster");
    await disk.saveLocalMetadata(`notes of run ${run}`);
    await disk.saveVote({ term: run + 1, votedFor: { id: 1, incarnation: "a" } });
    const replayer = await replayLog(disk);
    for (let index = run * 7 + 1; index <= run * 7 + 7; index++) {
      const keys = [0, 1, 2, 3].map((n) => `key/${(index * 4 + n) % 50}`);
      const entry = createLogEntry(
        index,
        keys.map((key) => put(key, `${key} as of entry ${index}. `.repeat(4))),
      );
      await disk.log.append([entry], index);
      await replayer.applyEntry(entry);
      if (index % 2 === 0) await replayer.flush();
    }
    await disk.log.purge({ term: 1, index: run * 7 + 1 });
    await disk.close();
  }
  return directory;
}

/** Returns all the data that a member would serve or act on. */
async function readContents(disk: DataDirectory) {
  const { machine } = await replayLog(disk);
  const view = machine.openView();
  const listedRecords = (await Array.fromAsync(view.list({ start: "key/", end: "key0" }))).flat();
  await view.close();
  const fetchedRecords = Array.from({ length: 50 }, (_, n) => machine.get(keyFromText(`key/${n}`)));
  const { identity, vote, localMetadata, log } = disk;
  const { lastIndex } = log.stored;
  // Strings compare much faster than buffers.
  const records = [...listedRecords.map(({ record }) => record), ...fetchedRecords].map(
    (record) => `${record?.value}@${record?.seq}`,
  );
  return { identity, vote, localMetadata, lastIndex, records, digest: machine.computeDigest() };
}

function listCorruptions(path, randomOffsets) {
  const { size } = statSync(path);
  const deletion = ["deleted", rmSync];
  if (size === 0 || /LOG(\.old)?$/.test(path)) return [deletion];
  const nextOffset = () => randomOffsets.pop() % size;
  const createBitFlip = (offset) => [`flipped at byte ${offset}`, (file) => flipBit(file, offset)];
  const createTruncation = (offset) => [`truncated at byte ${offset}`, (file) => truncateSync(file, offset)];
  return [
    deletion,
    createTruncation(0),
    createBitFlip(size - 1),
    ...Array.from({ length: TRUNCATIONS_PER_FILE }, () => createTruncation(nextOffset())),
    ...Array.from({ length: FLIPS_PER_FILE }, () => createBitFlip(nextOffset())),
  ];
}

test("after a bit flip, truncation or deletion in any file, a directory is either correct or detected as corrupt", async () => {
  const original = await createStoppedDirectory();
  const expected = await readContents(await openDirectory(copyDirectory(original)));
  expect(new Set(expected.records).size).toBe(50);

  const randomOffsets = await fc.sample(fc.noBias(fc.nat()), { seed: SEED, numRuns: 1000 });
  const outcomes = { correct: 0, corrupt: 0 };
  for (const path of listFilesRecursively(original)) {
    const name = relative(original, path);
    for (const [description, corruptFile] of listCorruptions(path, randomOffsets)) {
      const copy = copyDirectory(original);
      corruptFile(join(copy, name));
      const disk = await openDirectory(copy);
      if (!disk.quarantineReason)
        expect(await readContents(disk), `${name} ${description}, seed ${SEED}`).toEqual(expected);
      outcomes[disk.quarantineReason ? "corrupt" : "correct"]++;
      await disk.close();
    }
  }
  expect(outcomes.correct).toBeGreaterThan(0);
  expect(outcomes.correct + outcomes.corrupt).toBeGreaterThanOrEqual(300);
});
