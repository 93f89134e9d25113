import { setTimeout as sleep } from "node:timers/promises";
import { assertDefined } from "../../src/common/assert.ts";
import { waitUntil } from "../../test/support/processes/wait-until.ts";
import { Dataset, randomValue } from "./dataset.ts";
import { runH2load } from "./drivers/h2load.ts";
import {
  runAtSteadyRate,
  runInParallel,
  PauseMeter,
  computePercentile,
  measureThroughput,
  recordLatencies,
  type Timing,
} from "./load.ts";
import type { Deployment, GrpcDeployment, Store } from "./system.ts";
import { createEtcdGetCall, measurePutsByH2load } from "./systems/etcd.ts";
import type { RaftMetaDeployment } from "./systems/raft-meta.ts";
import { driveZooKeeper } from "./systems/zookeeper.ts";

/** A running system that holds `keys`, and a client of its leader. */
export interface Bench<System extends GrpcDeployment = GrpcDeployment> {
  readonly deployment: System;
  readonly store: Store;
  readonly keys: Dataset;
  readonly timing: Timing;
}

export interface Workload {
  readonly name: string;
  readonly title: string;
  readonly unit: "/s" | "ms";
  /** The required speedup over the faster of etcd and ZooKeeper ("best"), or over etcd. */
  readonly target?: { readonly ratio: number; readonly of: "best" | "etcd" };
  readonly ours: (bench: Bench<RaftMetaDeployment>) => Promise<number>;
  readonly etcd?: (bench: Bench) => Promise<number>;
  readonly zooKeeper?: (deployment: Deployment, timing: Timing) => Promise<number>;
}

const forRaftMetaAndEtcd = (run: (bench: Bench) => Promise<number>) => ({ ours: run, etcd: run });
const createEtcdTarget = (ratio: number) => ({ ratio, of: "etcd" }) as const;
const sleepForRun = ({ warmUpMs, measureMs }: Timing) => sleep(warmUpMs + measureMs);

/** Keys for writes whose values are not tracked, so that `Bench.keys` can still be verified. */
const uncheckedKeys = new Dataset("unchecked", 100_000);

function createZooKeeperRunner(workload: Parameters<typeof driveZooKeeper>[0]) {
  return async (deployment: Deployment, timing: Timing): Promise<number> =>
    driveZooKeeper(workload, (await deployment.waitForServers()).slice(0, 1), timing);
}

async function measurePuts({ store, keys, timing }: Bench): Promise<number> {
  const rate = await measureThroughput(1024, timing, () => keys.putRandom(store));
  await keys.verifySample(store);
  return rate;
}

const measureGets = ({ store, keys, timing }: Bench) =>
  measureThroughput(1024, timing, () => keys.getRandom(store));

async function measurePutLatency({ store, keys, timing }: Bench): Promise<number> {
  const { call, samplesMs } = recordLatencies(() => keys.putRandom(store), timing);
  await measureThroughput(1, timing, call);
  return computePercentile(samplesMs, 0.5);
}

/** At the steady rate, compactions and log purges are almost a minute apart, and they cause the tail latency. */
const extendForCompactions = (timing: Timing): Timing => ({ ...timing, measureMs: 10 * timing.measureMs });

async function measureSteadyLatency({ store, keys, timing }: Bench): Promise<number> {
  const { call, samplesMs } = recordLatencies(() => keys.putRandom(store), timing);
  await runAtSteadyRate(5000, call, () => sleepForRun(extendForCompactions(timing)));
  return computePercentile(samplesMs, 0.99);
}

function measureSwaps({ store, timing }: Bench): Promise<number> {
  const versions = new Map<number, number>();
  return measureThroughput(256, timing, async (worker) => {
    versions.set(
      worker,
      await store.compareAndSwap(`swap/${worker}`, randomValue(), versions.get(worker) ?? 0),
    );
  });
}

async function listAndCheckCount(store: Store, prefix: string, count: number): Promise<void> {
  const listedCount = await store.list(prefix);
  if (listedCount !== count) throw new Error(`${prefix} has ${count} keys, but ${listedCount} were listed`);
}

function measureSmallLists({ store, keys, timing }: Bench): Promise<number> {
  const measureLists = () =>
    measureThroughput(16, timing, () => listAndCheckCount(store, keys.randomPrefix(), 100));
  return runAtSteadyRate(2000, () => keys.putRandom(store), measureLists);
}

async function measureLargeList({ store, keys }: Bench): Promise<number> {
  const timing = { warmUpMs: 0, measureMs: 0 };
  const { call, samplesMs } = recordLatencies(() => listAndCheckCount(store, keys.prefix, keys.size), timing);
  for (let count = 0; count < 7; count++) await call(0);
  return computePercentile(samplesMs, 0.5);
}

/** Waits for a state flush, which empties raft-meta's range cache. */
async function measureFirstList({ store, keys }: Bench): Promise<number> {
  await keys.putRandom(store);
  await sleep(6000);
  const startMs = performance.now();
  await listAndCheckCount(store, keys.prefix, keys.size);
  return performance.now() - startMs;
}

/** Keeps 64 puts in flight. A put is complete when all 1,000 watchers have received its event. */
async function measureWatchEvents({ deployment, store, timing }: Bench): Promise<number> {
  const [leader] = await deployment.waitForServers();
  const clients = await Promise.all(Array.from({ length: 50 }, () => deployment.connect(leader)));
  const pendingPuts: (() => void)[] = [];
  let eventCount = 0;
  let deliveredPutCount = 0;
  const onEvents = (count: number): void => {
    for (eventCount += count; (deliveredPutCount + 1) * 1000 <= eventCount; deliveredPutCount++)
      assertDefined(pendingPuts.shift(), "a put")();
  };
  for (const client of clients) await runInParallel(20, () => client.watch("watched/", onEvents));
  const rate = await measureThroughput(64, timing, (worker) =>
    Promise.all([
      new Promise<void>((resolve) => pendingPuts.push(resolve)),
      store.put(`watched/${worker}`, randomValue()),
    ]),
  );
  await Promise.all(clients.map((client) => client.close()));
  return rate * 1000;
}

async function measureLockHandoffs({ store, timing }: Bench): Promise<number> {
  const contenders = await Promise.all(Array.from({ length: 50 }, () => store.createLockContender("lock")));
  let holderCount = 0;
  return measureThroughput(contenders.length, timing, async (worker) => {
    const release = await assertDefined(contenders[worker], "a contender")();
    if (++holderCount > 1) throw new Error("two contenders hold the lock");
    await new Promise(setImmediate);
    holderCount--;
    await release();
  });
}

async function measurePutsOnManyKeys(bench: Bench): Promise<number> {
  const keys = new Dataset("many", 2_000_000);
  await keys.fill(bench.store);
  return measurePuts({ ...bench, keys });
}

/** A put starts every 5 ms through a follower, so the pause is the cluster's own and not a client's timeout. */
function createFailoverRunners(signal: "SIGKILL" | "SIGSTOP"): Pick<Workload, "ours" | "etcd" | "zooKeeper"> {
  const run =
    (mayFail: boolean) =>
    async ({ deployment }: Bench) => {
      const [leader, follower] = await deployment.waitForServers();
      const store = await deployment.connect(follower);
      const meter = new PauseMeter();
      const put = () => store.put(uncheckedKeys.randomKey(), randomValue()).then(meter.recordSuccess);
      // etcd lets puts that were forwarded to the old leader time out, so the driver does not await them.
      const call = mayFail ? () => Promise.resolve(void put().catch(() => undefined)) : put;
      await runAtSteadyRate(200, call, async () => {
        await sleep(500 + Math.random() * 500);
        meter.longestMs = 0;
        leader.signal(signal);
        await sleep(500);
        await waitUntil("writes to resume", () => meter.msSinceLastSuccess < 50);
      });
      const { longestMs } = meter;
      leader.signal("SIGCONT");
      await store.close();
      return longestMs;
    };
  async function zooKeeper(deployment: Deployment): Promise<number> {
    const [leader, ...followers] = await deployment.waitForServers();
    const timing = { warmUpMs: 1000, measureMs: 500 };
    const pauseMs = await driveZooKeeper("pause", followers, timing, () => leader.signal(signal));
    leader.signal("SIGCONT");
    return pauseMs;
  }
  return { ours: run(false), etcd: run(true), zooKeeper };
}

async function measureRollingRestart({
  deployment,
  store,
  keys,
}: Bench<RaftMetaDeployment>): Promise<number> {
  const meter = new PauseMeter();
  await runAtSteadyRate(
    5000,
    () => keys.putRandom(store).then(meter.recordSuccess),
    async () => {
      const { cluster } = deployment;
      for (const node of [await cluster.waitForLeader(), ...(await cluster.getFollowers())])
        await node.restart();
    },
  );
  await keys.verifySample(store);
  return meter.longestMs;
}

/** These run on one cluster in this order. The last one kills a node. */
export const WORKLOADS: readonly Workload[] = [
  {
    name: "puts",
    title: "Puts, 1,024 in flight",
    unit: "/s",
    target: { ratio: 2.5, of: "best" },
    ours: measurePuts,
    etcd: async (bench) =>
      Math.max(await measurePuts(bench), await measurePutsByH2load(bench.deployment, 1024, bench.timing)),
    zooKeeper: createZooKeeperRunner("put"),
  },
  {
    name: "gets",
    title: "Linearizable gets, 1,024 in flight (ZooKeeper's may be stale)",
    unit: "/s",
    target: { ratio: 3, of: "best" },
    ours: measureGets,
    async etcd(bench) {
      const [leader] = await bench.deployment.waitForServers();
      return Math.max(
        await measureGets(bench),
        await runH2load(leader, createEtcdGetCall(bench.keys.randomKey()), 1024, bench.timing),
      );
    },
    zooKeeper: createZooKeeperRunner("get"),
  },
  {
    name: "latency",
    title: "One put at a time, median",
    unit: "ms",
    target: createEtcdTarget(1),
    ...forRaftMetaAndEtcd(measurePutLatency),
    zooKeeper: createZooKeeperRunner("latency"),
  },
  {
    name: "p99",
    title: "Puts at a steady 5,000/s, p99",
    unit: "ms",
    target: createEtcdTarget(1),
    ...forRaftMetaAndEtcd(measureSteadyLatency),
    zooKeeper: (deployment, timing) =>
      createZooKeeperRunner("steady")(deployment, extendForCompactions(timing)),
  },
  {
    name: "swaps",
    title: "Compare-and-swap, 256 in flight",
    unit: "/s",
    target: createEtcdTarget(2),
    ...forRaftMetaAndEtcd(measureSwaps),
    zooKeeper: createZooKeeperRunner("cas"),
  },
  {
    name: "lists",
    title: "Lists of 100 keys, beside 2,000 puts/s",
    unit: "/s",
    target: createEtcdTarget(2),
    ...forRaftMetaAndEtcd(measureSmallLists),
  },
  {
    name: "large-list",
    title: "A list of 100,000 keys",
    unit: "ms",
    target: createEtcdTarget(2),
    ...forRaftMetaAndEtcd(measureLargeList),
  },
  {
    name: "first-list",
    title: "The same, as the first list after a write",
    unit: "ms",
    ...forRaftMetaAndEtcd(measureFirstList),
  },
  {
    name: "watch",
    title: "Watch events, 1,000 watchers on one prefix",
    unit: "/s",
    target: createEtcdTarget(2),
    ...forRaftMetaAndEtcd(measureWatchEvents),
  },
  {
    name: "locks",
    title: "Lock hand-overs, 50 contenders",
    unit: "/s",
    target: createEtcdTarget(2),
    ...forRaftMetaAndEtcd(measureLockHandoffs),
  },
  {
    name: "rolling",
    title: "Longest pause in a rolling restart at 5,000 puts/s",
    unit: "ms",
    ours: measureRollingRestart,
  },
  {
    name: "freeze",
    title: "Longest pause after the leader freezes",
    unit: "ms",
    target: createEtcdTarget(1 / 0.7),
    ...createFailoverRunners("SIGSTOP"),
  },
  {
    name: "kill",
    title: "Longest pause after `kill -9` of the leader",
    unit: "ms",
    target: createEtcdTarget(4),
    ...createFailoverRunners("SIGKILL"),
  },
];

/** Runs on a separate cluster, so that its keys do not slow down the other workloads. */
export const MANY_KEYS: Workload = {
  name: "many-keys",
  title: "Puts on 2,000,000 keys",
  unit: "/s",
  target: createEtcdTarget(1.5),
  ...forRaftMetaAndEtcd(measurePutsOnManyKeys),
};
