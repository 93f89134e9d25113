import { join } from "node:path";
import { encodePayload } from "../../src/node/log/payload.ts";
import { importDump } from "../../src/offline/databend/import-dump.ts";
import { exportLines } from "../../src/offline/databend/export-lines.ts";
import { withDirectoryReader, type DirectoryReader } from "../../src/offline/directory-reader.ts";
import { EntryReplayer } from "../../src/offline/replay.ts";
import { createSingleOperationCommand } from "../../src/protocol/commands.ts";
import { encodeWriteRequest } from "../../src/protocol/codec/encode-commands.ts";
import { keyFromText } from "../../src/protocol/key.ts";
import type { DataDirectory } from "../../src/storage/directory/data-directory.ts";
import { openDirectory, toAsyncIterable, createTemporaryDirectory } from "../storage/fixtures.ts";

export const START_MS = Date.UTC(2027, 0);
export const ignoreProgress = () => {};
export const ONE_NODE = { id: 1, nodes: [{ id: 1, endpoint: "localhost:1" }] };

const formatLine = (tree, content) => JSON.stringify([tree, content]);
export const createLogId = (index) => ({ leader_id: { term: 1, node_id: 0 }, index });
export const toByteArray = (text) => [...Buffer.from(text)];

/** Builders for the lines of a databend-meta dump. */
export const dump = {
  header: (version = "V004") => formatLine("header", { DataHeader: { key: "header", value: { version } } }),
  log: (content) => formatLine("raft_log", content),
  state: (content) => formatLine("state_machine/0", content),
  entry: (index, payload) => dump.log({ LogEntry: { log_id: createLogId(index), payload } }),
  command: (index, cmd, time_ms = 1000) => dump.entry(index, { Normal: { time_ms, cmd } }),
  upsert: (key, text, value_meta = null) => ({
    UpsertKV: { key, seq: "Any", value: { Update: toByteArray(text) }, value_meta },
  }),
  lastSeq: (value) => dump.state({ Sequences: { key: "generic-kv", value } }),
  applied: (index) =>
    dump.state({ StateMachineMeta: { key: "LastApplied", value: { LogId: createLogId(index) } } }),
  record: (key, seq, text, meta = null) =>
    dump.state({ GenericKV: { key, value: { seq, meta, data: toByteArray(text) } } }),
};

/** Returns the import result and the new directory's path, as `raftDir`. */
export async function importText(input, options = {}) {
  const raftDir = options.raftDir ?? join(createTemporaryDirectory(), "data");
  const content = Buffer.from(Array.isArray(input) ? input.join("\n") : input);
  const imported = await importDump(toAsyncIterable([content]), {
    ...ONE_NODE,
    raftDir,
    onProgress: ignoreProgress,
    ...options,
  });
  return { ...imported, raftDir };
}

export function readDirectory<T>(raftDir: string, callback: (directory: DirectoryReader) => Promise<T>) {
  const throwError = (error) => {
    throw error;
  };
  return withDirectoryReader(
    { raftDir, allowLive: false, onCorruption: throwError, onProgress: ignoreProgress },
    callback,
  );
}

export function exportDirectory(raftDir) {
  return readDirectory(raftDir, async (directory) => {
    const { snapshot } = await directory.readState(false);
    return (await Array.fromAsync(exportLines(snapshot, directory.identity.id))).flat();
  });
}

/** Returns the records in the dump lines as `{ key: "value@seq" }`. */
export function parseRecords(lines) {
  const records = lines
    .filter((text) => text.includes('{"GenericKV"'))
    .map((text) => JSON.parse(text)[1].GenericKV);
  return Object.fromEntries(
    records.map(({ key, value }) => [key, `${Buffer.from(value.data)}@${value.seq}`]),
  );
}

export const put = (key, value, fields = {}) =>
  createSingleOperationCommand({ kind: "put", key: keyFromText(key), value: Buffer.from(value), ...fields });

export function createLogEntry(index, commands) {
  const submissions = [encodeWriteRequest({ author: { user: "app", address: "10.0.0.7:5000" }, commands })];
  const proposals = [{ bootId: "boot", number: index, submissions }];
  return {
    term: 1,
    index,
    payload: encodePayload({ timeMs: START_MS + index * 1000, leaseClockMs: 0, proposals }),
  };
}

/** Creates a stopped node's directory with one separately synced log entry for each list of commands. */
export async function createDirectoryWithLog(commandLists, commit = commandLists.length) {
  const directory = createTemporaryDirectory();
  const disk = await openDirectory(directory);
  for (const [offset, commands] of commandLists.entries())
    await disk.log.append([createLogEntry(offset + 1, commands)], commit);
  await disk.close();
  return directory;
}

/** Applies an open directory's log to its state, as a node does at startup. */
export async function replayLog({ state, log }: DataDirectory) {
  const replayer = await EntryReplayer.open({
    head: { checkpoint: state.checkpoint },
    get: (key) => state.get(key),
    openView: () => state.openView(),
    write: (changes, checkpoint) => state.write(changes, checkpoint),
  });
  for (let index = state.checkpoint.applied.index + 1; index <= log.stored.lastIndex; index++)
    await replayer.applyEntry(log.read(index));
  return replayer;
}
