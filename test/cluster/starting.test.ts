import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import {
  createEmptyCluster,
  runMetactlOrThrow,
  runMeta,
  startCluster,
  startProgram,
  waitUntil,
} from "../support/cluster.ts";

const SINGLE = { raft_config: { single: true } };

/** On a loaded machine, any start may be slow enough to print "Not ready" lines. */
const stripNotReadyLines = (stderr) => stderr.replaceAll(/^Not ready: .*\n/gm, "");

/** Expects exit code 1 and one line on standard error, without a stack trace. */
async function expectStartFailure(exited, message) {
  const { code, stderr } = await exited;
  expect(stderr).toMatch(message);
  expect(stripNotReadyLines(stderr)).toMatch(/^meta: .*\n$/);
  expect(code).toBe(1);
}

test("without a config, meta starts a single node and prints its data directory", async () => {
  const cluster = createEmptyCluster();
  const [adminPort, grpcPort, raftPort] = await cluster.allocatePorts();
  const portFlags = [
    `--admin-api-address=127.0.0.1:${adminPort}`,
    `--grpc-api-address=127.0.0.1:${grpcPort}`,
    `--raft-api-port=${raftPort}`,
  ];
  const meta = startProgram("meta", portFlags, { cwd: cluster.directory });
  await meta.waitForOutput("Databend Metasrv started");
  expect(meta.stdout).toContain(join(cluster.directory, ".databend/meta"));
  await runMetactlOrThrow("upsert", `--grpc-api-address=127.0.0.1:${grpcPort}`, "--key=a", "--value=1");

  meta.signal("SIGINT");
  expect((await meta.exited).code).toBe(0);
  expect(stripNotReadyLines(meta.stderr)).toBe("");
  expect(readdirSync(join(cluster.directory, ".databend/logs"))).toEqual([
    expect.stringMatching(/^meta-0\..*\.log$/),
  ]);
});

test("--cmd prints and exits without touching the disk, even if the config is invalid for a start", async () => {
  const node = await createEmptyCluster().create(4, { watchdog: { mode: "recover" } });
  const env = { METASRV_CONFIG_FILE: node.configFile };
  const versionRun = await runMeta(["--cmd", "ver"], { env });
  expect(versionRun.stdout).toMatch(
    /^version: \d+\.\d+\.\d+\nmin-compatible-client-version: 1\.2\.676\ndata-version: V004\(.+\)\n$/,
  );
  const showConfigRun = await runMeta(["--cmd", "show-config"], { env });
  expect(JSON.parse(showConfigRun.stdout.replace(/^config:\n/, "")).service.raft_config.id).toBe(4);
  expect(readdirSync(node.directory)).toEqual(["meta.toml"]);
  await expectStartFailure(node.start().program.exited, /needs watchdog.fence_command/);
});

test("a misspelt key, a missing file and an unknown flag each fail the start", async () => {
  const node = await createEmptyCluster().create(1, { raft_config: { singel: true } });
  await expectStartFailure(
    node.start().program.exited,
    /meta\.toml: unknown key "raft_config.singel". Did you mean single\?/,
  );
  await expectStartFailure(
    runMeta(["-c", join(node.directory, "absent.toml")]),
    /cannot read the config file .*absent\.toml/,
  );
  expect(await runMeta(["--singel"])).toMatchObject({ code: 1, stderr: expect.stringContaining("--single") });
});

test("ignored config keys are listed in one line, and the node starts", async () => {
  const node = await createEmptyCluster(SINGLE).create(1, {
    raft_config: { no_sync: true, log_cache_capacity: 5 },
  });
  await node.start().waitUntilReady();
  expect(stripNotReadyLines((await node.stop()).stderr)).toBe(
    "These settings have no effect: raft_config.no_sync, raft_config.log_cache_capacity.\n",
  );
});

test.each([
  ["adminAddress", "admin_api_address"],
  ["grpcAddress", "grpc_api_address"],
  ["raftAddress", "raft_api_port"],
  ["fourLetterAddress", "four_letter"],
])("the start fails if %s is in use, and the error names the setting", async (addressField, setting) => {
  const node = await createEmptyCluster(SINGLE).create(1, ({ fourLetterAddress }) => ({
    four_letter: { address: fourLetterAddress },
  }));
  const conflictingServer = createServer().listen(Number(node[addressField].split(":")[1]), "127.0.0.1");
  onTestFinished(() => void conflictingServer.close());
  await expectStartFailure(
    node.start().program.exited,
    new RegExp(`${node[addressField]}: the port is in use.*${setting}`),
  );
});

test("a directory in use and another node's directory are rejected, and their owner is unaffected", async () => {
  const cluster = await startCluster(1);
  const owner = cluster.node(1);
  const settings = { raft_config: { single: true, raft_dir: owner.dataDirectory } };
  await expectStartFailure((await cluster.create(1, settings)).start().program.exited, /in use/);
  await owner.stop();
  await expectStartFailure(
    (await cluster.create(2, settings)).start().program.exited,
    /holds the data of node 1/,
  );
  await owner.start().waitUntilReady();
});

test("a directory with databend-meta's own files is rejected and left untouched", async () => {
  const node = await createEmptyCluster(SINGLE).create(1);
  mkdirSync(join(node.dataDirectory, "df_meta"), { recursive: true });
  writeFileSync(join(node.dataDirectory, "df_meta/VERSION"), '{"version":"V004"}');
  await expectStartFailure(node.start().program.exited, /databend-meta's own files.*metactl import/);
  expect(readdirSync(node.dataDirectory)).toEqual(["df_meta"]);
});

test("a node with neither single nor join is live, reports that it is waiting to be added, and stops cleanly", async () => {
  const node = (await createEmptyCluster().create(4)).start();
  await node.waitUntilNotReady(/add/);
  expect(await node.getJson("/v1/health")).toEqual({ status: "pass" });
  await node.program.waitForOutput("Not ready:");
  expect((await node.stop()).stdout).not.toContain("Metasrv started");
  expect(existsSync(node.dataDirectory)).toBe(true);
});

test("SIGHUP loads new users, and an invalid config changes nothing", async () => {
  const node = (await startCluster(1)).node(1);
  node
    .configure({ users: [{ name: "ops", password: "correct horse", admin: true }] })
    .program.signal("SIGHUP");
  await waitUntil(
    "the users to apply",
    async () => (await node.get("/v1/ctrl/trigger_snapshot")).status === 401,
  );

  writeFileSync(node.configFile, "users = = []");
  node.program.signal("SIGHUP");
  await node.program.waitForOutput("Not reloaded:");
  expect((await node.get("/v1/ctrl/trigger_snapshot")).status).toBe(401);
  expect(node.readLogs() + node.program.output).not.toContain("correct horse");
});
