import { randomBytes } from "node:crypto";
import { status } from "@grpc/grpc-js";
import { expect, test } from "vitest";
import { LIMITS } from "../../src/protocol/limits.ts";
import { startCluster, waitUntil } from "../support/cluster.ts";
import { connectDatabend, put, createReadRequest } from "../support/databend-client.ts";

const MESSAGE_BYTES = 32 * 1024 * 1024;

const createNestedPredicate = (levels: number) =>
  levels === 1 ? {} : { sub_expressions: [createNestedPredicate(levels - 1)] };

test("input above a limit is rejected before it is logged, and input at the limit is accepted", async () => {
  const [node] = (await startCluster(1)).nodes;
  const meta = await connectDatabend(node);
  const longKey = "k".repeat(LIMITS.keyBytes + 1);
  const createGets = (count) => Array.from({ length: count }, () => ({ get: { key: "k" } }));
  const { last_seq } = await node.getStatus();
  const withFallbackPut = (request) => ({ ...request, else_then: [put("never", "")], condition: [{}] });

  for (const [name, request, message] of [
    ["Transaction", { if_then: [put(longKey, "")] }, /bytes in a key/],
    ["KvReadV1", createReadRequest({ GetKV: { key: longKey } }), /bytes in a key/],
    ["Watch", { key: longKey }, /bytes in a key/],
    ["Transaction", { if_then: [put("k", Buffer.alloc(MESSAGE_BYTES))] }, /grpc_api_max_message_size/],
    [
      "Transaction",
      withFallbackPut({ if_then: createGets(LIMITS.operations) }),
      /operations in a transaction/,
    ],
    [
      "Transaction",
      withFallbackPut({ operations: [{ predicate: createNestedPredicate(LIMITS.predicateDepth + 1) }] }),
      /nested/,
    ],
    ["KvReadV1", { data: `[${"{},".repeat(MESSAGE_BYTES / 4)}{}]` }, /strings, objects, arrays/],
    // Millions of empty operations.
    ["Transaction", Buffer.alloc(MESSAGE_BYTES, Buffer.of(0x12, 0)), /fields/],
  ] as const) {
    const expectedError = { code: status.RESOURCE_EXHAUSTED, details: expect.stringMatching(message) };
    await expect(meta.call(name, request)).rejects.toMatchObject(expectedError);
  }
  expect(await node.getStatus()).toMatchObject({ last_seq });

  expect(await meta.runOperations(put(longKey.slice(1), ""))).toHaveLength(1);
  expect(await meta.runOperations(...createGets(LIMITS.operations))).toHaveLength(LIMITS.operations);
  const deepestReply = await meta.call("Transaction", {
    operations: [{ predicate: createNestedPredicate(LIMITS.predicateDepth) }],
  });
  expect(deepestReply.execution_path).toBe("operation:0");
});

test("a value that fills a whole message is replicated, replayed, exported and replaced", async () => {
  const cluster = await startCluster(3, { raft_config: { heartbeat_interval: 500 } });
  const value = randomBytes(MESSAGE_BYTES - 32);
  const writer = await connectDatabend((await cluster.getFollowers())[0]);
  // On a loaded machine the write may not commit within the server's write timeout.
  const writeAllowingTimeout = (operation) =>
    writer.runOperations(operation).catch((error) => expect(error.code).toBe(status.UNKNOWN));
  await writeAllowingTimeout(put("large", value));
  await waitUntil("the value", () => writer.get("large"));
  await cluster.killAll();
  for (const node of cluster.nodes) node.start();
  await cluster.waitUntilReady();

  const clients = await Promise.all(cluster.nodes.map((node) => connectDatabend(node)));
  for (const client of clients)
    expect((await waitUntil("a read", () => client.get("large"))).data.equals(value)).toBe(true);
  const lines = (await clients[0].start("Export").readAll()).flatMap(({ data }) => data);
  expect(lines.at(-1).endsWith(`,${value.subarray(-8).join(",")}]}}}]`)).toBe(true);

  const watch = await clients[1].start("Watch", { key: "large" }).waitForHeaders();
  await writeAllowingTimeout(put("large", Buffer.alloc(value.length)));
  const { event } = await waitUntil("the change", () => watch.items[0]);
  expect([event.prev.data.equals(value), event.current.data.length]).toEqual([true, value.length]);
});
