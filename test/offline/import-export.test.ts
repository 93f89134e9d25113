import { existsSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { fingerprintFiles, openDirectory, createTemporaryDirectory } from "../storage/fixtures.ts";
import {
  toByteArray,
  dump,
  exportDirectory,
  createDirectoryWithLog,
  importText,
  createLogId,
  put,
  parseRecords,
} from "./fixtures.ts";

const { header, log, state, entry, command, upsert, lastSeq, applied, record } = dump;
const createNodeRecord = (port) => ({
  name: "n",
  endpoint: { addr: "host", port },
  grpc_api_advertise_address: null,
});

const SAMPLE = [
  header(),
  log({ Committed: null }),
  command(4, upsert("a", "in the state already")),
  command(5, upsert("b", "new")),
  entry(6, "Blank"),
  command(7, { UpsertKV: { key: "é", seq: { Exact: 3 }, value: "Delete" } }),
  lastSeq(9),
  applied(4),
  record("a", 7, "kept"),
  record("é", 3, "deleted"),
];

const importAndListRecords = async (input) =>
  parseRecords(await exportDirectory((await importText(input)).raftDir));

test("the log above the state is replayed, committed or not, and seqs continue from the counter", async () => {
  expect(await importAndListRecords(SAMPLE)).toEqual({ a: "kept@7", b: "new@10" });
});

test("a byte order mark, CRLF and blank lines affect neither the imported data nor the fingerprint", async () => {
  const getBootstrapSource = async (input) =>
    (await openDirectory((await importText(input)).raftDir)).identity.bootstrapSource;
  expect(await getBootstrapSource(`\uFEFF${SAMPLE.join("\r\n\r\n")}\r\n`)).toEqual(
    await getBootstrapSource(SAMPLE),
  );
  expect(await getBootstrapSource(SAMPLE.with(8, record("a", 7, "other")))).not.toEqual(
    await getBootstrapSource(SAMPLE),
  );
});

test("an imported directory is ready to form a new cluster", async () => {
  const nodes = [2, 1].map((id) => ({ id, endpoint: `host:${id}` }));
  const disk = await openDirectory((await importText(SAMPLE, { id: 2, nodes })).raftDir, { id: 2 });
  const start = { term: 1, index: 1 };
  expect(disk.identity).toMatchObject({ clusterId: "", bootstrapSource: { kind: "import" } });
  expect([disk.vote.term, disk.log.stored.purged, disk.log.stored.lastIndex]).toEqual([1, start, 1]);
  expect(disk.state.checkpoint).toMatchObject({
    applied: start,
    membership: { clusterId: "", members: [1, 2].map((id) => ({ id, incarnation: "", role: "voter" })) },
  });
});

test("a V002 dump's node id, nodes and membership are used when no cluster is given", async () => {
  const createV002Entry = (index, payload) =>
    log({ Logs: { key: index, value: { log_id: createLogId(index), payload } } });
  const addNode = (node_id, port) => ({
    Normal: { txid: null, cmd: { AddNode: { node_id, node: createNodeRecord(port) } } },
  });
  const lines = [
    header("V002"),
    JSON.stringify(["raft_state", { RaftStateKV: { key: "Id", value: { NodeId: 2 } } }]),
    log({ LogMeta: { key: "LastPurged", value: { LogId: createLogId(0) } } }),
    createV002Entry(1, addNode(1, 99)),
    createV002Entry(2, addNode(2, 12)),
    createV002Entry(3, addNode(3, 13)),
    createV002Entry(4, { Membership: { configs: [[1], [1, 2]], nodes: { 1: {}, 2: {}, 3: {} } } }),
    state({ StateMachineMeta: { key: "Initialized", value: { Bool: true } } }),
    state({ Nodes: { key: 1, value: createNodeRecord(11) } }),
  ];
  const { id, checkpoint } = await importText(lines, { nodes: undefined });
  const members = checkpoint.membership.members.map(({ role, addresses }) => `${role} ${addresses.raft}`);
  expect([id, members]).toEqual([2, ["voter host:11", "voter host:12", "learner host:13"]]);
});

test("a dump without valid member addresses requires --initial-cluster", async () => {
  const lines = [header(), entry(1, { Membership: { configs: [[1]], nodes: { 1: {} } } })];
  const invalidAddressLine = state({ Nodes: { key: 1, value: { endpoint: { addr: "", port: 1 } } } });
  for (const input of [[header()], lines, [...lines, invalidAddressLine]]) {
    await expect(importText(input, { nodes: undefined })).rejects.toThrow(/--initial-cluster/);
  }
});

test("each entry expires records by its own timestamp, even when timestamps decrease", async () => {
  const largeRecords = Array.from({ length: 30 }, (_, n) =>
    record(`big${n}`, 1, "x".repeat(50_000), { expire_at: 4 }),
  );
  const createAsIsUpsert = (key) => ({
    UpsertKV: { key, seq: { GE: 1 }, value: "AsIs", value_meta: { expire_at: 90 } },
  });
  const lines = [
    header(),
    command(2, createAsIsUpsert("renewed"), 3000),
    command(3, createAsIsUpsert("late"), 5000),
    command(4, upsert("short", "gone", { expire_at: 1 }), 100),
    command(5, upsert("plain", "1"), 2000),
    command(6, createAsIsUpsert("big9"), null),
    lastSeq(1),
    applied(1),
    ...largeRecords,
    record("late", 1, "gone", { expire_at: 4 }),
    record("renewed", 1, "stays", { expire_at: 4 }),
  ];
  expect(await importAndListRecords(lines)).toEqual({ plain: "1@4", renewed: "stays@2" });
});

test("64-bit numbers and enabled features survive import and export", async () => {
  const insertLargeUint64 = (line) => line.replaceAll("424242", "18446744073709551614");
  const increaseOperation = { FetchIncreaseU64: { key: "n", delta: 1, max_value: 424242 } };
  const lines = [
    header(),
    command(1, { SetFeature: { feature: "before", enable: true } }),
    command(2, { SetFeature: { feature: "off", enable: true } }),
    command(3, { SetFeature: { feature: "off", enable: false } }),
    insertLargeUint64(
      command(4, {
        Transaction: { condition: [], if_then: [{ request: increaseOperation }], else_then: [] },
      }),
    ),
    lastSeq(1),
    applied(2),
    insertLargeUint64(record("far", 1, "", { expire_at: 424242 })),
  ];
  const exported = await exportDirectory((await importText(lines)).raftDir);
  expect(exported).toContain(lines.at(-1));
  expect(parseRecords(exported).n).toBe("18446744073709551615@2");
  expect((await importText(exported)).summary.enabledFeatures).toEqual(["before"]);
});

test("any records round-trip through export, import and export", async () => {
  const meta = fc.option(fc.record({ expire_at: fc.nat(), proposed_at_ms: fc.nat() }));
  const item = fc.tuple(fc.string({ unit: "binary" }), fc.string({ unit: "binary" }), meta);
  const property = fc.property(fc.uniqueArray(item, { selector: ([key]) => key }), async (items) => {
    const records = items.map(([key, text, recordMeta], n) => record(key, n + 1, text, recordMeta));
    const firstExport = await exportDirectory(
      (await importText([header(), lastSeq(99), ...records])).raftDir,
    );
    expect(firstExport.filter((line) => line.includes("GenericKV")).sort()).toEqual(records.sort());
    expect(await exportDirectory((await importText(firstExport)).raftDir)).toEqual(firstExport);
  });
  await fc.assert(property, { seed: 1, numRuns: 8 });
});

test("an export omits a key that has a lease and no expiry time", async () => {
  const commands = [{ kind: "grantLease", ttlMs: 9000 }, put("leased", "1", { lease: 1 }), put("plain", "2")];
  const exported = await exportDirectory(await createDirectoryWithLog([commands]));
  expect(await importAndListRecords(exported)).toEqual({ plain: "2@2" });
});

test("an export that is truncated after any line is rejected on import", async () => {
  const exported = await exportDirectory((await importText(SAMPLE)).raftDir);
  for (let lineCount = 1; lineCount < exported.length; lineCount++) {
    await expect(importText(exported.slice(0, lineCount))).rejects.toThrow(
      `line ${lineCount} of the dump: the dump ends`,
    );
  }
});

const replaceLine = (index, line) => SAMPLE.with(index, line);

test.each([
  ["no header", SAMPLE.slice(1), /line 1 .*DataHeader/],
  ["a later version", replaceLine(0, header("V005")), /line 1 .*V002, V003 and V004/],
  ["two dumps in one", [...SAMPLE, ...SAMPLE], /line 11 .*one DataHeader/],
  ["a torn line", replaceLine(9, SAMPLE[9].slice(0, -5)), /line 10 .*not valid JSON/],
  ["an unknown kind", replaceLine(1, log({ constructor: 1 })), /line 2 .*"constructor" is not a known kind/],
  ["an unknown command", replaceLine(3, command(5, { Shred: {} })), /line 4 .*Shred/],
  ["a byte of 256", replaceLine(8, SAMPLE[8].replace(toByteArray("kept"), "256")), /line 9 .*bytes/],
  ["a repeated key", [...SAMPLE, record("a", 1, "")], /line 11 .*"a" has a record already/],
  ["a gap in the log", SAMPLE.toSpliced(4, 1), /line 5 .*entry 7 follows entry 5/],
  ["a gap before the log", replaceLine(7, applied(2)), /line 3 .*starts at entry 4/],
  ["a lost committed entry", replaceLine(1, log({ Committed: createLogId(8) })), /lacks entry 8/],
  ["no counter", SAMPLE.toSpliced(6, 1), /no Sequences line/],
  ["a counter that is behind", replaceLine(6, lastSeq(5)), /seqs would repeat/],
  ["invalid UTF-8", Buffer.from(SAMPLE.join("\n"), "latin1"), /line 6 .*not UTF-8/],
  ["nothing", "", /empty/],
])("a dump with %s is rejected before the target is modified", async (_, input, message) => {
  const raftDir = join(createTemporaryDirectory(), "data");
  await expect(importText(input, { raftDir })).rejects.toThrow(message);
  expect(existsSync(raftDir)).toBe(false);
});

test("data is replaced only with --force, only by a valid dump, and never while a node is running", async () => {
  const raftDir = await createDirectoryWithLog([[put("old", "1")]]);
  const fingerprintBefore = fingerprintFiles(raftDir);
  await expect(importText(SAMPLE, { raftDir })).rejects.toThrow(/--force/);
  await expect(importText(SAMPLE.slice(1), { raftDir, force: true })).rejects.toThrow(/line 1/);
  await expect(importText(SAMPLE, { raftDir, force: true, id: 5 })).rejects.toThrow(/node 5 is not in/);
  expect(fingerprintFiles(raftDir)).toEqual(fingerprintBefore);

  const lockedDirectory = await openDirectory(raftDir);
  await expect(importText(SAMPLE, { raftDir, force: true })).rejects.toMatchObject({ code: "FOLDER_IN_USE" });
  await lockedDirectory.close();
  const { quarantineDirectories } = await importText(SAMPLE, { raftDir, force: true });
  expect(Object.keys(parseRecords(await exportDirectory(raftDir)))).toEqual(["a", "b"]);
  expect(parseRecords(await exportDirectory(quarantineDirectories[0]))).toEqual({ old: "1@1" });
});
