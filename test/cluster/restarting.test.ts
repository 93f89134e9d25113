import { expect, test } from "vitest";
import { runMetactlOrThrow, startCluster, waitUntil } from "../support/cluster.ts";
import { startWriter } from "../support/writer.ts";

test.each([1, 3])("every acknowledged write survives kill -9 of all %i nodes", async (size) => {
  const cluster = await startCluster(size, { raft_config: { flush_size: 16_384, keep_log_size: 0 } });
  const writer = await startWriter(cluster.endpoints, { concurrency: 32 });
  for (let round = 0; round < 2; round++) {
    await writer.waitForProgress(1000);
    await cluster.killAll();
    for (const node of cluster.nodes) node.start();
    await cluster.waitUntilReady();
  }
  await writer.expectNothingLost();
});

test("a rolling restart fails no write and changes no membership, nor does stopping all at once", async () => {
  const cluster = await startCluster();
  const { version } = await cluster.node(1).getJson("/v1/cluster/membership");
  const writer = await startWriter(cluster.endpoints);
  for (const node of cluster.nodes) {
    await writer.waitForProgress();
    await node.restart();
  }
  await writer.waitForProgress();
  await writer.stop();

  await Promise.all(cluster.nodes.map((node) => node.stop()));
  for (const node of cluster.nodes) node.start();
  await cluster.waitUntilReady();
  await writer.expectNothingLost();
  expect(await cluster.node(1).getJson("/v1/cluster/membership")).toMatchObject({ version });
});

test("on SIGTERM a leader transfers leadership before it exits", async () => {
  // The leader waits one election timeout for the transfer, which must suffice on a loaded machine.
  const cluster = await startCluster(2, { raft_config: { heartbeat_interval: 1000 } });
  const leader = await cluster.waitForLeader();
  const [follower] = await cluster.getFollowers();
  await leader.stop();
  expect(leader.readLogs()).toMatch(new RegExp(`"stopping"[^]*"leader":${follower.id},[^]*"stopped"`));
});

test("once the log is purged, a new node and a lagging node catch up from a snapshot", async () => {
  const raft_config = { flush_size: 65_536, flush_interval: 100, keep_log_size: 0, catch_up_log_size: 0 };
  const cluster = await startCluster(3, { raft_config });
  const [laggingNode] = await cluster.getFollowers();
  await laggingNode.stop();
  const writer = await startWriter(
    cluster.activeNodes.map((node) => node.grpcAddress),
    { concurrency: 16, valueBytes: 2048 },
  );
  const { last_log_index: missedIndex } = await cluster.activeNodes[0].getStatus();
  await writer.waitForProgress(1000);
  await writer.stop();
  for (const node of cluster.activeNodes) {
    await waitUntil("the log to be purged", async () => (await node.getStatus()).purged?.index > missedIndex);
  }

  for (const node of [await laggingNode.start().waitUntilReady(), await cluster.add(4)]) {
    expect(await node.read("written/999")).toHaveLength(2048);
    expect((await node.get("/v1/metrics")).body).toMatch(/snapshot_recv_success_total\{.*\} [1-9]/);
    await writer.expectNothingLost([node.grpcAddress]);
  }
  await cluster.waitForVoters([1, 2, 3, 4]);
});

test("a leader that was paused never returns a value that its successor has overwritten", async () => {
  const cluster = await startCluster();
  const pausedNode = await cluster.waitForLeader();
  await pausedNode.put("a", "old");
  pausedNode.pause();
  await (await cluster.waitForLeader()).put("a", "new");

  // These reads queue in the socket, so the node handles them on resuming, while it still considers itself the leader.
  const reads = Array.from({ length: 8 }, () => pausedNode.read("a").catch(() => "rejected"));
  await cluster.activeNodes[0].read("a");
  pausedNode.resume();
  for (const value of await Promise.all(reads)) expect(["new", "rejected"]).toContain(value);
  expect(await (await pausedNode.waitUntilReady()).read("a")).toBe("new");
});

test("a running member that a recovery excludes reopens its directory and ports in the same process", async () => {
  const cluster = await startCluster(2);
  const [survivor, pausedNode] = cluster.nodes;
  pausedNode.pause();
  await survivor.waitUntilNotReady(/no quorum/);
  await runMetactlOrThrow("recover", "--admin-api-address", survivor.adminAddress, "--keep", 1, "--yes");
  await (await survivor.waitUntilReady()).put("a", "1");

  pausedNode.resume();
  await pausedNode.program.waitWhileRunning("the restart", () =>
    pausedNode.readLogs().includes('"restarted"'),
  );
  await pausedNode.waitUntilReady();
  expect(
    await runMetactlOrThrow("get", "--grpc-api-address", pausedNode.grpcAddress, "--key", "a"),
  ).toContain('"data":[49]');
  await pausedNode.stop();
});
