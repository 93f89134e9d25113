import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { connect } from "../../src/client/index.ts";
import {
  runMetactlOrThrow,
  type NodeProcess,
  runMeta,
  runMetactl,
  startCluster,
  waitUntil,
} from "../support/cluster.ts";
import {
  APP_CREDENTIALS,
  APP_USER_CONFIG,
  createBasicAuthHeader,
  getLoginFlags,
  ADMIN_CREDENTIALS,
  ADMIN_USER_CONFIG,
} from "../support/secure-settings.ts";

async function reloadRaftConfig(node: NodeProcess, raft_config: object): Promise<void> {
  const countReloads = () => node.readLogs().split("reloaded users").length;
  const reloadCountBefore = countReloads();
  node.configure({ raft_config }).program.signal("SIGHUP");
  await waitUntil(`node ${node.id} to reload`, () => countReloads() > reloadCountBefore);
}

test("a secret is introduced and replaced while the cluster serves, and then joining and leaving need the new one", async () => {
  const cluster = await startCluster(3);
  const meta = await connect({ endpoints: cluster.endpoints, timeoutMs: 60_000 });
  onTestFinished(() => meta.close());
  const steps = [
    { raft_secret: "old", raft_secret_strict: false },
    { raft_secret_strict: undefined },
    { raft_accepted_secrets: ["new"] },
    { raft_secret: "new", raft_accepted_secrets: ["old"] },
    { raft_accepted_secrets: undefined },
  ];

  for (const step of steps) {
    for (const node of cluster.nodes) {
      await reloadRaftConfig(node, step);
      await meta.increment("n");
    }
  }

  expect(await meta.increment("n", 0)).toBe(15n);
  for (const node of cluster.nodes) expect(node.readLogs()).not.toContain("rejected a caller");
  const seedAddress = cluster.node(1).raftAddress;
  const joiner = await cluster.create(4, { raft_config: { join: [seedAddress], raft_secret: "old" } });
  const expectedFailure = { code: 1, stderr: expect.stringContaining("raft_secret") };
  expect(await joiner.start().program.exited).toMatchObject(expectedFailure);
  const leaveArgs = ["--leave-id", 3, "--leave-via", seedAddress];
  expect(await runMeta(leaveArgs)).toMatchObject(expectedFailure);
  expect(await runMeta(leaveArgs, { env: { METASRV_RAFT_SECRET: "new" } })).toMatchObject({ code: 0 });
  joiner.configure({ raft_config: { raft_secret: "new" } }).start();
  await cluster.waitForVoters([1, 2, 4]);
});

test("secrets appear in no output, log, report or data file, and admin actions are logged with the caller", async () => {
  const passwordHash = (
    await runMetactl(["hash-password"], { input: APP_CREDENTIALS.password })
  ).stdout.trim();
  const [secret, acceptedSecret, wrongSecret] = [
    "raft-secret-91be",
    "accepted-secret-05aa",
    "mistyped-password-e2c8",
  ];
  const cluster = await startCluster(1, {
    log_level: "trace",
    raft_config: { raft_secret: secret, raft_accepted_secrets: [acceptedSecret] },
    users: [ADMIN_USER_CONFIG, { ...APP_USER_CONFIG, password: undefined, password_hash: passwordHash }],
  });
  const node = cluster.node(1);
  const upsertArgs = ["upsert", "--grpc-api-address", node.grpcAddress, "--key", "app/k", "--value", "v"];
  await runMetactlOrThrow(...upsertArgs, ...getLoginFlags(APP_CREDENTIALS));
  await runMetactlOrThrow(
    "trigger-snapshot",
    "--admin-api-address",
    node.adminAddress,
    ...getLoginFlags(ADMIN_CREDENTIALS),
  );

  const outcomes = [
    await runMetactl([...upsertArgs, ...getLoginFlags({ username: wrongSecret, password: wrongSecret })]),
    await runMeta(["-c", node.configFile, "--cmd", "show-config"]),
    await runMeta(["--leave-id", 1, "--leave-via", node.raftAddress], {
      env: { METASRV_RAFT_SECRET: wrongSecret },
    }),
  ];
  const paths = ["/v1/config", "/commands/conf", "/commands/envi", "/commands/cons", "/v1/node", "/metrics"];
  const reports = paths.map(async (path) => {
    const response = await fetch(`http://${node.adminAddress}${path}`, {
      headers: createBasicAuthHeader(ADMIN_CREDENTIALS),
    });
    expect(response.status, path).toBe(200);
    return response.text();
  });
  const outputs = [...(await Promise.all(reports)), ...outcomes.map(({ stdout, stderr }) => stdout + stderr)];
  await node.stop();
  const fileContents = readdirSync(node.dataDirectory, { recursive: true, encoding: "utf8" })
    .map((name) => join(node.dataDirectory, name))
    .filter((path) => statSync(path).isFile())
    .map((path) => readFileSync(path, "latin1"));

  const allText = [...outputs, ...fileContents, node.program.output, node.readLogs()].join("\n");
  const secrets = [
    secret,
    acceptedSecret,
    wrongSecret,
    passwordHash,
    ADMIN_CREDENTIALS.password,
    APP_CREDENTIALS.password,
    createBasicAuthHeader(ADMIN_CREDENTIALS).authorization,
  ];
  expect(secrets.filter((value) => allText.includes(value))).toEqual([]);
  expect(outcomes.map(({ code }) => code)).toEqual([1, 0, 1]);
  expect(node.readLogs()).toMatch(/trigger_snapshot.*ops at 127\.0\.0\.1/);
  for (const path of [node.dataDirectory, join(node.dataDirectory, "token-key")])
    expect(statSync(path).mode & 0o077).toBe(0);
});
