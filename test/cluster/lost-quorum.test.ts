import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { runMetactlOrThrow, type NodeProcess, waitUntil } from "../support/cluster.ts";
import { getDistinctDigests } from "../support/faults/digests.ts";
import type { FaultyCluster } from "../support/faults/faulty-cluster.ts";
import {
  waitForAlarm,
  getAdminFlags,
  openPinnedClient,
  expectValueOnNodes,
  expectNoWrites,
  getIds,
  runReconfig,
  expectCommandFailure,
  createSharedCluster,
} from "../support/faults/operator.ts";

function createClusterInRecoverMode(): FaultyCluster {
  const cluster = createSharedCluster(() => ({
    watchdog: {
      mode: "recover",
      max_quorum_loss_tolerance: 1000,
      ensemble_recovery_delay: 300,
      fence_command: cluster.fenceCommand,
      fence_timeout: 120_000,
    },
  }));
  return cluster;
}

function readFenceResults(cluster: FaultyCluster): string[] {
  const file = join(cluster.directory, "fence-results");
  return existsSync(file) ? readFileSync(file, "utf8").trim().split("\n") : [];
}

async function runRecover(node: NodeProcess, keptNodes: NodeProcess[], flag: "--yes" | "--dry-run") {
  return JSON.parse(
    await runMetactlOrThrow(
      "recover",
      ...getAdminFlags(node),
      "--keep",
      getIds(keptNodes).join(","),
      flag,
      "--json",
    ),
  );
}

async function expectConvergedVoters(cluster: FaultyCluster, key: string, value: string): Promise<void> {
  await cluster.waitForVoters(getIds(cluster.nodes));
  await expectValueOnNodes(cluster.nodes, key, value);
  expect(await getDistinctDigests(cluster.nodes)).toHaveLength(1);
}

describe("three nodes in recover mode", () => {
  const cluster = createClusterInRecoverMode();
  const node = (id: number) => cluster.node(id);
  beforeAll(() => cluster.bootstrap(3));

  test("the surviving node accepts writes in a new epoch, and the other two rejoin as voters with the same state", async () => {
    const meta = await openPinnedClient(node(3));
    const lock = await meta.lock("job", { ttlMs: 600_000 });
    const writeBeforeRecovery = await meta.put("k", "before");
    const watch = meta.watch("k");
    await watch.ready;
    await Promise.all([node(1).kill(), node(2).kill()]);

    await cluster.waitForVoters([3]);
    expect(await watch.next()).toMatchObject({ value: { type: "resync" } });
    expect((await meta.get("k")).value.toString()).toBe("before");
    expect((await meta.put("k", "alone")).seq).toBeGreaterThan(writeBeforeRecovery.seq + 2 ** 32);
    expect((await meta.lock("job")).token).toBeGreaterThan(lock.token + 2 ** 32);
    expect(readFenceResults(cluster)).toContain("1,2 exited");

    for (const id of [1, 2]) node(id).start();
    await expectConvergedVoters(cluster, "k", "alone");
  });

  test("fenced nodes that restart during the recovery do not form a second cluster", async () => {
    const pauseFile = join(cluster.directory, "pause-fence");
    const fencedNodes = [node(2), node(3)];
    writeFileSync(pauseFile, "");
    await Promise.all(fencedNodes.map((member) => member.kill()));
    await waitUntil("the fence to confirm", () => readFenceResults(cluster).includes("2,3 exited"));

    cluster.partition([node(1)]);
    await Promise.all(fencedNodes.map((member) => member.start().waitUntilNotReady(/released|restart/)));
    await expectNoWrites(cluster.nodes, "k");
    rmSync(pauseFile);
    await cluster.waitForVoters([1]);
    await (await openPinnedClient(node(1))).put("k", "recovered");
    await expectNoWrites(fencedNodes, "k");

    cluster.heal();
    await expectConvergedVoters(cluster, "k", "recovered");
  });

  test("two permanently lost nodes are replaced by empty ones", async () => {
    await Promise.all([node(1).wipe(), node(3).wipe()]);
    await cluster.waitForVoters([2]);
    await (await openPinnedClient(node(2))).put("k", "replaced");
    for (const id of [1, 3]) node(id).start();
    await expectConvergedVoters(cluster, "k", "replaced");
  });

  test("a cold start with a voter missing requires a manual recovery", async () => {
    await cluster.killAll();
    const runningNodes = [node(1).start(), node(2).start()];
    await Promise.all(runningNodes.map((member) => member.waitUntilNotReady(/node 3.*metactl recover/s)));
    await runRecover(node(1), runningNodes, "--yes");
    await expectValueOnNodes(runningNodes, "k", "replaced");
  });
});

describe("five nodes partitioned into groups of two and three", () => {
  const cluster = createClusterInRecoverMode();
  let minority: NodeProcess[];
  let majority: NodeProcess[];

  beforeAll(async () => {
    await cluster.bootstrap(5);
    minority = cluster.nodes.slice(0, 2);
    majority = cluster.nodes.slice(2);
  });

  test("with a correct fence command, only the majority writes and grants locks, however long the partition lasts", async () => {
    const [minorityClient, majorityClient] = [
      await openPinnedClient(...minority),
      await openPinnedClient(...majority),
    ];
    cluster.partition(minority);
    await majorityClient.lock("job", { ttlMs: 600_000 });

    let round = 0;
    do {
      await Promise.all([
        majorityClient.put("k", String(++round)),
        expect(minorityClient.put("minority", "1", { timeoutMs: 1000 })).rejects.toThrow(),
        expect(minorityClient.tryLock("job", { timeoutMs: 1000 })).rejects.toThrow(),
      ]);
    } while (readFenceResults(cluster).filter((result) => result === "3,4,5 running").length < 2);

    cluster.heal();
    await expectConvergedVoters(cluster, "k", String(round));
    expect(await minorityClient.tryLock("job")).toBeUndefined();
  });

  test("the majority adopts the state of a force-recovered minority, and its quarantined writes stay readable", async () => {
    await runReconfig(majority[0], "--watchdog", "alert");
    const majorityClient = await openPinnedClient(...majority);
    cluster.partition(minority);
    await majorityClient.put("k", "only the majority had this");
    expect(await waitForAlarm(minority[0], "quorumLost", /node 3, 4, 5/)).toContain("--keep 1,2 --dry-run");

    const plan = await runRecover(minority[0], minority, "--dry-run");
    expect(plan).toMatchObject({ done: false, dropped: [3, 4, 5] });
    expect(plan.possibleLoss).toContain("is lost, even if it was acknowledged");
    await runRecover(minority[0], minority, "--yes");
    await (await openPinnedClient(...minority)).put("k", "forced");

    cluster.heal();
    await expectConvergedVoters(cluster, "k", "forced");
    const [, dumpCommand] = (await waitForAlarm(majority[0], "writesSetAside")).split("metactl ");
    expect(await runMetactlOrThrow(...dumpCommand.split(" "))).toContain("only the majority had this");
  });
});

describe("a manual forced recovery", () => {
  const cluster = createSharedCluster({ raft_config: { flush_interval: 100, keep_log_size: 0 } });
  const node = (id: number) => cluster.node(id);
  const waitForQuorumLoss = (id: number) => waitForAlarm(node(id), "quorumLost");

  beforeAll(async () => {
    await cluster.bootstrap(3);
    await cluster.add(4, { raft_config: { learner: true } });
    await cluster.add(5, { raft_config: { learner: true } });
    await node(1).put("k", "1");
    await expectValueOnNodes(cluster.nodes, "k", "1");
  });

  test("is rejected while there is a leader, and for an unreachable node", async () => {
    await node(5).kill();
    expect(await expectCommandFailure("recover", node(1), "--keep", "1", "--yes")).toContain("has a leader");
    expect(await expectCommandFailure("recover", node(1), "--keep", "1,5", "--yes")).toContain(
      "node 5 is not a running",
    );
  });

  test("reduces the membership to the --keep nodes, survives restarts, and is idempotent", async () => {
    const { last_log_index: index } = await node(3).getStatus();
    await waitUntil(
      "a snapshot",
      async () => (await node(3).getStatus()).snapshot_last_log_id?.index >= index,
    );
    await Promise.all([node(1).kill(), node(2).kill()]);
    await Promise.all([3, 4].map(waitForQuorumLoss));
    const keptNodes = [node(3), node(4)];
    const { survivors, dropped } = await runRecover(node(4), keptNodes, "--dry-run");
    expect(survivors.map(({ id, role }) => `${id} ${role}`).sort()).toEqual(["3 voter", "4 learner"]);
    expect(dropped).toEqual([1, 2, 5]);

    await runRecover(node(4), keptNodes, "--yes");
    const roles = await node(3).getRoles();
    expect(Object.keys(roles)).toEqual(["3", "4"]);
    for (let restartCount = 0; restartCount < 2; restartCount++) {
      await cluster.killAll();
      for (const member of keptNodes) member.start();
      await expectValueOnNodes(keptNodes, "k", "1");
      await cluster.waitForRoles(roles);
    }
    expect((await runRecover(node(3), keptNodes, "--yes")).possibleLoss).toMatch(/^Nothing/);
  });

  test("promotes a learner that is the only surviving node", async () => {
    await runReconfig(node(3), "--voter", 3, "--learner", 4);
    await node(4).put("k", "2");
    await node(3).kill();
    await waitForQuorumLoss(4);
    await runRecover(node(4), [node(4)], "--yes");
    expect(await node(4).getRoles()).toEqual({ 4: "voter" });
    await expectValueOnNodes([node(4)], "k", "2");
  });

  test("makes a removed node the only voter", async () => {
    const removedNode = await cluster.add(6);
    await removedNode.put("k", "3");
    await runReconfig(node(4), "--remove", 6);
    await removedNode.waitUntilNotReady(/removed/);
    await node(4).kill();
    await waitUntil(
      "the removed node to have no leader",
      async () => (await removedNode.getStatus()).leader === null,
    );
    await runRecover(removedNode, [removedNode], "--yes");
    expect(await removedNode.getRoles()).toEqual({ 6: "voter" });
    await expectValueOnNodes([removedNode], "k", "3");
  });
});
