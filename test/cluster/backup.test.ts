import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { connect } from "../../src/client/index.ts";
import {
  createEmptyCluster,
  runMetactlOrThrow,
  runMetactl,
  startCluster,
  waitUntil,
} from "../support/cluster.ts";
import { startWriter } from "../support/writer.ts";

async function connectClient(endpoints) {
  const meta = await connect({ endpoints, timeoutMs: 60_000 });
  onTestFinished(() => meta.close());
  return meta;
}

async function restoreNodes(backupFile, nodes) {
  const initialClusterFlags = nodes.flatMap(({ id, raftAddress }) => [
    "--initial-cluster",
    `${id}=${raftAddress}`,
  ]);
  for (const { id, dataDirectory } of nodes) {
    await runMetactlOrThrow(
      "restore",
      "--file",
      backupFile,
      "--raft-dir",
      dataDirectory,
      "--id",
      id,
      "--force",
      ...initialClusterFlags,
    );
  }
  for (const node of nodes) node.start();
  await Promise.all(nodes.map((node) => node.waitUntilReady()));
}

test("a follower's backup under load restores every acknowledged write to a separate cluster", async () => {
  const originalCluster = await startCluster(3);
  const backupFile = join(originalCluster.directory, "backup.gz");
  const [writer, loadClient] = [
    await startWriter(originalCluster.endpoints),
    await connectClient(originalCluster.endpoints),
  ];
  await writer.waitForProgress(200);
  await writer.stop();
  const [follower] = await originalCluster.getFollowers();
  let isBackingUp = true;
  const backup = runMetactlOrThrow(
    "backup",
    "--grpc-api-address",
    follower.grpcAddress,
    "--file",
    backupFile,
  );
  void backup.finally(() => (isBackingUp = false)).catch(() => {});
  while (isBackingUp) await loadClient.increment("load", 1);
  expect(await backup).toMatch(/^wrote /);
  expect(await runMetactlOrThrow("verify", "--file", backupFile)).toMatch(/is intact/);

  const restoredCluster = createEmptyCluster();
  const nodes = [await restoredCluster.create(1), await restoredCluster.create(8)];
  for (const node of nodes)
    node.configure({ raft_config: { join: originalCluster.nodes.map(({ raftAddress }) => raftAddress) } });
  await restoreNodes(backupFile, nodes);
  await writer.expectNothingLost(restoredCluster.endpoints);
  await restoredCluster.waitForVoters([1, 8]);
  await nodes[1].put("only/here", "1");
  expect(await originalCluster.node(1).read("only/here")).toBeUndefined();
  expect(await originalCluster.node(1).getRoles()).toEqual({ 1: "voter", 2: "voter", 3: "voter" });
});

test("after a restore, watchers resync, and new seqs and fencing tokens exceed all old ones", async () => {
  const cluster = await startCluster(1);
  const node = cluster.node(1);
  const backupFile = join(cluster.directory, "backup.gz");
  const meta = await connectClient(cluster.endpoints);
  await meta.put("app/a", "backed up");
  await runMetactlOrThrow("backup", "--grpc-api-address", node.grpcAddress, "--file", backupFile);

  const eventTypes = [];
  const watchAbortController = new AbortController();
  const watchLoop = (async () => {
    for await (const event of meta.watch("app/", { signal: watchAbortController.signal }))
      eventTypes.push(event.type);
  })();
  const lostWrite = await waitUntil("the watch", async () => {
    const written = await meta.put("app/a", "lost");
    return eventTypes.includes("put") && written;
  });
  const oldLock = await meta.lock("job", { ttlMs: 600_000 });
  await node.kill();
  await restoreNodes(backupFile, [node]);

  await waitUntil("a resync", () => eventTypes.includes("resync"));
  watchAbortController.abort();
  await watchLoop;
  const newClient = await connectClient(cluster.endpoints);
  expect((await newClient.get("app/a")).value.toString()).toBe("backed up");
  expect((await newClient.put("app/a", "new")).seq).toBeGreaterThan(lostWrite.seq + 2 ** 31);
  expect((await newClient.lock("job", { ttlMs: 600_000 })).token).toBeGreaterThan(oldLock.token);
});

test("a survivor without a quorum reports its uncommitted entries, and can include them", async () => {
  // A long heartbeat interval keeps the survivor in the leader role long enough to log a write.
  const cluster = await startCluster(2, { raft_config: { heartbeat_interval: 400 } });
  const survivor = await cluster.waitForLeader();
  await survivor.put("committed", "1");
  (await cluster.getFollowers())[0].pause();
  await expect(survivor.put("uncommitted", "2")).rejects.toThrow();

  const takeBackup = async (name, ...flags) => {
    const backupFile = join(cluster.directory, name);
    const { stderr } = await runMetactl([
      "backup",
      "--grpc-api-address",
      survivor.grpcAddress,
      "--file",
      backupFile,
      ...flags,
    ]);
    return {
      stderr,
      keys: (await runMetactlOrThrow("dump-snapshot", "--file", backupFile)).match(/^"\w+"/gm),
    };
  };
  const [committedBackup, fullBackup] = await Promise.all([
    takeBackup("plain.gz"),
    takeBackup("all.gz", "--include-uncommitted"),
  ]);
  expect(committedBackup.stderr).toMatch(/reaches no quorum[^]*not known to be committed/);
  expect([committedBackup.keys, fullBackup.keys]).toEqual([
    ['"committed"'],
    ['"committed"', '"uncommitted"'],
  ]);
});

test("a backup requires an admin user", async () => {
  const users = [
    { name: "ops", password: "ops-password", admin: true },
    { name: "app", password: "app-password", read: [""], write: [""] },
  ];
  const cluster = createEmptyCluster({ users, raft_config: { single: true } });
  const node = await (await cluster.create(1)).start().waitUntilReady();
  const flags = [
    "backup",
    "--grpc-api-address",
    node.grpcAddress,
    "--file",
    join(cluster.directory, "backup.gz"),
  ];
  const takeBackupAs = (user) => runMetactl([...flags, "--user", user, "--password", `${user}-password`]);
  expect(await takeBackupAs("app")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("take a backup"),
  });
  expect(readdirSync(cluster.directory).filter((name) => name.startsWith("backup"))).toEqual([]);
  expect(await takeBackupAs("ops")).toMatchObject({ code: 0 });
});

test("scheduled backups keep the newest files, and never delete another cluster's backups", async () => {
  const cluster = createEmptyCluster();
  const backupDirectory = join(cluster.directory, "backups");
  const otherClusterBackup = "backup-0123456789abcdef-node1-term1-index1.gz";
  mkdirSync(backupDirectory);
  writeFileSync(join(backupDirectory, otherClusterBackup), "");
  const settings = {
    backup: { dir: backupDirectory, interval: 100, keep: 2 },
    raft_config: { single: true },
  };
  const node = await (await cluster.create(1, settings)).start().waitUntilReady();
  const listOwnBackups = () =>
    readdirSync(backupDirectory).filter(
      (name) => name !== otherClusterBackup && /term\d+-index\d+\.gz$/.test(name),
    );

  const seenNames = new Set();
  await waitUntil("four backups", async () => {
    await node.put("key", "value");
    for (const name of listOwnBackups()) seenNames.add(name);
    return seenNames.size >= 4;
  });
  await node.stop();
  expect(readdirSync(backupDirectory).sort()).toEqual([otherClusterBackup, ...listOwnBackups()].sort());
  expect(listOwnBackups()).toHaveLength(2);
  expect(await runMetactlOrThrow("verify", "--file", join(backupDirectory, listOwnBackups()[0]))).toMatch(
    /1 keys/,
  );
});
