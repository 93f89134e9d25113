import { status } from "@grpc/grpc-js";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { ProcessCluster, startCluster, waitUntil } from "../support/cluster.ts";
import {
  connectDatabend,
  DatabendClient,
  dialDatabend,
  type RecordedCall,
  put,
} from "../support/databend-client.ts";

const formatValue = (record) => record?.data.toString() ?? "-";

function formatEvent({ event, is_initialization }): string {
  if (!event) return is_initialization ? "empty" : "marker";
  return `${is_initialization ? "init " : ""}${event.key} ${formatValue(event.prev)}>${formatValue(event.current)}`;
}

async function waitForEvents(watch: RecordedCall, lastEvent: string): Promise<string[]> {
  await waitUntil(lastEvent, () => watch.items.map(formatEvent).includes(lastEvent));
  return watch.items.map(formatEvent);
}

/**
 * Returns each key's seq after the initial flush and the events. Checks each event's `prev` against the earlier events.
 */
function replayEvents(responses): Map<string, bigint> {
  const seqs = new Map<string, bigint>();
  for (const { event } of responses.filter((response) => response.event)) {
    expect(event.prev?.seq).toBe(seqs.get(event.key));
    if (event.current) seqs.set(event.key, event.current.seq);
    else seqs.delete(event.key);
  }
  return seqs;
}

describe("on a healthy cluster", () => {
  // The election timeout is long, so that no election aborts a watch on a loaded machine.
  const cluster = new ProcessCluster({ raft_config: { heartbeat_interval: 500 } });
  let meta: DatabendClient;

  beforeAll(async () => {
    await cluster.bootstrap(3);
    meta = await new DatabendClient((await cluster.getFollowers())[0].grpcAddress).logIn();
  });

  afterAll(() => {
    meta?.close();
    return cluster.close();
  });

  test("each change in range produces one event, in order, and filters select among the events", async () => {
    const [unfilteredWatch, updateWatch, deleteWatch] = await Promise.all(
      [0, 1, 2].map((filter_type) => meta.watchDirectory("f", { filter_type })),
    );
    const singleKeyWatch = await meta.start("Watch", { key: "f/a" }).waitForHeaders();
    await meta.runOperations(
      put("f/a", "1"),
      put("f/a", "2"),
      put("f/ab", "3"),
      put("f0", "out"),
      put("f", "out"),
    );
    await meta.runOperations(put("f/a", "unmatched", { match_seq: 0n }), { delete: { key: "f/none" } });
    await meta.runOperations({ delete_by_prefix: { prefix: "f/" } });

    const putEvents = ["f/a ->1", "f/a 1>2", "f/ab ->3"];
    const deleteEvents = ["f/a 2>-", "f/ab 3>-"];
    expect(await waitForEvents(unfilteredWatch, "f/ab 3>-")).toEqual([...putEvents, ...deleteEvents]);
    expect(await waitForEvents(updateWatch, "f/ab ->3")).toEqual(putEvents);
    expect(await waitForEvents(deleteWatch, "f/ab 3>-")).toEqual(deleteEvents);
    expect(await waitForEvents(singleKeyWatch, "f/a 2>-")).toEqual(["f/a ->1", "f/a 1>2", "f/a 2>-"]);
  });

  test("the flush ignores the filter and ends with one marker, even for an empty range", async () => {
    await meta.runOperations(put("i/b", "2"), put("i/a", "1"));
    const flushedWatch = await meta.watchDirectory("i", { initial_flush: true, filter_type: 2 });
    const emptyRangeWatch = await meta.watchDirectory("empty", { initial_flush: true });
    await meta.runOperations({ delete: { key: "i/a" } });
    expect(await waitForEvents(flushedWatch, "i/a 1>-")).toEqual([
      "init i/a ->1",
      "init i/b ->2",
      "marker",
      "i/a 1>-",
    ]);
    expect(await waitForEvents(emptyRangeWatch, "marker")).toEqual(["marker"]);
  });

  test.each([
    { key: "b", key_end: "a" },
    { key: "a", key_end: "a" },
    { key: "", key_end: "" },
    { filter_type: 3 },
  ])("the watch %j is rejected, trailers-only", async (request) => {
    const rpc = await meta.start("Watch", request).completed;
    expect(rpc).toMatchObject({ status: { code: status.INVALID_ARGUMENT }, headers: undefined });
  });

  test("expiry is reported although nothing else is written", async () => {
    const watch = await meta.watchDirectory("lease");
    await meta.runOperations(put("lease/a", "held", { ttl_ms: 200n }));
    expect(await waitForEvents(watch, "lease/a held>-")).toEqual(["lease/a ->held", "lease/a held>-"]);
  });

  test("during constant writes, the flush and the events reproduce the state, with no gap or overlap", async () => {
    await meta.runOperations(
      ...Array.from({ length: 1000 }, (_, index) => put(`concurrent/${index}`, "v".repeat(200))),
    );
    let [step, isWriting] = [0, true];
    const writers = Array.from({ length: 8 }, async () => {
      while (isWriting) {
        const index = (step++ * 37) % 1000;
        // Deleting by prefix needs a scan, so it is applied over several iterations of the event loop.
        await meta.runOperations(put(`concurrent/${index}`, "v"), {
          delete_by_prefix: { prefix: `concurrent/${(index + 500) % 1000}` },
        });
      }
    });
    const watches: RecordedCall[] = [];
    const clients = await Promise.all(cluster.nodes.map((node) => connectDatabend(node)));
    for (let round = 0; round < 12; round++) {
      watches.push(await clients[round % 3].watchDirectory("concurrent", { initial_flush: true }));
    }
    isWriting = false;
    await Promise.all(writers);
    await meta.runOperations(put("concurrent/end", "v"));

    const state = new Map((await meta.list("concurrent/")).map(({ key, value }) => [key, value.seq]));
    for (const watch of watches) {
      await waitUntil("the last event", () =>
        watch.items.some(({ event }) => event?.key === "concurrent/end"),
      );
      expect(replayEvents(watch.items)).toEqual(state);
    }
  });
});

test("watchers that stop reading are aborted, while other watchers and writes continue", async () => {
  const [node] = (await startCluster(1)).nodes;
  const meta = await connectDatabend(node);
  const stalledClient = await dialDatabend(node, { "grpc-node.flow_control_window": 65_535 }).logIn();
  const openWatches = (client, directory) =>
    Promise.all(Array.from({ length: 500 }, () => client.watchDirectory(directory)));
  const stalledWatches = await openWatches(stalledClient, "busy");
  const otherWatches = await openWatches(meta, "busy/small");
  const reader = await meta.watchDirectory("busy");
  for (const { call } of stalledWatches) call.pause();

  // These events fill the stalled client's receive buffers, so that it stops accepting data.
  const smallPuts = Array.from({ length: 100 }, (_, index) => put(`busy/first/${index}`, Buffer.alloc(2000)));
  await meta.runOperations(...smallPuts);
  for (let index = 1; index <= 24; index++) {
    await meta.runOperations(put(`busy/large/${index}`, Buffer.alloc(1024 * 1024)));
    await waitUntil("the reader to keep up", () => reader.items.length === smallPuts.length + index);
  }
  await meta.runOperations(put("busy/small/last", "v"));
  await waitUntil("the other watches' event", () => otherWatches.every(({ items }) => items.length === 1));

  for (const { call } of stalledWatches) call.resume();
  for (const { completed } of stalledWatches) {
    expect((await completed).status).toMatchObject({
      code: status.ABORTED,
      details: expect.stringContaining("slow"),
    });
  }
  const reopenedWatches = await openWatches(stalledClient, "busy");
  await meta.runOperations(put("busy/again", "v"));
  await waitUntil("the reopened watches' event", () =>
    reopenedWatches.every(({ items }) => items.length === 1),
  );
  expect(reader.status).toBeUndefined();
});

test("a member that loses contact with the quorum aborts its watches", async () => {
  const cluster = await startCluster();
  const [follower, otherFollower] = await cluster.getFollowers();
  const watch = await (await connectDatabend(follower)).watchDirectory("d");
  for (const node of [await cluster.waitForLeader(), otherFollower]) node.pause();
  expect([status.ABORTED, status.UNAVAILABLE]).toContain((await watch.completed).status.code);
});

test("a member that catches up from a snapshot aborts its watches, and a new initial flush includes the missed changes", async () => {
  const cluster = await startCluster(3, {
    raft_config: { keep_log_size: 0, catch_up_log_size: 0 },
  });
  const leader = await cluster.waitForLeader();
  const [follower] = await cluster.getFollowers();
  const [writer, watcher] = await Promise.all([connectDatabend(leader), connectDatabend(follower)]);
  const watch = await watcher.watchDirectory("d");
  follower.pause();
  // More than the leader sends without an acknowledgement, so the paused member's socket cannot buffer all of it.
  const keys = Array.from({ length: 40 }, (_, index) => `d/${index + 10}`);
  for (const key of keys) await writer.runOperations(put(key, "v"), put("filler", Buffer.alloc(1024 * 1024)));
  const { last_log_index: lastWriteIndex } = await leader.getStatus();
  await waitUntil("the log to be purged", async () => {
    await leader.get("/v1/ctrl/trigger_snapshot");
    return (await leader.getStatus()).purged?.index >= lastWriteIndex;
  });
  follower.resume();

  expect([status.ABORTED, status.UNAVAILABLE]).toContain((await watch.completed).status.code);
  expect([...replayEvents(watch.items).keys()]).toEqual(keys.slice(0, watch.items.length));
  const reopenedWatch = await waitUntil("a new watch", () =>
    watcher.watchDirectory("d", { initial_flush: true }),
  );
  await waitForEvents(reopenedWatch, "marker");
  expect([...replayEvents(reopenedWatch.items).keys()]).toEqual(keys);
});
