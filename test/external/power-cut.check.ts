// A killed process leaves its writes in the page cache. These checks learn from strace which bytes were synced.
import { spawnSync } from "node:child_process";
import { readFileSync, rmSync } from "node:fs";
import { join, relative } from "node:path";
import { crc32 } from "node:zlib";
import { expect, test } from "vitest";
import {
  listFilesRecursively,
  openDirectory,
  readAllRows,
  createTemporaryDirectory,
} from "../storage/fixtures.ts";
import { createEmptyCluster } from "../support/cluster.ts";
import { startWriter } from "../support/writer.ts";
import { readSystemCalls, createStracePrefix } from "./strace.ts";
import {
  KEEP_UNSYNCED,
  DROP_UNSYNCED,
  type CrashModel,
  TracedDirectory,
  writeContents,
} from "./traced-directory.ts";

/** Slow syncs ensure that there are unsynced writes at the time of the power cut. */
const SLOW_SYNCS = "--inject=fdatasync:delay_enter=20ms";

/** Kills all nodes under load, and restarts them with only the bytes that they had synced. */
async function expectNoLossAfterPowerCut(ids: number[], { ignoresSyncs = false } = {}) {
  const cluster = createEmptyCluster({ raft_config: { flush_interval: 200, keep_log_size: 16_384 } });
  const nodes = await cluster.createAll(ids);
  for (const node of nodes) node.start([], { prefix: createStracePrefix(node.directory, SLOW_SYNCS) });
  await cluster.waitUntilReady();
  await cluster.waitForVoters(ids);
  const loadStartSeconds = Date.now() / 1000;
  const writer = await startWriter(cluster.endpoints, { concurrency: 16, valueBytes: 500 });
  await writer.waitForProgress(500);
  await cluster.killAll();

  for (const node of nodes) {
    const directory = new TracedDirectory(node.dataDirectory);
    for (const call of readSystemCalls(node.directory))
      if (!(ignoresSyncs && call.name === "fdatasync" && call.startSeconds > loadStartSeconds))
        directory.replay(call);
    rmSync(node.dataDirectory, { recursive: true });
    writeContents(node.dataDirectory, directory.getContents(DROP_UNSYNCED));
    node.start();
  }
  await cluster.waitUntilReady();
  await writer.expectNothingLost();
}

test.each([
  ["a single node", [1]],
  ["three nodes", [1, 2, 3]],
])("a power cut of %s under load loses no acknowledged write", (_, ids) => expectNoLossAfterPowerCut(ids));

test("the power-cut check fails on a disk that ignores syncs", async () => {
  await expect(expectNoLossAfterPowerCut([1], { ignoresSyncs: true })).rejects.toThrow(/written\/|damaged/);
});

const CRASH_MODELS: Record<string, CrashModel> = {
  kept: KEEP_UNSYNCED,
  lost: DROP_UNSYNCED,
  torn: (bytes, syncedBytes) => bytes.subarray(0, (syncedBytes + bytes.length) >> 1),
  "zero-filled": (bytes, syncedBytes) => bytes.fill(0, syncedBytes),
  "stored out of order": (bytes, syncedBytes) =>
    bytes.fill(0, syncedBytes, (syncedBytes + bytes.length) >> 1),
};

/**
 * Returns the state in the shape of `expectedState` in directory-lifecycle.ts. Checks that entries and rows are intact.
 */
async function readStoredState(contents) {
  const directory = createTemporaryDirectory();
  writeContents(directory, contents);
  const disk = await openDirectory(directory);
  try {
    if (disk.quarantineReason) return disk.quarantineReason;
    const { purged, lastIndex, termStarts } = disk.log.stored;
    const applied = disk.state.checkpoint.applied.index;
    for (let index = purged.index + 1; index <= lastIndex; index++)
      expect(disk.log.read(index).payload.toString()).toMatch(new RegExp(`^${index}\\.`));
    expect(parseInt((await readAllRows(disk.state.snapshot())).row ?? "0")).toBe(applied);
    const lastTerm = (termStarts.at(-1) ?? purged).term;
    return { voteTerm: disk.vote.term, purged: purged.index, lastIndex, lastTerm, applied };
  } finally {
    await disk.close();
    rmSync(directory, { recursive: true });
  }
}

test("after a power cut at any system call, the directory opens without repair and has every acknowledged write", async () => {
  const traceDirectory = createTemporaryDirectory();
  const root = join(traceDirectory, "data");
  const program = [process.execPath, join(import.meta.dirname, "directory-lifecycle.ts"), root];
  const [command, ...args] = [...createStracePrefix(traceDirectory), ...program];
  const { status, stderr } = spawnSync(command, args, { encoding: "utf8" });
  expect(status, stderr).toBe(0);

  const directory = new TracedDirectory(root);
  const checkedFingerprints = new Set<string>();
  const steps = [];
  for (const call of readSystemCalls(traceDirectory)) {
    if (call.name === "write" && String(call.strings[0]).startsWith('{"name"'))
      steps.push(JSON.parse(String(call.strings[0])));
    else if (!directory.replay(call)) continue;
    const allowedStates = steps.slice(-2).map(({ expectedState }) => expectedState);
    for (const [modelName, crashModel] of Object.entries(CRASH_MODELS)) {
      // LevelDB's info log is never synced, and would make every state look new.
      const contents = directory.getContents(crashModel).filter(([path]) => !/LOG(\.old)?$/.test(path));
      const fingerprint = JSON.stringify([
        steps.length,
        contents.map(([path, bytes]) => [path, bytes && crc32(bytes)]),
      ]);
      if (checkedFingerprints.has(fingerprint)) continue;
      checkedFingerprints.add(fingerprint);
      const location = `in step ${steps.length} (${steps.at(-1).name}), after ${call.name} ${call.file}, unsynced bytes ${modelName}`;
      expect(allowedStates, location).toContainEqual(await readStoredState(contents));
    }
  }

  const replayedChecksums = directory
    .getContents(KEEP_UNSYNCED)
    .flatMap(([path, bytes]) => (bytes ? [[path, crc32(bytes)]] : []));
  const actualChecksums = listFilesRecursively(root).map((path) => [
    relative(root, path),
    crc32(readFileSync(path)),
  ]);
  expect(Object.fromEntries(replayedChecksums), "the replay misses no call").toEqual(
    Object.fromEntries(actualChecksums),
  );
  expect(checkedFingerprints.size).toBeGreaterThan(500);
});
