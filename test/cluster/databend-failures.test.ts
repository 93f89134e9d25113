import { status } from "@grpc/grpc-js";
import { service as healthService } from "grpc-health-check";
import { expect, test } from "vitest";
import { runMetactl, startCluster, waitUntil } from "../support/cluster.ts";
import {
  connectDatabend,
  dialDatabend,
  RecordedCall,
  put,
  createReadRequest,
} from "../support/databend-client.ts";

/** The statuses on which Databend's clients retry a write. */
const RETRIED_STATUSES = [status.UNAUTHENTICATED, status.UNAVAILABLE, status.INTERNAL, status.CANCELLED];

const incrementOperation = { fetch_increase_u64: { key: "counter", delta: 1n } };

/** Starts three nodes, and kills all but one follower. */
async function startWithoutQuorum() {
  const cluster = await startCluster();
  const [survivor, otherFollower] = await cluster.getFollowers();
  const killedNodes = [await cluster.waitForLeader(), otherFollower];
  const meta = await connectDatabend(survivor);
  await meta.runOperations(put("before", "kept"));
  await Promise.all(killedNodes.map((node) => node.kill()));
  await survivor.waitUntilNotReady();
  const restoreQuorum = () =>
    Promise.all([...killedNodes.map((node) => node.start().waitUntilReady()), survivor.waitUntilReady()]);
  return { survivor, meta, restoreQuorum };
}

function startHealthCall(client, method: "Check" | "Watch", service: string): RecordedCall {
  const { path, requestSerialize, responseDeserialize } = healthService[method];
  return new RecordedCall(
    client.channel.makeBidiStreamRequest(path, requestSerialize, responseDeserialize).end({ service }),
  );
}

test("a token stays valid after its node restarts", async () => {
  const [node] = (await startCluster(1)).nodes;
  const { metadata } = await connectDatabend(node);
  await node.kill();
  await node.start().waitUntilReady();
  const meta = dialDatabend(node);
  meta.metadata = metadata;
  expect(await meta.runOperations(put("k", "v"))).toHaveLength(1);
});

test("calls that arrive during an election wait for the new leader", async () => {
  const cluster = await startCluster();
  const [follower] = await cluster.getFollowers();
  const meta = await connectDatabend(follower);
  await meta.runOperations(put("k", "old"));
  await (await cluster.waitForLeader()).kill();
  const startMs = performance.now();
  // On a loaded machine the election may outlast the server's wait for a leader, but no call may fail before that
  // timeout.
  const expectTimeoutElapsed = () => expect(performance.now() - startMs).toBeGreaterThan(2000);
  await Promise.all([
    meta.get("k").then((record) => expect(record.data.toString()).toBe("old"), expectTimeoutElapsed),
    meta
      .runOperations(put("new", "v"))
      .then(([response]) => expect(response.put.key).toBe("new"), expectTimeoutElapsed),
  ]);
});

test("without a quorum, calls are rejected with a retryable status, and the write is never applied", async () => {
  const { meta, restoreQuorum } = await startWithoutQuorum();
  const calls = [
    meta.start("Transaction", { if_then: [put("rejected", "v")] }),
    meta.start("KvReadV1", createReadRequest({ GetKV: { key: "before" } })),
    meta.start("KvList"),
    meta.start("KvGetMany"),
    meta.start("Watch", { key: "before" }),
  ];
  const dump = meta.start("Export").readAll();
  for (const { completed } of calls) {
    expect(await completed).toMatchObject({ status: { code: status.UNAVAILABLE }, headers: undefined });
  }
  expect((await dump).flatMap(({ data }) => data).join()).toContain('"key":"before"');
  await restoreQuorum();
  expect(await meta.get("rejected")).toBeUndefined();
});

test("without a quorum, an export and a key layout warn that they may be stale", async () => {
  const { survivor, restoreQuorum } = await startWithoutQuorum();
  const runExportAndLayout = () =>
    Promise.all(
      ["export", "keys-layout"].map((name) => runMetactl([name, "--grpc-api-address", survivor.grpcAddress])),
    );

  for (const { code, stderr } of await runExportAndLayout())
    expect([code, stderr]).toEqual([0, expect.stringContaining("no quorum")]);

  await restoreQuorum();
  for (const { code, stderr } of await runExportAndLayout())
    expect([code, stderr]).toEqual([0, expect.not.stringContaining("quorum")]);
});

test("a write that is waiting for a leader is dropped when its caller cancels", async () => {
  const cluster = await startCluster(2);
  const leader = await cluster.waitForLeader();
  const [follower] = await cluster.getFollowers();
  const meta = await connectDatabend(follower);
  leader.pause();
  await waitUntil("the follower to have no leader", async () => (await follower.getStatus()).leader === null);
  const pendingWrite = meta.start("Transaction", { if_then: [put("cancelled", "v")] });
  // Calls on one connection arrive in order, so each response proves that the server received the earlier frames.
  await meta.call("GetClientInfo");
  pendingWrite.call.cancel();
  await meta.call("GetClientInfo");
  leader.resume();
  await follower.waitUntilReady();
  await meta.runOperations(put("later", "v"));
  expect(await meta.get("cancelled")).toBeUndefined();
});

test("a write that may still commit fails with UNKNOWN, which clients do not retry", async () => {
  const cluster = await startCluster(2, { raft_config: { heartbeat_interval: 500 } });
  const meta = await connectDatabend(await cluster.waitForLeader());
  const [follower] = await cluster.getFollowers();
  follower.pause();
  await expect(meta.runOperations(incrementOperation)).rejects.toMatchObject({ code: status.UNKNOWN });
});

test("retrying as Databend does applies no write twice while leaders are killed", async () => {
  const cluster = await startCluster();
  let [acknowledgedCount, unknownCount] = [0, 0];
  for (let round = 0; round < 2; round++) {
    const leader = await cluster.waitForLeader();
    const meta = await connectDatabend((await cluster.getFollowers())[0]);
    let isWriting = true;
    const writers = Array.from({ length: 16 }, async () => {
      while (isWriting) {
        await meta.runOperations(incrementOperation).then(
          () => acknowledgedCount++,
          ({ code }) => (unknownCount += RETRIED_STATUSES.includes(code) ? 0 : 1),
        );
      }
    });
    const waitForMoreWrites = (targetCount = acknowledgedCount + 200) =>
      waitUntil("writes", () => acknowledgedCount > targetCount);
    await waitForMoreWrites();
    await leader.kill();
    await waitForMoreWrites();
    isWriting = false;
    await Promise.all(writers);
    await leader.start().waitUntilReady();
  }
  const appliedCount = Number((await (await connectDatabend(cluster.node(1))).get("counter")).data);
  expect(appliedCount).toBeGreaterThanOrEqual(acknowledgedCount);
  expect(appliedCount).toBeLessThanOrEqual(acknowledgedCount + unknownCount);
});

test("on SIGTERM every applied write is acknowledged, and streams close with UNAVAILABLE", async () => {
  const cluster = await startCluster();
  const leader = await cluster.waitForLeader();
  const [follower] = await cluster.getFollowers();
  const meta = await connectDatabend(leader);
  const streams = await Promise.all([meta.watchDirectory("d"), meta.start("KvGetMany").waitForHeaders()]);
  let acknowledgedCount = 0;
  const writers = Array.from({ length: 16 }, async () => {
    for (;;) {
      await meta.runOperations(incrementOperation);
      acknowledgedCount++;
    }
  }).map((writer) => writer.catch((error) => status[error.code]));
  await waitUntil("writes", () => acknowledgedCount > 100);
  await leader.stop();

  expect(new Set(await Promise.all(writers))).toEqual(new Set(["UNAVAILABLE"]));
  for (const { completed } of streams) expect((await completed).status.code).toBe(status.UNAVAILABLE);
  expect(Number((await (await connectDatabend(follower)).get("counter")).data)).toBe(acknowledgedCount);
});

test("the health service needs no token, and follows readiness", async () => {
  const { survivor, restoreQuorum } = await startWithoutQuorum();
  const probeClient = dialDatabend(survivor);
  const checkHealth = async (service) =>
    (await startHealthCall(probeClient, "Check", service).readAll())[0].status;
  expect([
    await checkHealth(""),
    await checkHealth("meta.MetaService"),
    await checkHealth("liveness"),
  ]).toEqual(["NOT_SERVING", "NOT_SERVING", "SERVING"]);
  await expect(checkHealth("other")).rejects.toMatchObject({ code: status.NOT_FOUND });

  const watch = await startHealthCall(probeClient, "Watch", "").waitForHeaders();
  await restoreQuorum();
  await waitUntil("the watch to report SERVING", () => watch.items.at(-1)?.status === "SERVING");
  expect(watch.items[0]).toEqual({ status: "NOT_SERVING" });
});
