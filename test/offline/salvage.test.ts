import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { exportLines } from "../../src/offline/databend/export-lines.ts";
import { withDirectoryReader, type ReadOptions } from "../../src/offline/directory-reader.ts";
import { flipBit, findNewestFile, openDirectory, createTemporaryDirectory } from "../storage/fixtures.ts";
import {
  dump,
  createDirectoryWithLog,
  importText,
  createLogEntry,
  ignoreProgress,
  put,
  parseRecords,
  replayLog,
} from "./fixtures.ts";

async function salvageDirectory(location) {
  const errorMessages = [];
  const options: ReadOptions = {
    ...location,
    allowLive: false,
    onProgress: ignoreProgress,
    onCorruption: ({ message }) => errorMessages.push(message),
  };
  const lines = await withDirectoryReader(options, async (directory) =>
    Array.fromAsync(exportLines((await directory.readState(false)).snapshot, 1)),
  );
  return { records: parseRecords(lines.flat()), errorMessages: errorMessages.join("\n") };
}

const ONE_RECORD = [dump.header(), dump.lastSeq(1), dump.record("a", 1, "kept")];

test("the state is salvaged when the separate log disk is lost", async () => {
  const raftLogDir = createTemporaryDirectory();
  const { raftDir } = await importText(ONE_RECORD, { raftLogDir });
  rmSync(raftLogDir, { recursive: true });
  for (const location of [{ raftDir, raftLogDir }, { raftDir }]) {
    expect(await salvageDirectory(location)).toEqual({
      records: { a: "kept@1" },
      errorMessages: expect.stringMatching(/If the log is lost/),
    });
  }
});

test("the state is salvaged without the generation file", async () => {
  const { raftDir } = await importText(ONE_RECORD);
  rmSync(join(raftDir, "v1/state/generation"));
  expect(await salvageDirectory({ raftDir })).toEqual({
    records: { a: "kept@1" },
    errorMessages: expect.stringMatching(/generation is missing/),
  });
});

test.each([
  ["corrupt", (file) => flipBit(file, readFileSync(file).indexOf("first"))],
  ["missing", (file) => rmSync(join(file, "../.."), { recursive: true })],
])("a state that is %s is rebuilt from a log that was never purged", async (_, corruptFile) => {
  const raftDir = createTemporaryDirectory();
  const disk = await openDirectory(raftDir);
  const replayer = await replayLog(disk);
  for (const entry of [createLogEntry(1, [put("a", "first")]), createLogEntry(2, [put("b", "second")])]) {
    await disk.log.append([entry], entry.index);
    await replayer.applyEntry(entry);
    await replayer.flush();
  }
  await disk.close();
  corruptFile(findNewestFile(raftDir, /state\/.*\.log$/));
  expect(await salvageDirectory({ raftDir })).toEqual({
    records: { a: "first@1", b: "second@2" },
    errorMessages: expect.stringContaining("v1/state"),
  });
});

test("a state in which the node detected a missing row is also rebuilt from the log", async () => {
  const raftDir = await createDirectoryWithLog([[put("a", "first")]]);
  const disk = await openDirectory(raftDir);
  await (await replayLog(disk)).flush();
  await disk.state.write([["ra", undefined]], disk.state.checkpoint);
  await disk.markQuarantined({ kind: "damaged", reason: "a row is missing" });
  await disk.close();
  expect((await salvageDirectory({ raftDir })).records).toEqual({ a: "first@1" });
});
