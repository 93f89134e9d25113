import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import {
  createEmptyCluster,
  runMetactlOrThrow,
  runMeta,
  startCluster,
  waitUntil,
} from "../support/cluster.ts";
import { startWriter } from "../support/writer.ts";

const runLeave = (node, ...via) =>
  runMeta(["--leave-id", node.id, "--leave-via", ...via.map(({ raftAddress }) => raftAddress)]);

async function expectIdempotentRemoval(node, via) {
  expect(await runLeave(node, via)).toMatchObject({ code: 0, stderr: "" });
  expect(await runLeave(node, via)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("not a member"),
  });
}

test("a learner, a dead node, a follower and the leader are each removed through a follower", async () => {
  const cluster = await startCluster(5, { grpc_api_advertise_host: "127.0.0.1" });
  const learner = await cluster.add(6, { raft_config: { learner: true } });
  const leader = await cluster.waitForLeader();
  const [deadNode, follower, ...remainingNodes] = (await cluster.getFollowers()).filter(
    (node) => node !== learner,
  );
  const writer = await startWriter(
    remainingNodes.map((node) => node.grpcAddress),
    { concurrency: 1 },
  );

  await deadNode.kill();
  for (const node of [learner, deadNode, follower, leader]) {
    await expectIdempotentRemoval(node, remainingNodes[0]);
    await writer.waitForProgress();
  }
  await cluster.waitForVoters(remainingNodes.map((node) => node.id));
  const endpoints = await runMetactlOrThrow(
    "member-list",
    "--grpc-api-address",
    remainingNodes[1].grpcAddress,
  );
  expect(endpoints.trim().split("\n")).toEqual(remainingNodes.map((node) => node.grpcAddress));
  await writer.expectNothingLost();

  for (const node of [learner, follower, leader]) {
    await node.waitUntilNotReady(/removed/);
    await node.program.waitForOutput("removed");
    await expect(node.read("written/0")).rejects.toThrow(/503/);
    await node.stop();
  }
});

test("leaving skips an unreachable address, succeeds through the leaving leader itself, and writes no file", async () => {
  const cluster = await startCluster();
  const leader = await cluster.waitForLeader();
  const remainingNodes = await cluster.getFollowers();
  const unstartedNode = await cluster.create(9);
  const flags = [
    "--leave-id",
    leader.id,
    "--leave-via",
    unstartedNode.raftAddress,
    "--leave-via",
    leader.raftAddress,
  ];
  expect(await runMeta(flags, { cwd: unstartedNode.directory })).toMatchObject({ code: 0 });
  expect(readdirSync(unstartedNode.directory)).toEqual(["meta.toml"]);
  await cluster.waitForVoters(remainingNodes.map((node) => node.id));
});

test("leaving fails when no address responds", async () => {
  const unstartedNode = await createEmptyCluster().create(1);
  expect(await runLeave(unstartedNode, unstartedNode)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(unstartedNode.raftAddress),
  });
});

test("neither the last voter nor a voter that the live quorum needs can be removed", async () => {
  const cluster = await startCluster();
  const leader = await cluster.waitForLeader();
  const [liveNode, deadNode] = await cluster.getFollowers();
  await deadNode.kill();
  await waitUntil("the leader to detect the failure", async () => {
    return (await leader.getJson("/v1/cluster/membership")).failures_tolerated === 0;
  });
  expect(await runLeave(liveNode, leader)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("quorum"),
  });
  await cluster.waitForVoters([1, 2, 3]);

  for (const node of [deadNode, liveNode]) expect(await runLeave(node, leader)).toMatchObject({ code: 0 });
  expect(await runLeave(leader, leader)).toMatchObject({ code: 1, stderr: expect.stringContaining("voter") });
  await leader.put("still", "serving");
});

test("removed nodes, including the bootstrap node, rejoin from their old or from empty directories", async () => {
  const cluster = await startCluster(5);
  const [bootstrapNode, stoppedNode, ...remainingNodes] = cluster.nodes;
  for (const keepsDisks of [true, false]) {
    await stoppedNode.stop();
    for (const node of [bootstrapNode, stoppedNode])
      expect(await runLeave(node, ...remainingNodes)).toMatchObject({ code: 0 });
    await bootstrapNode.waitUntilNotReady(/removed/);
    await bootstrapNode.stop();
    await remainingNodes[0].put("missed", String(keepsDisks));

    if (!keepsDisks) for (const node of [bootstrapNode, stoppedNode]) await node.wipe();
    for (const node of [bootstrapNode, stoppedNode]) node.start();
    await cluster.waitUntilReady();
    await cluster.waitForVoters([1, 2, 3, 4, 5]);
    for (const node of [bootstrapNode, stoppedNode])
      expect(await node.read("missed")).toBe(String(keepsDisks));
  }
});
