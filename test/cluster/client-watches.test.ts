import { join } from "node:path";
import { expect, test } from "vitest";
import { op, when } from "../../src/client/index.ts";
import { parseAddress } from "../../src/common/address.ts";
import { collectWatchEvents, startCallLoops, openClient, times } from "../support/client.ts";
import { createEmptyCluster, runMetactlOrThrow, startCluster, waitUntil } from "../support/cluster.ts";
import { FaultEnvironment } from "../support/faults/fault-environment.ts";
import { startProxy } from "../support/tcp-proxy.ts";

const getEventValues = ({ events }) => events.map(({ type, value = type }) => String(value));
const listCounterValues = (total) => times(total, (before) => String(before + 1));

/**
 * Starts a leader that dials a learner through a proxy, so that the learner can be partitioned and still serve clients.
 */
async function startWithProxiedLearner(settings = {}) {
  const cluster = createEmptyCluster(settings);
  const leader = await cluster.create(1, { raft_config: { single: true } });
  const node = await cluster.create(2, { raft_config: { join: [leader.raftAddress], learner: true } });
  const proxy = await startProxy(node.raftAddress);
  const faultEnvironment = new FaultEnvironment(leader.directory);
  faultEnvironment.update({ proxyPorts: { [node.raftPort]: parseAddress(proxy.address).port } });
  await leader.start([], { env: faultEnvironment.processEnv }).waitUntilReady();
  await node.start().waitUntilReady();
  return {
    cluster,
    node,
    partition: () => (proxy.drops = "everything"),
    heal: () => Object.assign(proxy, { drops: "nothing" }).reset(),
  };
}

test("watches opened during constant writes start from a consistent state and receive transactions atomically", async () => {
  const cluster = await startCluster(3);
  const meta = await openClient(cluster.endpoints);
  await Promise.all(times(1000, (n) => meta.put(`pair/b${n}`, Buffer.alloc(1000))));
  const load = startCallLoops(8, () =>
    meta.transaction({ then: [op.increment("pair/a"), op.increment("pair/z")] }),
  );
  const watchers = [];
  for (const endpoint of [...cluster.endpoints, ...cluster.endpoints]) {
    await load.waitForProgress(20);
    const watcher = collectWatchEvents(
      (await openClient([endpoint], { discover: false })).watch("pair/", { initial: true }),
    );
    watcher.onConsistent = () => expect(watcher.records.get("pair/z")).toBe(watcher.records.get("pair/a"));
    watchers.push(watcher);
  }
  await load.waitForProgress(200);
  const total = await load.stop();
  for (const watcher of watchers) {
    await watcher.waitForValue("pair/z", String(total));
    const values = getEventValues({ events: watcher.events.filter(({ key }) => key === "pair/a") });
    expect(values).toEqual(listCounterValues(total).slice(values[0] - 1));
    expect([watcher.events[0].type, watcher.records.size]).toEqual(["resync", 1002]);
  }
});

test("a position resumes on any member while it is in the event history, and resyncs once a delete is evicted", async () => {
  const cluster = await startCluster(2);
  const meta = await openClient(cluster.endpoints);
  const watch = meta.watch("app/");
  await Promise.all([meta.put("app/deleted", "1"), meta.put("app/kept", "1")]);
  let after;
  for await (const event of watch) if (event.key === "app/kept" && (after = event.position)) break;
  await meta.delete("app/deleted");

  for (const endpoint of cluster.endpoints) {
    const resumedWatch = (await openClient([endpoint], { discover: false })).watch("app/", { after });
    expect((await resumedWatch.next()).value).toMatchObject({ type: "delete", key: "app/deleted" });
  }
  for (let round = 0; round < 34; round++) await meta.put("other", Buffer.alloc(1024 * 1024));
  const watcher = collectWatchEvents(meta.watch("app/", { after }));
  await watcher.waitForValue("app/kept", "1");
  expect(getEventValues(watcher)).toEqual(["resync", "1"]);
});

test("a watcher whose member installs a snapshot receives a resync event", async () => {
  const smallLogSettings = { flush_interval: 100, keep_log_size: 1024, catch_up_log_size: 1024 };
  const { cluster, node, partition, heal } = await startWithProxiedLearner({ raft_config: smallLogSettings });
  const meta = await openClient([cluster.node(1).grpcAddress]);
  const watcher = collectWatchEvents(
    (await openClient([node.grpcAddress], { discover: false })).watch("app/", { initial: true }),
  );
  await meta.put("app/deleted", "1");
  await watcher.waitForValue("app/deleted", "1");

  partition();
  await meta.delete("app/deleted");
  const deleteIndex = (await cluster.node(1).getStatus()).last_log_index;
  await waitUntil("the log to be purged", async () => {
    await meta.put("other", Buffer.alloc(100_000));
    return (await cluster.node(1).getStatus()).purged?.index > deleteIndex;
  });
  await meta.put("app/new", "1");
  heal();
  await watcher.waitForValue("app/new", "1");
  expect(watcher.events.filter(({ type }) => type === "resync")).toHaveLength(2);
  expect([...watcher.records.keys()]).toEqual(["app/new"]);
});

test("a watch fails over from a partitioned or unresponsive member, and never receives an older state on a lagging one", async () => {
  const { cluster, ...learner } = await startWithProxiedLearner();
  const leaderProxy = await startProxy(cluster.node(1).grpcAddress);
  const meta = await openClient([cluster.node(1).grpcAddress]);
  leaderProxy.drops = "everything";
  const observer = await openClient([learner.node.grpcAddress, leaderProxy.address], { discover: false });
  const watch = observer.watch("n");
  const watcher = collectWatchEvents(watch);
  await watch.ready;
  const incrementTenTimes = async () =>
    String((await Promise.all(times(10, () => meta.increment("n")))).at(-1));
  await watcher.waitForValue("n", await incrementTenTimes());

  learner.partition();
  Object.assign(leaderProxy, { drops: "nothing" }).reset();
  await watcher.waitForValue("n", await incrementTenTimes());

  // The client can now reach only the learner, which is behind the watcher's position.
  leaderProxy.drops = "everything";
  const total = await incrementTenTimes();
  await waitUntil("the client to fall back on the learner", async () => {
    const record = await observer.get("n", { local: true, timeoutMs: 200 });
    return String(record.value) === "10";
  });
  learner.heal();
  await watcher.waitForValue("n", total);
  expect(getEventValues(watcher)).toEqual(listCounterValues(30));
});

test("thousands of watchers, half of them not reading, block no other client and all reach the final state", async () => {
  const leader = (await startCluster(1)).node(1);
  const proxy = await startProxy(leader.grpcAddress);
  const meta = await openClient([leader.grpcAddress]);
  const observer = await openClient([proxy.address], { discover: false });
  const watches = times(2000, () => observer.watch("busy/"));
  await Promise.all(watches.map(({ ready }) => ready));
  const readUntilKey = async (watch, key) => {
    const seenKeys = [];
    for await (const event of { [Symbol.asyncIterator]: () => ({ next: () => watch.next() }) }) {
      seenKeys.push(event.key ?? event.type);
      if (event.key === key) return seenKeys;
    }
  };
  const getWatcherCount = async () =>
    /^metasrv_server_watchers (\d+)/m.exec((await leader.get("/v1/metrics")).body)[1];

  // Writes more than a watcher's queue and the event history can store, paced by the reading watchers.
  for (let round = 0; round < 40; round++) {
    await meta.put("busy/big", Buffer.alloc(1024 * 1024));
    const seenKeys = await Promise.all(
      watches.slice(0, 1000).map((watch) => readUntilKey(watch, "busy/big")),
    );
    expect(new Set(seenKeys.map(String))).toEqual(new Set(["busy/big"]));
  }
  expect(await getWatcherCount()).toBe("1000");

  proxy.reset();
  await meta.transaction({ then: [op.delete("busy/big"), op.put("busy/end", "1")] });
  const seenKeys = await Promise.all(
    watches.map(async (watch) => String(await readUntilKey(watch, "busy/end"))),
  );
  expect(new Set(seenKeys.slice(0, 1000))).toEqual(new Set(["busy/big,busy/end"]));
  expect(new Set(seenKeys.slice(1000))).toEqual(new Set(["busy/big,resync,busy/end"]));
  // The watchers of one range shared each event on the wire.
  expect(proxy.responseBytes).toBeLessThan(1000 * 1024 * 1024);
});

test("after a restore, watchers resync, locks are lost, and new seqs and tokens exceed all old ones", async () => {
  const cluster = await startCluster(1);
  const node = cluster.node(1);
  const backupFile = join(cluster.directory, "backup");
  const meta = await openClient([node.grpcAddress]);
  const watcher = collectWatchEvents(meta.watch("app/"));
  await meta.put("app/a", "backed up");
  await runMetactlOrThrow("backup", "--grpc-api-address", node.grpcAddress, "--file", backupFile);
  const { seq } = await meta.put("app/a", "lost");
  await meta.put("app/b", "lost");
  const lock = await meta.lock("job", { ttlMs: 600_000 });
  await watcher.waitForValue("app/b", "lost");

  await node.wipe();
  await runMetactlOrThrow(
    "restore",
    "--file",
    backupFile,
    "--raft-dir",
    node.dataDirectory,
    "--id",
    1,
    "--initial-cluster",
    `1=${node.raftAddress}`,
  );
  await node.start().waitUntilReady();
  await watcher.waitForValue("app/a", "backed up");
  expect([[...watcher.records.keys()], watcher.events.at(-2).type]).toEqual([["app/a"], "resync"]);
  expect(lock.signal.aborted).toBe(true);
  expect((await meta.put("app/a", "new")).seq).toBeGreaterThan(seq);
  // If the restore had not advanced the seq counter, the previous put would have reused `seq`.
  await expect(meta.put("app/a", "stale", { ifSeq: seq })).rejects.toMatchObject({
    code: "VERSION_CONFLICT",
  });
  expect((await meta.lock("job")).token).toBeGreaterThan(lock.token);
  expect((await meta.transaction({ if: [when.holds(lock)] })).succeeded).toBe(false);
});
