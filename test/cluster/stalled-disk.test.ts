import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { startCallLoops, openClient } from "../support/client.ts";
import { type NodeProcess, waitUntil } from "../support/cluster.ts";
import { waitForAlarm, expectValueOnNodes, startFaultyCluster } from "../support/faults/operator.ts";
import { startWriter } from "../support/writer.ts";

const LEASE_TTL_MS = 8000;

const getTerm = async (node: NodeProcess) => (await node.getStatus()).current_term;

/** Creates a key that exists as long as the client renews its lease. */
async function createLeasedKey(endpoints: string[]) {
  const meta = await openClient(endpoints);
  const lease = await meta.lease({ ttlMs: LEASE_TTL_MS });
  await meta.put("leased-key", "yes", { lease });
  return { meta, lease };
}

test("a brief stall of the leader's disk delays its responses, and causes no election", async () => {
  // The stall exceeds the heartbeat interval, but ends seconds before an election, even on a loaded machine.
  const cluster = await startFaultyCluster(3, { raft_config: { heartbeat_interval: 300 } });
  const leader = await cluster.waitForLeader();
  const term = await getTerm(leader);
  const { meta, lease } = await createLeasedKey(cluster.endpoints);

  cluster.getFaultEnvironment(leader).update({ disk: "stalled" });
  const pendingWrite = leader.put("key", "late").then(() => "completed");
  expect(await Promise.race([pendingWrite, sleep(1000, "waiting")])).toBe("waiting");
  cluster.getFaultEnvironment(leader).update({ disk: "working" });
  await pendingWrite;
  await meta.put("later", "", { lease });
  expect(await Promise.all(cluster.nodes.map(getTerm))).toEqual([term, term, term]);
});

test("a long stall of the leader's disk causes a leadership transfer, and expires no lease that is being renewed", async () => {
  const cluster = await startFaultyCluster(3);
  const stalledLeader = await cluster.waitForLeader();
  const { lease } = await createLeasedKey(cluster.endpoints);
  const writer = await startWriter(cluster.endpoints, { concurrency: 1 });

  cluster.getFaultEnvironment(stalledLeader).update({ disk: "stalled" });
  const leaseTtlElapsed = sleep(LEASE_TTL_MS);
  await waitForAlarm(stalledLeader, "diskStalled", /log/);
  await waitUntil("a successor", async () => (await cluster.waitForLeader()) !== stalledLeader);
  await writer.waitForProgress();
  await writer.stop();
  await leaseTtlElapsed;

  cluster.getFaultEnvironment(stalledLeader).update({ disk: "working" });
  await expectValueOnNodes(cluster.nodes, "leased-key", "yes");
  expect(lease.signal.aborted).toBe(false);
  await writer.expectNothingLost([stalledLeader.grpcAddress]);
});

test("a leader whose state flush stalls transfers leadership to a member that still applies entries", async () => {
  const cluster = await startFaultyCluster(3, { raft_config: { flush_size: 1024, heartbeat_interval: 50 } });
  const leader = await cluster.waitForLeader();
  const [stalledFollower, healthyNode] = await cluster.getFollowers();
  const stalledNodes = [leader, stalledFollower];
  for (const node of stalledNodes)
    cluster.getFaultEnvironment(node).update({ disk: "stalled", diskPart: "state" });
  const meta = await openClient([healthyNode.grpcAddress], { discover: false });
  const writes = startCallLoops(1, () => meta.put("key", "x".repeat(2000)).then(() => sleep(20)));

  await waitForAlarm(leader, "diskStalled", /state/);
  await waitUntil("the leadership transfer", async () => (await cluster.waitForLeader()) === healthyNode);
  await writes.waitForProgress(5);
  await writes.stop();
  await meta.put("key", "last");
  for (const node of stalledNodes) cluster.getFaultEnvironment(node).update({ disk: "working" });
  await expectValueOnNodes(cluster.nodes, "key", "last");
});
