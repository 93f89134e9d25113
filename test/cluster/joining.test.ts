import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { createEmptyCluster, startCluster, waitUntil } from "../support/cluster.ts";
import { startWriter } from "../support/writer.ts";

test("joining nodes may start before the bootstrap node, and 0 is a valid id", async () => {
  const cluster = createEmptyCluster();
  const [bootstrapNode, ...joiners] = await cluster.createAll([5, 0, 2]);
  await Promise.all(joiners.map((node) => node.start().waitUntilNotReady(/join/)));
  bootstrapNode.start();
  await cluster.waitForVoters([0, 2, 5]);
  await cluster.node(0).put("a", "1");
  expect(await cluster.node(2).read("a")).toBe("1");
});

test("with both `single` and `join` set, two wiped nodes bootstrap no cluster while the third is unreachable", async () => {
  const cluster = createEmptyCluster();
  const nodes = await cluster.createAll([1, 2, 3]);
  for (const node of nodes)
    node.configure({ raft_config: { single: true, join: nodes.map(({ raftAddress }) => raftAddress) } });
  const [firstNode, secondNode, thirdNode] = nodes;
  for (const node of nodes) node.start();
  await cluster.waitForVoters([1, 2, 3]);

  await cluster.killAll();
  for (const node of [firstNode, secondNode]) await node.wipe();
  for (const node of [firstNode, secondNode]) node.start();
  for (const node of [firstNode, secondNode]) {
    await node.waitUntilNotReady(new RegExp(thirdNode.raftAddress));
    await node.program.waitForOutput("Not ready:");
    expect(await node.getJson("/v1/cluster/nodes")).toEqual([]);
  }
});

test("members restart although every join address is unreachable", async () => {
  const cluster = await startCluster();
  await cluster.node(1).put("a", "1");
  const [deadPort] = await cluster.allocatePorts();
  await Promise.all(cluster.nodes.map((node) => node.stop()));
  for (const id of [2, 3]) {
    cluster
      .node(id)
      .configure({ raft_config: { join: [`127.0.0.1:${deadPort}`] } })
      .start();
  }
  await cluster.waitUntilReady();
  expect(await cluster.node(3).read("a")).toBe("1");
});

test("members that restart on new addresses are reached there, even by a member that was down during the move", async () => {
  const cluster = await startCluster();
  const movingNodes = [await cluster.waitForLeader(), (await cluster.getFollowers())[0]];
  for (const node of movingNodes) await node.stop();
  for (const node of movingNodes) {
    node.usePorts(await cluster.allocatePorts());
    await node.start().waitUntilReady();
    await node.put("moved", String(node.id));
    if (node !== movingNodes[0] || (await cluster.waitForLeader()) === node) continue;
    // Forces the worst case: the leader and the next node to start know only each other's old addresses.
    await (await cluster.waitForLeader()).get(`/v1/ctrl/trigger_transfer_leader?to=${node.id}`);
  }
  const ports = cluster.nodes.map((node) => node.raftPort).join();
  for (const node of cluster.nodes) {
    await waitUntil("the new addresses", async () => {
      return (await node.getJson("/v1/cluster/nodes")).map(({ endpoint }) => endpoint.port).join() === ports;
    });
  }
  await cluster.waitForVoters([1, 2, 3]);
});

test("a learner serves reads and writes, and is not part of the quorum", async () => {
  const cluster = await startCluster(1);
  const learner = await cluster.add(2, { raft_config: { learner: true } });
  await learner.put("a", "1");
  expect(await learner.read("a")).toBe("1");
  await learner.restart();
  await learner.kill();
  await cluster.node(1).put("a", "2");
  await cluster.waitForRoles({ 1: "voter", 2: "learner" });
});

test("a join that is killed at each stage resumes, and no write fails meanwhile", async () => {
  const cluster = await startCluster();
  const writer = await startWriter(cluster.endpoints);
  await writer.waitForProgress(200);
  const joiner = await cluster.create(4, { raft_config: { join: [cluster.node(2).raftAddress] } });
  const stages = {
    "its directory": () => existsSync(joiner.dataDirectory),
    "its admission": async () => 4 in (await cluster.node(1).getRoles()),
    "its first entries": async () => (await joiner.getStatus()).last_log_index > 0,
  };
  for (const [stage, isReached] of Object.entries(stages)) {
    await joiner.start().program.waitWhileRunning(stage, isReached);
    await joiner.kill();
    await writer.waitForProgress();
  }
  await joiner.start().waitUntilReady();
  await cluster.waitForVoters([1, 2, 3, 4]);
  await writer.waitForProgress();
  await writer.expectNothingLost([joiner.grpcAddress]);
});

test("a name that does not resolve in the join list is skipped", async () => {
  const cluster = await startCluster(1);
  // An empty label: the resolver rejects it without querying a name server.
  const joiner = await cluster.create(2, {
    raft_config: { join: ["no..such:28004", cluster.node(1).raftAddress] },
  });
  await joiner.start().waitUntilReady();
  await cluster.waitForVoters([1, 2]);
});

test("a joiner that the leader cannot reach at its advertised address is not admitted", async () => {
  const cluster = await startCluster(1);
  const raft_config = { raft_advertise_host: "127.0.0.2", join: [cluster.node(1).raftAddress] };
  const joiner = (await cluster.create(2, { raft_config })).start();
  await joiner.program.waitForOutput("127.0.0.2:");
  expect(await cluster.node(1).getRoles()).toEqual({ 1: "voter" });
});
