import { once } from "node:events";
import { connect } from "node:net";
import { expect, test } from "vitest";
import { parseAddress } from "../../src/common/address.ts";
import { createHeartbeat, LONG_TIMEOUT_MS, route, startPeer } from "../peer/fixture.ts";
import { startCluster, waitUntil } from "../support/cluster.ts";

test("a node survives invalid input on its Raft port, and its exit is detected without sending another message", async () => {
  const node = (await startCluster(1)).node(1);
  const peer = await startPeer();

  const socket = connect(parseAddress(node.raftAddress)).on("error", () => undefined);
  await once(socket.end("GET / HTTP/1.1\r\n\r\n").resume(), "close").catch(() => undefined);
  for (const request of [null, "text", [], { kind: "join" }, { kind: "__proto__" }]) {
    await expect(peer.network.call(node.raftAddress, request, LONG_TIMEOUT_MS)).rejects.toMatchObject({
      code: "UNKNOWN_FORMAT",
    });
  }
  await expect(peer.network.pullSnapshot(node.raftAddress, route, 0)).rejects.toMatchObject({
    code: "UNAVAILABLE",
  });
  await expect(peer.network.call(node.grpcAddress, {}, LONG_TIMEOUT_MS)).rejects.toMatchObject({
    code: "WRONG_CLUSTER",
  });
  peer.network.send(node.raftAddress, route, createHeartbeat(1));
  await waitUntil("the link", () => peer.network.traffic.getOutbound(route.to.id).isConnected);
  await node.put("k", "still serving");

  await node.kill();

  await waitUntil("the refused connection", () => peer.refused.includes(node.raftAddress));
});
