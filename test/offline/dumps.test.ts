import { chmodSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { PrefixUsage } from "../../src/offline/prefix-usage.ts";
import { createSingleOperationCommand } from "../../src/protocol/commands.ts";
import {
  listFilesRecursively,
  fingerprintFiles,
  flipBit,
  findNewestFile,
  openDirectory,
} from "../storage/fixtures.ts";
import { createTemporaryDirectory } from "../storage/fixtures.ts";
import { runMetactlOrThrow, runMetactl } from "../support/cluster.ts";
import { dump, createDirectoryWithLog, importText, createLogEntry, put, START_MS } from "./fixtures.ts";

const PUT_IF_ABSENT = {
  kind: "transaction",
  withRecords: false,
  branches: [
    {
      predicate: { kind: "seq", key: "app/c", comparison: "eq", given: 0n },
      operations: put("app/c", Buffer.from([255]), { ttlMs: 10n }).branches[0].operations,
    },
    { operations: [{ kind: "get", key: "app/c" }] },
  ],
};
const LOG_COMMANDS = [
  [put("app/a", "one\n\x1b[2J"), put("app/é", "brief", { ttlMs: 1500n })],
  [PUT_IF_ABSENT],
  [createSingleOperationCommand({ kind: "deletePrefix", key: "app/a" })],
  [put("logs/1", "uncommitted")],
];

const parseJsonLines = (text) => text.trim().split("\n").map(JSON.parse);

test("dump-log prints each command with its author and time, and escapes control characters", async () => {
  const [identity, ...lines] = (
    await runMetactlOrThrow("dump-log", "--raft-dir", await createDirectoryWithLog(LOG_COMMANDS, 3))
  ).split("\n");
  expect(identity).toMatch(/^node 1, incarnation \w+, no cluster yet$/);
  expect(lines.join("\n")).toBe(String.raw`term 0, no vote
entries 1 to 4, committed through 3

2027-01-01T00:00:01.000Z term 1 index 1
  by user "app" at 10.0.0.7:5000
    put "app/a" "one\n\u001b[2J"
    put "app/é" "brief" ttlMs=1500
2027-01-01T00:00:02.000Z term 1 index 2
  by user "app" at 10.0.0.7:5000
    if seq("app/c") == 0
      put "app/c" 0xff ttlMs=10
    else
      get "app/c"
2027-01-01T00:00:03.000Z term 1 index 3
  expire "app/c": due 2027-01-01T00:00:02.010Z, if still as entry 2 put it
  expire "app/é": due 2027-01-01T00:00:02.500Z, as entry 1 put it
  by user "app" at 10.0.0.7:5000
    deletePrefix "app/a"
2027-01-01T00:00:04.000Z term 1 index 4 (not known to be committed)
  by user "app" at 10.0.0.7:5000
    put "logs/1" "uncommitted"
`);
});

test("dump-log finds the entry that removed a key, by prefix or by expiry, within an index range", async () => {
  const directory = await createDirectoryWithLog(LOG_COMMANDS);
  const dumpLog = async (...flags) =>
    parseJsonLines(await runMetactlOrThrow("dump-log", "--raft-dir", directory, "--json", ...flags));
  expect(await dumpLog("--key", "app/a", "--from", 2)).toMatchObject([
    { node_id: 1, commit_index: 4 },
    {
      index: 3,
      expiries: [],
      writes: [{ user: "app", commands: [{ branches: [{ operations: [{ kind: "deletePrefix" }] }] }] }],
    },
  ]);
  expect((await dumpLog("--key", "app/é")).slice(1)).toMatchObject([
    { index: 1 },
    {
      index: 3,
      expiries: [{ key: "app/é", expiry_ms: START_MS + 2500, set_by: 1, certain: true }],
      writes: [],
    },
  ]);
  expect((await dumpLog("--from", 2, "--to", 3)).slice(1).map(({ index }) => index)).toEqual([2, 3]);
});

test("dump-log finds the entry that released a lock: a lease revocation or a new epoch", async () => {
  const acquire = (lease) => ({
    kind: "acquire",
    key: "job",
    lease,
    permits: 1,
    value: Buffer.alloc(0),
    wait: true,
  });
  const revoke = (lease) => ({ kind: "revokeLease", lease });
  const newEpoch = { kind: "newEpoch" };
  const commands = [newEpoch, acquire(7), revoke(8), revoke(7), acquire(9), newEpoch];
  const directory = await createDirectoryWithLog(commands.map((command) => [command]));
  const lines = parseJsonLines(
    await runMetactlOrThrow("dump-log", "--raft-dir", directory, "--json", "--key", "job"),
  );
  expect(lines.slice(1).map(({ index }) => index)).toEqual([2, 4, 5, 6]);
});

test("dump-snapshot shows the same records of a directory and of its backup", async () => {
  const directory = await createDirectoryWithLog(LOG_COMMANDS, 2);
  const file = join(createTemporaryDirectory(), "backup.gz");
  await runMetactlOrThrow("backup", "--raft-dir", directory, "--file", file);
  const { stdout, stderr } = await runMetactl(["dump-snapshot", "--raft-dir", directory, "--values"]);
  expect(stderr).toMatch(/2 log entries are not known to be committed/);
  expect(stdout).toContain(
    String.raw`"app/a" seq=1 size=8 written=2027-01-01T00:00:01.000Z value="one\n\u001b[2J"`,
  );
  expect(stdout).toMatch(/3 keys and 30 bytes[^]*30 +3 +"app\/"/);
  expect(await runMetactlOrThrow("dump-snapshot", "--file", file, "--values")).toBe(stdout);
  expect(
    parseJsonLines(await runMetactlOrThrow("dump-snapshot", "--file", file, "--prefix", "app/c", "--json")),
  ).toMatchObject([
    { key: "app/c", seq: 3, size: 1, written_at_ms: START_MS + 2000, expires_at_ms: START_MS + 2010 },
    { summary: { keys: 1, bytes: 6 } },
  ]);
});

test("the largest prefixes are found among many prefixes", () => {
  const usage = new PrefixUsage("p/");
  for (let n = 1000; n < 2000; n++) usage.add(`p/${n}/key`, n === 1003 ? 9999 : 1);
  usage.add("p/loose", 500);
  expect(usage.getLargestPrefixes().slice(0, 2)).toEqual([
    { prefix: "p/1003/", keys: 1, bytes: 10_009 },
    { prefix: "p/", keys: 1, bytes: 507 },
  ]);
});

test("on a directory in use, the dump commands read a copy and other commands fail immediately", async () => {
  const directory = await createDirectoryWithLog(LOG_COMMANDS);
  const disk = await openDirectory(directory);
  await disk.log.append([createLogEntry(5, [put("latest", "1")])], 5);
  const fingerprintBefore = fingerprintFiles(directory);
  for (const command of ["dump-log", "dump-snapshot"]) {
    expect(await runMetactlOrThrow(command, "--raft-dir", directory)).toContain('"latest"');
  }
  for (const command of [["verify"], ["export"], ["import", "--force"]]) {
    const { code, stderr } = await runMetactl([...command, "--raft-dir", directory]);
    expect([code, stderr]).toEqual([1, expect.stringContaining("is in use")]);
  }
  expect(fingerprintFiles(directory)).toEqual(fingerprintBefore);
});

test("dump-log skips the corrupt entry of a read-only directory, and the directory can be salvaged", async () => {
  const directory = await createDirectoryWithLog(["first", "second", "third"].map((key) => [put(key, "1")]));
  const log = findNewestFile(directory, /log\/\d+\.log$/);
  flipBit(log, readFileSync(log).indexOf("second"));
  for (const path of listFilesRecursively(directory)) chmodSync(path, 0o400);
  const fingerprintBefore = fingerprintFiles(directory);
  const scratch = createTemporaryDirectory();
  const runCommand = (...args) =>
    runMetactl([...args, "--raft-dir", directory], { env: { TMPDIR: scratch } });

  const dumpResult = await runCommand("dump-log");
  expect(dumpResult).toMatchObject({ code: 1, stdout: expect.stringMatching(/"first"[^]*"third"/) });
  expect(dumpResult.stderr).toMatch(/\.log is damaged at byte \d+[^]*log entry 2 fails its checksum/);
  expect(await runCommand("verify")).toMatchObject({ code: 1, stdout: "" });
  const file = join(createTemporaryDirectory(), "backup.gz");
  expect(await runCommand("backup", "--file", file)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/--salvage/),
  });
  expect(await runCommand("backup", "--file", file, "--salvage")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/1 keys at seq 1/),
  });
  expect([fingerprintFiles(directory), readdirSync(scratch)]).toEqual([fingerprintBefore, []]);
});

test("a corrupt record is reported and omitted, and the others are printed, even without a manifest", async () => {
  const records = ["a", "b", "c"].map((key) => dump.record(key, 1, `value of ${key}`));
  const { raftDir } = await importText([dump.header(), dump.lastSeq(1), ...records]);
  await (await openDirectory(raftDir)).close();
  const table = findNewestFile(raftDir, /state\/.*\.ldb$/);
  flipBit(table, readFileSync(table).indexOf("value of b"));
  rmSync(findNewestFile(raftDir, /state\/.*MANIFEST/));

  const { code, stdout, stderr } = await runMetactl(["dump-snapshot", "--raft-dir", raftDir, "--values"]);
  expect([code, stdout.match(/value=.*/g)]).toEqual([1, ['value="value of a"', 'value="value of c"']]);
  expect(stderr).toMatch(/MANIFEST-\d+ is missing[^]*record at or near "b" fails its checksum/);
});
