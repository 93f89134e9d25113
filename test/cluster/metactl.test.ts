import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { VERSION } from "../../src/cli/version.ts";
import { createCertificateAuthority } from "../support/certificates.ts";
import {
  runMetactlOrThrow,
  ProcessCluster,
  PROJECT_DIRECTORY,
  runMetactl,
  startCluster,
  startProgram,
  waitUntil,
} from "../support/cluster.ts";
import { connectDatabend, put } from "../support/databend-client.ts";

const getGrpcFlags = (node) => ["--grpc-api-address", node.grpcAddress];
const getAdminFlags = (node) => ["--admin-api-address", node.adminAddress];
const parseJsonLines = (text: string) =>
  text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));

async function expectFailure(args, options?): Promise<string> {
  const { code, stdout, stderr } = await runMetactl(args, options);
  expect({ code, stdout }).toEqual({ code: 1, stdout: "" });
  expect(stderr).not.toMatch(/^\s+at /m);
  return stderr;
}

describe("on a three-node cluster", () => {
  const cluster = new ProcessCluster({
    grpc_api_advertise_host: "127.0.0.1",
    raft_config: { heartbeat_interval: 500 },
  });
  const getGrpcFlagsById = (id: number) => getGrpcFlags(cluster.node(id));
  beforeAll(() => cluster.bootstrap(3));
  afterAll(() => cluster.close());

  test("a key is written, read, listed and deleted through different members", async () => {
    expect(await runMetactlOrThrow("get", ...getGrpcFlagsById(1), "--key", "app/a")).toBe("null\n");
    expect(
      await runMetactlOrThrow("upsert", ...getGrpcFlagsById(2), "--key", "app/a", "--value", "hé"),
    ).toMatch(/^upsert-result: None -> \(seq=\d+ \[] 'hé'\)\n$/);
    const { prev, result } = JSON.parse(
      await runMetactlOrThrow("upsert", ...getGrpcFlagsById(3), "--key", "app/a", "--value", "hi", "--json"),
    );
    expect([prev.data, result.data]).toEqual([
      [104, 195, 169],
      [104, 105],
    ]);
    expect(JSON.parse(await runMetactlOrThrow("get", ...getGrpcFlagsById(1), "--key", "app/a"))).toEqual(
      result,
    );
    expect(await runMetactlOrThrow("get", ...getGrpcFlagsById(1), "--key", "app/a", "--raw")).toBe("hi");
    expect(await runMetactlOrThrow("list", ...getGrpcFlagsById(2), "--prefix", "app/")).toBe(
      `app/a: (seq=${result.seq} [] 'hi')\n`,
    );
    expect(
      parseJsonLines(await runMetactlOrThrow("list", ...getGrpcFlagsById(2), "--key", "app/a", "--json")),
    ).toEqual([{ key: "app/a", value: result }]);
    expect(await runMetactlOrThrow("delete", ...getGrpcFlagsById(3), "--key", "app/a")).toBe(
      "deleted 1 key\n",
    );
    expect(await runMetactlOrThrow("delete", ...getGrpcFlagsById(3), "--key", "app/a", "--json")).toBe(
      '{"deleted":0}\n',
    );
  });

  test("keys are counted and deleted by prefix, and an empty prefix requires --yes", async () => {
    await (
      await connectDatabend(cluster.node(1))
    ).runOperations(put("tree/b/1", ""), put("tree/b/2", ""), put("tree/c", ""));
    expect(await expectFailure(["delete", ...getGrpcFlagsById(1), "--prefix", ""])).toContain("--yes");
    expect(await expectFailure(["delete", ...getGrpcFlagsById(1)])).toContain("--key or --prefix");
    expect(await runMetactlOrThrow("keys-layout", ...getGrpcFlagsById(2))).toMatch(
      /^tree\/b 2\ntree 3\n \d+\n$/m,
    );
    expect(
      parseJsonLines(await runMetactlOrThrow("keys-layout", ...getGrpcFlagsById(2), "--depth", 0, "--json")),
    ).toMatchObject([{ prefix: "" }]);
    expect(await runMetactlOrThrow("delete", ...getGrpcFlagsById(1), "--prefix", "tree/")).toBe(
      "deleted 3 keys\n",
    );
  });

  test("stored text cannot inject terminal escapes or lines, and JSON output preserves it exactly", async () => {
    const key = "odd/\n\u001b[2J\u009b\u202e";
    await (
      await connectDatabend(cluster.node(1))
    ).runOperations(put(key, "a\r\nb"), put("odd/bytes", Buffer.of(0xff, 0)));
    const textOutput = (await runMetactlOrThrow("list", ...getGrpcFlagsById(1), "--prefix", "odd/")).replace(
      /seq=\d+/g,
      "seq",
    );
    expect(textOutput).toBe(
      "odd/\\n\\u001b[2J\\u009b\\u202e: (seq [] 'a\\r\\nb')\nodd/bytes: (seq [] 0xff00)\n",
    );
    const jsonOutput = await runMetactlOrThrow("list", ...getGrpcFlagsById(1), "--prefix", "odd/", "--json");
    expect(jsonOutput).toMatch(/^[ -~\n]*$/);
    expect(parseJsonLines(jsonOutput)[0].key).toBe(key);
  });

  test("a closed output pipe is not an error", async () => {
    const putOperations = Array.from({ length: 2000 }, (_, index) => put(`long/${index}`, "v".repeat(500)));
    await (await connectDatabend(cluster.node(1))).runOperations(...putOperations);
    const commandLine = [
      process.execPath,
      join(PROJECT_DIRECTORY, "bin/metactl.cjs"),
      "list",
      ...getGrpcFlagsById(1),
      "--prefix",
      "long/",
    ];
    const pipelineResult = await promisify(execFile)("bash", [
      "-c",
      'set -o pipefail; "$@" | head -c 6',
      "-",
      ...commandLine,
    ]);
    expect(pipelineResult).toEqual({ stdout: "long/0", stderr: "" });
  });

  test("watch prints the directory, a marker and then changes", async () => {
    const meta = await connectDatabend(cluster.node(1));
    await meta.runOperations(put("w/a", "1"), put("wide", "outside"));
    const textWatcher = startProgram("metactl", ["watch", ...getGrpcFlagsById(2), "--prefix", "w"]);
    const jsonWatcher = startProgram("metactl", [
      "watch",
      ...getGrpcFlagsById(3),
      "--prefix",
      "w/",
      "--json",
    ]);
    await Promise.all([textWatcher.waitForOutput("CHANGE:None"), jsonWatcher.waitForOutput("ready")]);
    await meta.runOperations({ delete: { key: "w/a" } });
    await Promise.all([
      textWatcher.waitForOutput("-> None)\n"),
      jsonWatcher.waitForOutput('"current":null}\n'),
    ]);
    expect(textWatcher.stdout.replace(/seq=\d+/g, "seq").split("\n")).toEqual([
      "received-watch-event: INIT:(w/a: None -> (seq [] '1'))",
      "received-watch-event: CHANGE:None",
      "received-watch-event: CHANGE:(w/a: (seq [] '1') -> None)",
      "",
    ]);
    expect(parseJsonLines(jsonWatcher.stdout).map(({ type }) => type)).toEqual(["init", "ready", "delete"]);
  });

  test("status, member-list and metrics describe the cluster", async () => {
    const leader = await cluster.waitForLeader();
    const statusOutput = await runMetactlOrThrow("status", ...getGrpcFlags(leader));
    expect(statusOutput).toMatch(/^BinaryVersion: 260304\.0\.0\nDataVersion: V004\n/);
    expect(statusOutput).toContain(`\nState: Leader\nLeader: id=${leader.id} raft=`);
    expect(statusOutput).toMatch(
      /\nReplication:\n {2}- \[1] T\d.*\n {2}- \[2] T.*\n {2}- \[3] T.*\nVoters:\n( {2}- id=.*\n){3}ClusterVersion: \d\nReleases:\n( {2}- \[\d] .+\n){3}$/,
    );
    expect(JSON.parse(await runMetactlOrThrow("status", ...getGrpcFlags(leader), "--json"))).toMatchObject({
      id: leader.id,
      is_leader: true,
    });
    expect(await runMetactlOrThrow("member-list", ...getGrpcFlagsById(1))).toBe(
      `${cluster.endpoints.join("\n")}\n`,
    );
    expect(await runMetactlOrThrow("metrics", ...getAdminFlags(leader))).toMatch(
      /^metasrv_server_is_leader 1$/m,
    );
  });

  test("features, snapshots and leadership are controlled through the admin port", async () => {
    const leader = await cluster.waitForLeader();
    const [follower] = await cluster.getFollowers();
    const setFeatureArgs = ["set-feature", "--feature", "dummy", "--enable", "true"];
    expect(await expectFailure([...setFeatureArgs, ...getAdminFlags(follower)])).toContain("leader");
    expect(await runMetactlOrThrow(...setFeatureArgs, ...getAdminFlags(leader))).toMatch(
      /^set-feature: Done; features:\n{\n/,
    );
    expect(JSON.parse(await runMetactlOrThrow("list-features", ...getAdminFlags(leader))).enabled).toEqual([
      "dummy",
    ]);
    expect(await runMetactlOrThrow("trigger-snapshot", ...getAdminFlags(leader))).toBe(
      "triggered snapshot successfully.\n",
    );
    expect(await runMetactlOrThrow("transfer-leader", ...getAdminFlags(leader), "--to", follower.id)).toBe(
      `triggered leader transfer from ${leader.id} to ${follower.id}.\nvoter ids: [1, 2, 3]\n`,
    );
    await waitUntil("the leadership transfer", async () => (await cluster.waitForLeader()) === follower);
  });

  test("a wrong address fails with an error that names the flag, without a stack trace", async () => {
    const { adminAddress, grpcAddress, fourLetterAddress: closedAddress } = cluster.node(1);
    for (const address of [closedAddress, adminAddress]) {
      expect(await expectFailure(["status", "--grpc-api-address", address])).toContain("--grpc-api-address");
    }
    for (const address of [closedAddress, grpcAddress]) {
      expect(await expectFailure(["metrics", "--admin-api-address", address])).toContain(
        "--admin-api-address",
      );
    }
    expect(await expectFailure(["status", "--grpc-api-address", "nowhere"])).toContain("host:port");
    expect(await expectFailure(["status", "--grpc-api-address", closedAddress])).toContain(
      `no response from ${closedAddress} (connect ECONNREFUSED ${closedAddress}).`,
    );
  });

  test("a missing password file fails with a one-line error", async () => {
    const getArgs = [
      "get",
      ...getGrpcFlags(cluster.node(1)),
      "--key",
      "k",
      "--password-file",
      join(cluster.directory, "none"),
    ];
    expect(await expectFailure(getArgs)).toMatch(/^error: cannot read --password-file .*\n$/);
  });

  test("--version prints the release version", async () => {
    expect(await runMetactlOrThrow("--version")).toBe(`${VERSION}\n`);
  });
});

test("the password is read from a flag, the environment or a file with a BOM and trailing whitespace", async () => {
  const cluster = await startCluster(1, { users: [{ name: "ops", password: "sésame", admin: true }] });
  const [node] = cluster.nodes;
  const passwordFile = join(cluster.directory, "password");
  writeFileSync(passwordFile, "\uFEFF\r\nsésame \r\n\r\n");
  const getArgs = ["get", ...getGrpcFlags(node), "--key", "k"];
  expect(await expectFailure(getArgs)).toContain("--user");
  expect(await expectFailure([...getArgs, "--user", "ops", "--password", "wrong"])).toContain(
    "wrong user name or password",
  );
  expect(await runMetactlOrThrow(...getArgs, "--user", "ops", "--password-file", passwordFile)).toBe(
    "null\n",
  );
  const env = { METACTL_USER: "ops", METACTL_PASSWORD: "sésame" };
  expect(await runMetactl(getArgs, { env })).toMatchObject({ code: 0, stdout: "null\n" });
  expect(await expectFailure(["trigger-snapshot", ...getAdminFlags(node)])).toContain("--user");
  expect(
    await runMetactlOrThrow(
      "trigger-snapshot",
      ...getAdminFlags(node),
      "--user",
      "ops",
      "--password",
      "sésame",
    ),
  ).toContain("triggered");
});

test("over TLS, the certificate must match the dialled address", async () => {
  const { ca, cert, key } = await (await createCertificateAuthority()).issue(["127.0.0.1", "raft-meta"]);
  const [node] = (await startCluster(1, { grpc_tls_server_cert: cert, grpc_tls_server_key: key })).nodes;
  const getArgs = ["get", "--key", "k", "--ca", ca, "--grpc-api-address"];
  expect(await runMetactl([...getArgs, node.grpcAddress])).toEqual({ code: 0, stdout: "null\n", stderr: "" });
  expect(await expectFailure([...getArgs, node.grpcAddress.replace("127.0.0.1", "localhost")])).toContain(
    "altnames",
  );
});

test("reconfig shows, previews, changes and watches the membership", async () => {
  const cluster = await startCluster(2);
  const reconfigArgs = ["reconfig", ...getAdminFlags(cluster.node(2))];
  const { version } = JSON.parse(await runMetactlOrThrow(...reconfigArgs, "--json"));
  expect(await runMetactlOrThrow(...reconfigArgs)).toMatch(
    new RegExp(
      `^Version: ${version}\nFailures tolerated: 0\nWatchdog: alert\nID +ROLE +WEIGHT +GROUP +ENDPOINT\n1 +voter +1 +- +\\S+\n2 `,
    ),
  );
  const watchProcess = startProgram("metactl", [...reconfigArgs, "--watch"]);
  await watchProcess.waitForOutput("Version");

  const newNode = (await cluster.create(3)).start();
  const addArgs = [...reconfigArgs, "--add", `3=${newNode.raftAddress}:learner`];
  expect(await waitUntil("the new node", () => runMetactlOrThrow(...addArgs, "--dry-run"))).toMatch(
    /^Dry run.*\n3 +(learner|joining)/s,
  );
  expect(await expectFailure([...addArgs, "--version", version + 1000])).toContain("version");
  expect(await cluster.node(1).getRoles()).toEqual({ 1: "voter", 2: "voter" });
  expect(await runMetactlOrThrow(...addArgs, "--version", version)).toMatch(/^Changed.*\n3 +learner/s);

  const regroupOutput = await runMetactlOrThrow(
    ...reconfigArgs,
    "--voter",
    3,
    "--weight",
    "1=3",
    "--group",
    "east=1,2",
    "--group",
    "west=3",
  );
  expect(regroupOutput).toMatch(/\n1 +voter +3 +east .*\n2 +voter +1 +east .*\n3 +voter +1 +west /);
  await watchProcess.waitForOutput("west");
  expect(await runMetactlOrThrow(...reconfigArgs, "--watchdog", "shrink", "--pause-watchdog")).toMatch(
    /^Changed.*\nWatchdog: shrink, paused\n/s,
  );
  await watchProcess.waitForOutput("Watchdog: shrink, paused");
  expect(await runMetactlOrThrow(...reconfigArgs, "--watchdog", "shrink")).toMatch(/^Nothing to change/);
  expect(await expectFailure([...reconfigArgs, "--add", "4"])).toContain("4=host:28103");
});

test("recover changes nothing without a confirmation", async () => {
  const cluster = await startCluster();
  const survivor = await cluster.waitForLeader();
  await runMetactlOrThrow("upsert", ...getGrpcFlags(survivor), "--key", "k", "--value", "kept");
  await Promise.all((await cluster.getFollowers()).map((node) => node.kill()));
  await survivor.waitUntilNotReady();
  const recoverArgs = ["recover", ...getAdminFlags(survivor), "--keep", survivor.id];
  expect(await waitUntil("a plan", () => runMetactlOrThrow(...recoverArgs, "--dry-run"))).toMatch(
    /Possible loss: .*\nNothing was changed/,
  );
  expect(await expectFailure(recoverArgs)).toContain("--yes");
  expect(await expectFailure(recoverArgs, { input: "no\n" })).toContain("nothing was changed");
  expect(Object.keys(await survivor.getRoles())).toHaveLength(3);

  expect(await runMetactl(recoverArgs, { input: "yes\n" })).toMatchObject({
    code: 0,
    stdout: "Recovered.\n",
  });
  await survivor.waitUntilReady();
  expect(await runMetactlOrThrow("get", ...getGrpcFlags(survivor), "--key", "k", "--raw")).toBe("kept");
});
