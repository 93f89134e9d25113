import { execFile } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { createEmptyCluster, PROJECT_DIRECTORY, runMetactl } from "../support/cluster.ts";
import { ENV_WITHOUT_NPM } from "./env-without-npm.ts";

const CONSUMER_SOURCE = `
import { connect } from "raft-meta";

const meta = await connect({ endpoints: process.argv.slice(2) });
const { seq }: { seq: number } = await meta.put("typed", "yes", { ttlMs: 60_000 });
const record = await meta.get("typed");
console.log(record?.seq === seq, record?.value.toString());
await meta.close();

// @ts-expect-error: the types are real, not \`any\`.
void (() => meta.put(1, "x"));
`;

async function runCommand(cwd, program, ...args) {
  const { stdout } = await promisify(execFile)(program, args, { cwd, env: ENV_WITHOUT_NPM }).catch(
    (error) => {
      throw new Error(`${error.message}\n${error.stdout}`);
    },
  );
  return stdout;
}

const npmInstall = (cwd, ...args) =>
  runCommand(cwd, "npm", "install", "--engine-strict", "--no-audit", "--no-fund", ...args);

const packDirectory = mkdtempSync(join(tmpdir(), "meta-pack-"));
let packReport;
beforeAll(async () => {
  const report = await runCommand(
    PROJECT_DIRECTORY,
    "npm",
    "pack",
    "--json",
    "--silent",
    `--pack-destination=${packDirectory}`,
  );
  [packReport] = JSON.parse(report);
});
afterAll(() => rmSync(packDirectory, { recursive: true }));

async function expectWorkingCluster(cluster, binDirectory) {
  for (const name of ["meta", "metactl", "databend-meta", "databend-metactl"]) {
    expect(await runCommand(cluster.directory, join(binDirectory, name), "--help")).toContain("Usage:");
  }
  for (const node of await cluster.createAll([1, 2, 3])) node.start([], { binDirectory });
  await cluster.waitUntilReady();
  const [firstNode, , thirdNode] = cluster.nodes;
  const runMetactlOn = (node, ...args) =>
    runMetactl([...args, "--grpc-api-address", node.grpcAddress], { binDirectory });
  expect(await runMetactlOn(firstNode, "upsert", "--key=a", "--value=1")).toMatchObject({ code: 0 });
  expect((await runMetactlOn(thirdNode, "get", "--key=a")).stdout).toContain('"data":[49]');
  expect((await runMetactlOn(thirdNode, "export")).stdout).toContain("GenericKV");

  const assets = [...(await firstNode.get("/")).body.matchAll(/(?:src|<link[^>]* href)="([^"]+)"/g)];
  expect(assets.length).toBeGreaterThan(1);
  for (const [, asset] of assets)
    expect((await firstNode.get(new URL(asset, "http://node/").pathname)).status).toBe(200);
}

async function expectTypedClient({ directory, endpoints }) {
  writeFileSync(join(directory, "consumer.mts"), CONSUMER_SOURCE);
  const types = ["--types", "node", "--typeRoots", join(PROJECT_DIRECTORY, "node_modules/@types")];
  const tsc = join(PROJECT_DIRECTORY, "node_modules/.bin/tsc");
  await runCommand(
    directory,
    tsc,
    "--strict",
    "--module",
    "nodenext",
    "--target",
    "es2025",
    ...types,
    "consumer.mts",
  );
  expect(await runCommand(directory, process.execPath, "consumer.mjs", ...endpoints)).toBe("true yes\n");
}

test("the package contains only the expected files", () => {
  const expectedPaths =
    /^(package\.json|README\.md|LICENSE|bin\/\w+\.cjs|dist\/.+\.(js|d\.ts)|proto\/.+\.proto|assets\/.+)$/;
  expect(packReport.files.map(({ path }) => path).filter((path) => !expectedPaths.test(path))).toEqual([]);
});

test.each([
  ["the tarball", () => join(packDirectory, packReport.filename)],
  ["a git URL", () => `git+${pathToFileURL(PROJECT_DIRECTORY)}`],
])("installed from %s, it runs a cluster, the console and a TypeScript client", async (_, source) => {
  const cluster = createEmptyCluster();
  writeFileSync(join(cluster.directory, "package.json"), "{}");
  await npmInstall(cluster.directory, source());
  await expectWorkingCluster(cluster, join(cluster.directory, "node_modules/.bin"));
  await expectTypedClient(cluster);
});

test("installed globally from the tarball, it runs a cluster and the console", async () => {
  const cluster = createEmptyCluster();
  const prefix = join(cluster.directory, "global");
  await npmInstall(
    cluster.directory,
    "--global",
    `--prefix=${prefix}`,
    join(packDirectory, packReport.filename),
  );
  await expectWorkingCluster(cluster, join(prefix, "bin"));
});
