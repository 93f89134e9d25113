import { cpSync, mkdtempDisposableSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { crc32 } from "node:zlib";
import { onTestFinished, vi } from "vitest";
import { checkpointCodec, encodeSnapshot } from "../../src/storage/snapshot/snapshot-format.ts";
import { NO_MEMBERSHIP } from "../../src/raft/membership.ts";
import { openDataDirectory } from "../../src/storage/directory/data-directory.ts";

export function createTemporaryDirectory() {
  const directory = mkdtempDisposableSync(join(tmpdir(), "raft-meta-"));
  onTestFinished(() => directory.remove());
  return directory.path;
}

export function listFilesRecursively(directory) {
  return readdirSync(directory, { recursive: true })
    .map((name) => join(directory, name))
    .filter((path) => statSync(path).isFile())
    .sort();
}

/** Two results are equal only if no file was added, removed, renamed or modified between the calls. */
export function fingerprintFiles(directory) {
  const describeFile = (path) => [
    relative(directory, path),
    statSync(path).mtimeMs,
    crc32(readFileSync(path)),
  ];
  return [
    readdirSync(directory, { recursive: true }).sort(),
    listFilesRecursively(directory).map(describeFile),
  ];
}

export const createCheckpoint = (index, term = 1) => ({
  applied: { term, index },
  membership: NO_MEMBERSHIP,
});

export function createSnapshot(checkpoint, ...batches) {
  return { checkpoint, rows: toAsyncIterable(batches), close: async () => {} };
}

export async function* toAsyncIterable(items) {
  yield* items;
}

const silentLogger = { debug() {}, info() {}, warn() {}, error() {} };

/** Closes the directory when the test ends, unless the test closes it earlier. */
export async function openDirectory(raftDir, options = {}) {
  const disk = await openDataDirectory({ raftDir, id: 1, logger: silentLogger, ...options });
  onTestFinished(() => disk.close());
  return disk;
}

/** Opens a directory with log entries 1 to 9, so that a state checkpoint may have any of those indexes. */
export async function openWithLog(directory = createTemporaryDirectory()) {
  const disk = await openDirectory(directory);
  await disk.log.append(createEntries(1, 9), 9);
  return disk;
}

export function createEntries(first, last, term = 1, size = 100) {
  return Array.from({ length: last - first + 1 }, (_, offset) => ({
    term,
    index: first + offset,
    payload: Buffer.alloc(size, `entry ${first + offset} of term ${term}. `),
  }));
}

/** Copies an open directory with no pending writes, which gives the files that `kill -9` would leave. */
export function copyDirectory(directory) {
  const copy = createTemporaryDirectory();
  cpSync(directory, copy, { recursive: true });
  return copy;
}

export const findNewestFile = (directory, pattern) =>
  listFilesRecursively(directory).findLast((path) => pattern.test(path));

export function editFile(path, edit) {
  const bytes = readFileSync(path);
  writeFileSync(path, edit(bytes) ?? bytes);
}

export function flipBit(path, offset) {
  editFile(path, (bytes) => void (bytes[offset] ^= 1 << (offset % 8)));
}

export async function readAllRows(snapshot) {
  const rows = (await Array.fromAsync(snapshot.rows)).flat();
  await snapshot.close();
  return Object.fromEntries(rows.map(([key, value]) => [key, value.toString()]));
}

export const createRows = (object) =>
  Object.entries(object).map(([key, text]) => [key, text && Buffer.from(text)]);

/** Bypasses the checkpoint's codec, which rejects invalid values, so that the stream has valid checksums over any header. */
export function encodeSnapshotWithRawHeader(header: unknown, ...batches) {
  vi.spyOn(checkpointCodec, "encode").mockReturnValueOnce(header);
  return Array.fromAsync(encodeSnapshot(createSnapshot(header, ...batches)));
}
