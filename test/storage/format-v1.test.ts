// A single-node cluster wrote the fixtures: the keys under `stored/` before a restart, and the keys under `logged/`
// before it was killed, so those are only in its log. Every later release must open these files: never regenerate them.
import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { computeStateDigest } from "../../src/kv/tables/summary.ts";
import { verifyBackup } from "../../src/backup/backup-file.ts";
import { verifySnapshot } from "../../src/offline/verify-snapshot.ts";
import { ignoreProgress, readDirectory } from "../offline/fixtures.ts";
import { openClient } from "../support/client.ts";
import { createEmptyCluster, runMetactlOrThrow } from "../support/cluster.ts";

const DIRECTORY = join(import.meta.dirname, "../fixtures/v1/data");
const BACKUP = join(import.meta.dirname, "../fixtures/v1/backup.gz");
const PREFIXES = ["stored", "logged"];

const UNLEASED_VALUES = { counter: "7", expiring: "in a thousand years", plain: "text", é: "\x00\xff" };

async function listValues(client, prefix) {
  const records = await client.list(`${prefix}/`).toArray();
  return Object.fromEntries(records.map(({ key, value }) => [key.split("/")[1], value.toString("latin1")]));
}

test("a node serves the records, leases and locks of a v1 directory", async () => {
  const node = await createEmptyCluster().create(1);
  cpSync(DIRECTORY, node.dataDirectory, { recursive: true });
  const client = await openClient([(await node.start().waitUntilReady()).grpcAddress], { discover: false });
  for (const prefix of PREFIXES) {
    expect(await listValues(client, prefix)).toEqual({ ...UNLEASED_VALUES, leased: "for a year" });
    expect(await client.holders(`${prefix}/lock`)).toHaveLength(1);
  }
  expect((await client.put("next", "")).seq).toBe(15);
});

test("a v1 backup restores", async () => {
  const node = await createEmptyCluster().create(1);
  const cluster = ["--id", 1, "--initial-cluster", `1=${node.raftAddress}`];
  await runMetactlOrThrow("restore", "--file", BACKUP, "--raft-dir", node.dataDirectory, ...cluster);
  const client = await openClient([(await node.start().waitUntilReady()).grpcAddress]);
  for (const prefix of PREFIXES) expect(await listValues(client, prefix)).toEqual(UNLEASED_VALUES);
});

// Members of two releases compare digests during an upgrade, and a member with a different digest rebuilds.
test("replaying a v1 log produces the same digest as when it was written", async () => {
  const replayResult = await readDirectory(DIRECTORY, async (directory) =>
    verifySnapshot((await directory.readState(false)).snapshot, ignoreProgress),
  );
  expect(computeStateDigest(replayResult.summary)).toBe(
    computeStateDigest((await verifyBackup(BACKUP, ignoreProgress)).summary),
  );
});
