import { expect, test } from "vitest";
import { startCluster, waitUntil } from "../support/cluster.ts";

test("a wiped voter does not vote, so a write stored only on it and on a stopped node survives", async () => {
  const cluster = await startCluster();
  const holder = await cluster.waitForLeader();
  const [wipedNode, laggingNode] = await cluster.getFollowers();
  await laggingNode.kill();
  await holder.put("acknowledged", "1");
  await holder.kill();
  await wipedNode.wipe();

  for (const node of [laggingNode, wipedNode]) node.start();
  for (const node of [laggingNode, wipedNode]) await node.program.waitForOutput("Not ready:");
  await expect(laggingNode.read("acknowledged")).rejects.toThrow(/503/);

  holder.start();
  await cluster.waitUntilReady();
  await cluster.waitForVoters([1, 2, 3]);
  for (const node of cluster.nodes) expect(await node.read("acknowledged")).toBe("1");
});

test("a wiped bootstrap node that has only `single` rejoins its cluster", async () => {
  const cluster = await startCluster();
  const firstNode = cluster.node(1);
  await firstNode.put("a", "1");
  await firstNode.wipe();
  await cluster.waitForLeader();
  // The node waits two election timeouts for a peer to contact it, which must suffice on a loaded machine.
  await firstNode
    .configure({ raft_config: { join: undefined, heartbeat_interval: 1000 } })
    .start()
    .waitUntilReady();
  await cluster.waitForVoters([1, 2, 3]);
  expect(await firstNode.read("a")).toBe("1");
});

test("a second node with a live member's id is rejected", async () => {
  const cluster = await startCluster(2);
  const membershipBefore = await cluster.node(1).getJson("/v1/cluster/membership");
  const duplicateNode = (
    await cluster.create(2, { raft_config: { join: [cluster.node(1).raftAddress] } })
  ).start();
  await duplicateNode.program.waitForOutput(cluster.node(2).raftAddress);
  expect(await cluster.node(1).getJson("/v1/cluster/membership")).toEqual(membershipBefore);
});

test("a node of another cluster on a member's port is reported, and neither cluster changes", async () => {
  const [cluster, foreignCluster] = [await startCluster(), await startCluster(1)];
  await cluster.node(2).put("owner", "us");
  const foreignNode = foreignCluster.node(1);
  await foreignNode.put("owner", "them");
  await Promise.all([cluster.node(1).stop(), foreignNode.stop()]);
  await foreignNode.usePorts(cluster.node(1).ports).start().waitUntilReady();
  const { current_term } = await foreignNode.getStatus();

  await waitUntil("the mismatch to be logged", () => /(another|other) cluster/i.test(foreignNode.readLogs()));
  await cluster.node(3).put("owner", "still us");
  expect(await foreignNode.read("owner")).toBe("them");
  expect(await foreignNode.getStatus()).toMatchObject({ current_term });
  expect(await cluster.node(2).read("owner")).toBe("still us");
});

test("two members that swap their ports are reached at their new addresses", async () => {
  const cluster = await startCluster();
  const [firstFollower, secondFollower] = await cluster.getFollowers();
  await Promise.all([firstFollower.stop(), secondFollower.stop()]);
  const ports = firstFollower.ports;
  firstFollower.usePorts(secondFollower.ports).start();
  secondFollower.usePorts(ports).start();
  await cluster.waitUntilReady();
  await firstFollower.put("a", "1");
  expect(await secondFollower.read("a")).toBe("1");
  await cluster.waitForVoters([1, 2, 3]);
});
