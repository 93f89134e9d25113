import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { verifyBackup, withBackup } from "../../src/backup/backup-file.ts";
import { parseDumpLine } from "../../src/offline/databend/dump-lines.ts";
import { restoreBackup } from "../../src/backup/restore.ts";
import { checkpointCodec } from "../../src/storage/snapshot/snapshot-format.ts";
import { LOGGED_KV_TRANSACTION, LOGGED_TRANSACTION, UPSERTS } from "../protocol/databend-samples.ts";
import { checkParser, toJsonText, mutatedBytes, mutatedJson, mutatedJsonText } from "../support/mutations.ts";
import { createTemporaryDirectory, encodeSnapshotWithRawHeader } from "../storage/fixtures.ts";
import { dump, exportDirectory, importText, createLogId, ONE_NODE, ignoreProgress } from "./fixtures.ts";

const node = { name: "n", endpoint: { addr: "localhost", port: 1 } };
const membership = { configs: [[1]], nodes: { 1: {} } };
const commands = [
  ...UPSERTS,
  { Transaction: LOGGED_TRANSACTION },
  { KvTransaction: LOGGED_KV_TRANSACTION },
  { SetFeature: { feature: "f", enable: true } },
  { AddNode: { node_id: 1, node, overriding: true } },
];
const DUMP = [
  dump.header(),
  dump.log({ NodeId: 1 }),
  dump.log({ Committed: createLogId(5) }),
  dump.entry(5, { Membership: membership }),
  ...commands.map((command, index) => dump.command(6 + index, command)),
  dump.lastSeq(9),
  dump.applied(4),
  dump.state({ Nodes: { key: 1, value: node } }),
  dump.record("b", 7, "kept", { expire_at: 2_000_000_000, proposed_at_ms: 5 }),
  dump.record("é", 3, "deleted"),
].map((line) => JSON.parse(line));

const BACKUP_FILE = join(import.meta.dirname, "../fixtures/v1/backup.gz");
const BACKUP = readFileSync(BACKUP_FILE);

test("a mutated dump line is parsed or rejected with a descriptive error", () =>
  checkParser(mutatedJsonText(fc.constantFrom(...DUMP)), 1000, parseDumpLine));

test("a mutated dump is rejected with a descriptive error, or produces a directory that can be exported", () => {
  const serializeDump = (lines) => Buffer.from([lines].flat().map(toJsonText).join("\n"));
  const dumps = fc.oneof(
    { weight: 4, arbitrary: mutatedJson(fc.constant(DUMP)).map(serializeDump) },
    mutatedBytes(fc.constant(serializeDump(DUMP))),
  );
  return checkParser(dumps, 60, async (text) => {
    const { raftDir } = await importText(text, { nodes: undefined });
    await expect(exportDirectory(raftDir)).resolves.toBeDefined();
  });
});

test("a mutated backup is rejected with a descriptive error, or contains the original state", async () => {
  const intactBackup = await verifyBackup(BACKUP_FILE, ignoreProgress);
  const file = join(createTemporaryDirectory(), "backup.gz");
  const files = fc.oneof(
    mutatedBytes(fc.constant(BACKUP)),
    mutatedBytes(fc.constant(gunzipSync(BACKUP))).map((stream) => gzipSync(stream)),
  );
  await checkParser(files, 300, async (bytes) => {
    writeFileSync(file, bytes);
    expect(await verifyBackup(file, ignoreProgress)).toEqual(intactBackup);
  });
});

test("a backup with valid checksums and a mutated header or row is restored or rejected with a descriptive error", async () => {
  const [checkpoint, rows] = await withBackup(BACKUP_FILE, async (snapshot) => [
    checkpointCodec.encode(snapshot.checkpoint),
    (await Array.fromAsync(snapshot.rows)).flat(),
  ]);
  const withCorruptRow = fc.nat(rows.length - 1).chain((index) => {
    const [key, value] = rows[index];
    return mutatedBytes(fc.constant(value)).map((corruptValue) => [
      checkpoint,
      rows.with(index, [key, corruptValue]),
    ]);
  });
  const withCorruptHeader = mutatedJson(fc.constant(checkpoint)).map((json) => [
    JSON.parse(toJsonText(json) || "0"),
    rows,
  ]);
  const file = join(createTemporaryDirectory(), "backup.gz");
  await checkParser(fc.oneof(withCorruptRow, withCorruptHeader), 60, async ([header, batch]) => {
    writeFileSync(file, gzipSync(Buffer.concat(await encodeSnapshotWithRawHeader(header, batch))));
    const raftDir = createTemporaryDirectory();
    await restoreBackup(file, { raftDir, onProgress: ignoreProgress }, ONE_NODE);
    await expect(exportDirectory(raftDir)).resolves.toBeDefined();
  });
});
