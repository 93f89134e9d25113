import dns from "node:dns";
import { expect, onTestFinished, test, vi } from "vitest";
import { connect, op, when } from "../../src/client/index.ts";
import { collectWatchEvents, startCallLoops, openClient, times } from "../support/client.ts";
import { startCluster, waitUntil } from "../support/cluster.ts";
import { startProxy } from "../support/tcp-proxy.ts";

test("with the leader killed repeatedly, a counter is exact, its watcher misses no event, and lock holders never overlap", async () => {
  const cluster = await startCluster(3);
  const [meta, observer, ...lockClients] = await Promise.all(
    times(5, () => openClient([cluster.node(2).grpcAddress])),
  );
  const watch = observer.watch("counter");
  const watcher = collectWatchEvents(watch);
  await watch.ready;
  const returnedValues = [];
  const incrementLoops = startCallLoops(50, async () =>
    returnedValues.push(Number(await meta.increment("counter"))),
  );
  const tokens = [];
  let holderCount = 0;
  const lockLoops = startCallLoops(6, async (loopIndex) => {
    const client = lockClients[loopIndex % lockClients.length];
    const lock = await client.lock("job", { ttlMs: 60_000 });
    expect(++holderCount).toBe(1);
    tokens.push(lock.token);
    const { succeeded } = await client.transaction({
      if: [when.holds(lock)],
      then: [op.increment("guarded")],
    });
    expect(succeeded).toBe(true);
    holderCount--;
    await lock.release();
  });

  for (let killCount = 0; killCount < 5; killCount++) {
    const leader = await cluster.waitForLeader();
    await leader.kill();
    await Promise.all([incrementLoops.waitForProgress(500), lockLoops.waitForProgress(10)]);
    await leader.start().waitUntilReady();
  }

  const [incrementCount, grantCount] = await Promise.all([incrementLoops.stop(), lockLoops.stop()]);
  const expectedValues = times(incrementCount, (before) => before + 1).join();
  expect((await meta.getMany(["counter", "guarded"])).map(({ value }) => Number(value))).toEqual([
    incrementCount,
    grantCount,
  ]);
  expect(returnedValues.sort((a, b) => a - b).join()).toBe(expectedValues);
  await watcher.waitForValue("counter", String(incrementCount));
  expect(watcher.events.map(({ type, value = type }) => value).join()).toBe(expectedValues);
  expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
});

test("a swap and an increment whose responses were lost return their original results, even after a snapshot and a restart", async () => {
  const cluster = await startCluster(3);
  const proxies = await Promise.all(cluster.endpoints.map((endpoint) => startProxy(endpoint)));
  const meta = await openClient(
    proxies.map(({ address }) => address),
    { discover: false },
  );
  const directClient = await openClient(cluster.endpoints);
  await meta.put("swapped", "before");

  for (const proxy of proxies) proxy.drops = "replies";
  const calls = Promise.all([meta.compareAndSwap("swapped", "before", "after"), meta.increment("n", 5)]);
  await waitUntil("the writes to commit", () => directClient.get("n"));
  const { seq } = await directClient.get("swapped");
  await directClient.increment("n", 100);
  for (const node of cluster.nodes) expect((await node.get("/v1/ctrl/trigger_snapshot")).status).toBe(200);
  await cluster.killAll();
  for (const node of cluster.nodes) node.start();
  await cluster.waitUntilReady();
  for (const proxy of proxies) Object.assign(proxy, { drops: "nothing" }).reset();

  expect(await calls).toEqual([{ swapped: true, seq }, 5n]);
  expect(String((await meta.get("n")).value)).toBe("105");
});

test("a rolling restart and a paused leader fail no call, expire no lease, and abort no list of unchanged keys", async () => {
  const cluster = await startCluster(3);
  const meta = await openClient([cluster.node(1).grpcAddress]);
  const lease = await meta.lease({ ttlMs: 30_000 });
  await meta.put("alive", "yes", { lease });
  await Promise.all(times(4000, (n) => meta.put(`still/${n}`, Buffer.alloc(2000))));
  const load = startCallLoops(20, (loopIndex) => (loopIndex % 2 ? meta.increment("n") : meta.get("n")));

  const [unchangedList, changedList] = [meta.list("still/1"), meta.list("still/")];
  await Promise.all([unchangedList.next(), changedList.next()]);
  await meta.delete("still/999");
  await (await cluster.waitForLeader()).restart();
  expect(await unchangedList.toArray()).toHaveLength(1110);
  await expect(changedList.toArray()).rejects.toMatchObject({ code: "HISTORY_GONE" });

  for (const node of cluster.nodes) {
    await node.restart();
    await load.waitForProgress(100);
  }
  const leader = await cluster.waitForLeader();
  leader.pause();
  await load.waitForProgress(100);
  leader.resume();
  await load.stop();
  expect([lease.signal.aborted, String((await meta.get("alive")).value)]).toEqual([false, "yes"]);
});

test("without a quorum, local reads succeed and other calls time out with the reason", async () => {
  const cluster = await startCluster(3);
  const leader = await cluster.waitForLeader();
  const meta = await openClient(cluster.endpoints);
  await meta.put("key", "value");
  for (const node of cluster.nodes) if (node !== leader) await node.kill();
  await leader.waitUntilNotReady();

  const reader = await openClient([leader.grpcAddress]);
  expect(String((await reader.get("key", { local: true })).value)).toBe("value");
  expect(await reader.list("k", { local: true }).toArray()).toHaveLength(1);
  const timedOut = { code: "TIMED_OUT", message: expect.stringContaining(leader.grpcAddress) };
  await expect(reader.get("key", { timeoutMs: 300 })).rejects.toMatchObject(timedOut);
  await expect(reader.watch("key", { timeoutMs: 300 }).next()).rejects.toMatchObject(timedOut);
  await expect(meta.put("key", "new", { timeoutMs: 1000 })).rejects.toMatchObject({
    code: "OUTCOME_UNKNOWN",
  });
});

test("closed or unresponsive endpoints are skipped, and the error names them if there is no other", async () => {
  const cluster = await startCluster(1);
  const closedAddress = `127.0.0.1:${(await cluster.allocatePorts())[0]}`;
  const unresponsiveProxy = Object.assign(await startProxy(cluster.node(1).grpcAddress), {
    drops: "everything",
  });
  const meta = await openClient([unresponsiveProxy.address, closedAddress, cluster.node(1).grpcAddress]);
  expect(await meta.get("key")).toBeUndefined();

  const error = await connect({
    endpoints: [unresponsiveProxy.address, closedAddress],
    timeoutMs: 1000,
  }).catch((error) => error);
  expect(error.code).toBe("TIMED_OUT");
  expect(error.message).toContain(`${unresponsiveProxy.address}: no response`);
});

test("a host name that does not resolve is retried, and does not block other endpoints", async () => {
  const cluster = await startCluster(1);
  const [, port] = cluster.node(1).ports;
  const resolvableNames = new Set(["known.test"]);
  vi.spyOn(dns.promises, "lookup").mockImplementation(async (name) => {
    if (resolvableNames.has(name)) return [{ address: "127.0.0.1", family: 4 }];
    throw Object.assign(new Error(`getaddrinfo ENOTFOUND ${name}`), { code: "ENOTFOUND" });
  });
  onTestFinished(() => void vi.restoreAllMocks());
  await openClient([`dead.test:${port}`, `known.test:${port}`], { discover: false });

  const pendingClient = openClient([`late.test:${port}`], { discover: false });
  await waitUntil("a failed look-up", () =>
    dns.promises.lookup.mock.calls.some(([name]) => name === "late.test"),
  );
  resolvableNames.add("late.test");
  expect(await (await pendingClient).get("key")).toBeUndefined();
});

test("the client follows membership changes, even when the only member it was given is removed", async () => {
  const cluster = await startCluster(3);
  const leader = await cluster.waitForLeader();
  const meta = await openClient([leader.grpcAddress]);
  const load = startCallLoops(10, () => meta.increment("n"));
  const memberships = meta.watchMembership();
  const { version } = (await memberships.next()).value;
  await expect(meta.reconfigure({ remove: [leader.id], version: version + 1 })).rejects.toMatchObject({
    code: "VERSION_CONFLICT",
  });

  const { changed, membership } = await meta.reconfigure({ remove: [leader.id], version });
  expect([changed, membership.members.length]).toEqual([true, 2]);
  for await (const { members } of memberships) if (members.length === 2) break;
  await leader.kill();
  await load.waitForProgress(100);
  expect(String(await load.stop())).toBe(String((await meta.get("n")).value));
  expect(await meta.membership()).toEqual(membership);
});
