import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { connect } from "../../src/client/index.ts";
import { exportDirectory, importText, parseRecords } from "../offline/fixtures.ts";
import { createEmptyCluster, runMetactlOrThrow } from "../support/cluster.ts";
import { getSharedFile } from "./shared-data.ts";

const DUMP = "databend/dump-v004.jsonl";

const readLines = (file) => readFileSync(file, "utf8").trim().split("\n");

test("a cluster imported from a real dump serves its records, and continues at seq 160", async (context) => {
  const file = getSharedFile(context, DUMP);
  const cluster = createEmptyCluster();
  const nodes = await cluster.createAll([1, 2, 3]);
  const initialClusterFlags = nodes.flatMap(({ id, raftAddress }) => [
    "--initial-cluster",
    `${id}=${raftAddress},0.0.0.0:9191`,
  ]);
  for (const node of nodes) {
    await runMetactlOrThrow(
      "import",
      "--db",
      file,
      "--raft-dir",
      node.dataDirectory,
      "--id",
      node.id,
      ...initialClusterFlags,
    );
    node.start();
  }
  await cluster.waitUntilReady();

  const liveRecords = parseRecords(readLines(file).filter((line) => !/"expire_at":\d/.test(line)));
  expect(Object.keys(liveRecords)).toHaveLength(68);
  for (const node of nodes) {
    expect(
      parseRecords((await runMetactlOrThrow("export", "--grpc-api-address", node.grpcAddress)).split("\n")),
    ).toEqual(liveRecords);
  }
  const meta = await connect({ endpoints: cluster.endpoints });
  context.onTestFinished(() => meta.close());
  const servedRecords = {};
  for await (const { key, value, seq } of meta.list("")) servedRecords[key] = `${value}@${seq}`;
  expect(servedRecords).toEqual(liveRecords);
  expect((await meta.put("next", "1")).seq).toBe(160);
});

test("replaying a real dump's log reproduces its records, and an export survives an import unchanged", async (context) => {
  const lines = readLines(getSharedFile(context, DUMP));
  const extractRecords = (dump) =>
    dump
      .map((line) => JSON.parse(line)[1].GenericKV)
      .filter(Boolean)
      .map(({ key, value }) => [key, value.seq, value.data, value.meta?.expire_at ?? null]);
  const replayed = await importText(lines.filter((line) => !line.startsWith('["state_machine')));
  const exported = await exportDirectory(replayed.raftDir);
  expect([replayed.summary.lastSeq, extractRecords(lines).length]).toEqual([159, 71]);
  expect(extractRecords(exported)).toEqual(extractRecords(lines));
  expect(await exportDirectory((await importText(exported)).raftDir)).toEqual(exported);
});
