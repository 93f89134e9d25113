import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  createEmptyCluster,
  runMetactlOrThrow,
  PROJECT_DIRECTORY,
  runMeta,
  startProgram,
  waitUntil,
} from "../support/cluster.ts";
import { getSharedFile } from "./shared-data.ts";

/** Starts one `meta` per entry of `commands`. Relative paths in the config files resolve under `cwd`. */
async function startNodes(cwd, ...commands) {
  const programs = commands.map((flags) => startProgram("meta", ["-c", ...flags], { cwd }));
  for (const program of programs) await program.waitForOutput("Databend Metasrv started");
  return programs;
}

const fetchNodeList = async (port) => (await fetch(`http://127.0.0.1:${port}/v1/cluster/nodes`)).text();

test("the node of Databend's cluster guide joins the sample cluster and leaves it", async (context) => {
  const expected = readFileSync(getSharedFile(context, "walkthrough/nodes.json"), "utf8").trim();
  const { directory } = createEmptyCluster();
  await startNodes(
    directory,
    ...[1, 2].map((id) => [join(PROJECT_DIRECTORY, `configs/databend-meta-${id}.toml`)]),
  );
  expect(await fetchNodeList(28201)).toBe(expected);

  await startNodes(directory, [getSharedFile(context, "walkthrough/databend-meta-7.toml")]);
  expect(JSON.parse(await fetchNodeList(28701)).at(-1)).toEqual({
    name: "7",
    endpoint: { addr: "localhost", port: 28703 },
  });

  expect(await runMeta(["--leave-id", 7, "--leave-via", "localhost:28103"])).toMatchObject({ code: 0 });
  await waitUntil("node 7 to be removed", async () => (await fetchNodeList(28101)) === expected);
});

test("Databend's three test configs form a cluster without changes", async (context) => {
  const configFiles = [1, 2, 3].map((id) => [
    getSharedFile(context, `databend/databend-meta-node-${id}.toml`),
  ]);
  await startNodes(createEmptyCluster().directory, ...configFiles);
  await runMetactlOrThrow("upsert", "--key", "a", "--value", "1");
  expect(await runMetactlOrThrow("get", "--grpc-api-address", "127.0.0.1:28302", "--key", "a")).toContain(
    '"data":[49]',
  );
  expect(await runMetactlOrThrow("member-list")).toBe("127.0.0.1:9191\n127.0.0.1:28202\n127.0.0.1:28302\n");
});

test("Databend's packaged config runs, and again after the edit that its comments ask for", async (context) => {
  const flags = [
    getSharedFile(context, "databend/packaged-databend-meta.toml"),
    "--raft-dir=data",
    "--log-dir=logs",
  ];
  const { directory } = createEmptyCluster();
  const [firstProcess] = await startNodes(directory, flags);
  await runMetactlOrThrow("upsert", "--key", "a", "--value", "1");
  await firstProcess.kill();

  await startNodes(directory, [...flags, "--single=false", "--join=127.0.0.1:28004"]);
  expect(await runMetactlOrThrow("get", "--key", "a")).toContain('"data":[49]');
});
