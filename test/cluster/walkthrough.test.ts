import { expect, test } from "vitest";
import { createEmptyCluster, runMetactlOrThrow, runMeta } from "../support/cluster.ts";

test("a cluster is started, inspected, written through any member, grown and shrunk", async () => {
  const cluster = await createEmptyCluster({ raft_config: { raft_advertise_host: "localhost" } }).bootstrap(
    2,
  );
  const [firstNode, secondNode] = cluster.nodes;
  const toNodeEntry = (node) => ({
    name: String(node.id),
    endpoint: { addr: "localhost", port: node.raftPort },
  });
  for (const node of cluster.nodes) {
    await node.program.waitForOutput("Databend Metasrv started");
    expect((await node.get("/v1/cluster/nodes")).body).toBe(JSON.stringify(cluster.nodes.map(toNodeEntry)));
  }

  const runMetactlOn = (node, ...args) => runMetactlOrThrow(...args, "--grpc-api-address", node.grpcAddress);
  await runMetactlOn(secondNode, "upsert", "--key", "app/a", "--value", "hi");
  expect(JSON.parse(await runMetactlOn(firstNode, "get", "--key", "app/a"))).toMatchObject({
    seq: 1,
    data: [104, 105],
  });

  const addedNode = await cluster.add(7, { grpc_api_advertise_host: "127.0.0.1" });
  await cluster.waitForVoters([1, 2, 7]);
  expect(await firstNode.getJson("/v1/cluster/nodes")).toEqual([
    toNodeEntry(firstNode),
    toNodeEntry(secondNode),
    { ...toNodeEntry(addedNode), grpc_api_advertise_address: addedNode.grpcAddress },
  ]);
  expect(await runMetactlOn(addedNode, "list", "--prefix", "app/")).toContain("app/a");
  expect(await runMetactlOn(addedNode, "status")).toMatch(/State: (Follower|Leader)/);
  await runMetactlOn(addedNode, "delete", "--key", "app/a");
  expect(await runMetactlOn(secondNode, "get", "--key", "app/a")).toBe("null\n");

  expect(
    await runMeta(["--leave-id", 7, "--leave-via", firstNode.raftAddress, secondNode.raftAddress]),
  ).toMatchObject({ code: 0 });
  await cluster.waitForVoters([1, 2]);
  expect(await secondNode.getJson("/v1/cluster/nodes")).toEqual([
    toNodeEntry(firstNode),
    toNodeEntry(secondNode),
  ]);
  await Promise.all(cluster.nodes.map((node) => node.stop()));
});
