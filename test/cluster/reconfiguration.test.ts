import { beforeAll, describe, expect, test } from "vitest";
import { sendHttpRequest } from "../support/admin-http.ts";
import { type NodeProcess, waitUntil } from "../support/cluster.ts";
import { connectDatabend } from "../support/databend-client.ts";
import {
  openPinnedClient,
  expectValueOnNodes,
  expectNoWrites,
  getIds,
  formatMember,
  getMembership,
  runReconfig,
  expectCommandFailure,
  createSharedCluster,
} from "../support/faults/operator.ts";
import { startWriter } from "../support/writer.ts";

/** Keeps incrementing through Databend's protocol at each node, and never retries. */
async function startDatabendLoad(nodes: NodeProcess[], key: string) {
  const clients = await Promise.all(nodes.map((node) => connectDatabend(node)));
  const failures: unknown[] = [];
  let acknowledgedCount = 0;
  let isStopping = false;
  const loops = [...clients, ...clients].map(async (meta) => {
    while (!isStopping && failures.length === 0) {
      await meta.runOperations({ fetch_increase_u64: { key, delta: 1n } }).then(
        () => acknowledgedCount++,
        (error) => failures.push(error),
      );
    }
  });
  return async function expectExactCount() {
    const targetCount = acknowledgedCount + 20;
    await waitUntil("more increments", () => acknowledgedCount >= targetCount || failures.length > 0);
    isStopping = true;
    await Promise.all(loops);
    expect(failures).toEqual([]);
    expect(await nodes[0].read(key)).toBe(String(acknowledgedCount));
  };
}

describe("changing a live cluster", () => {
  // The election timeout is long, so that only membership changes move the leader, even on a loaded machine.
  const cluster = createSharedCluster({ raft_config: { heartbeat_interval: 200 } });
  const node = (id: number) => cluster.node(id);

  beforeAll(async () => {
    await cluster.bootstrap(3);
    for (const id of [4, 5]) (await cluster.create(id)).start();
    for (const id of [4, 5]) await node(id).waitUntilNotReady(/wait/);
  });

  test("waiting nodes are added in one step, but not by a dry run or under an old version", async () => {
    await node(1).put("early", "1");
    const membershipBefore = await getMembership(node(1));
    const change = [
      "--add",
      formatMember(node(4)),
      "--add",
      `${formatMember(node(5))}:learner`,
      "--learner",
      3,
    ];
    const roles = { 1: "voter", 2: "voter", 3: "learner", 4: "voter", 5: "learner" };

    const { membership } = await runReconfig(node(2), ...change, "--dry-run");
    expect(Object.fromEntries(membership.members.map(({ id, role }) => [id, role]))).toEqual(roles);
    expect(membership.failures_tolerated).toBe(1);
    expect(
      await expectCommandFailure("reconfig", node(2), ...change, "--version", membershipBefore.version - 1),
    ).toContain(`has version ${membershipBefore.version}`);
    expect(await getMembership(node(1))).toEqual(membershipBefore);

    await runReconfig(node(2), ...change, "--version", membershipBefore.version);
    await cluster.waitUntilReady();
    await cluster.waitForRoles(roles);
    await expectValueOnNodes(cluster.nodes, "early", "1");
  });

  test("learners serve writes, reads and watches, and do not count towards a quorum", async () => {
    const meta = await openPinnedClient(node(5));
    const watch = meta.watch("seen/");
    await watch.ready;
    await node(3).put("seen/a", "1");
    expect((await watch.next()).value).toMatchObject({ type: "put", key: "seen/a" });
    expect(await node(5).read("seen/a")).toBe("1");

    const partitionedNodes = [await cluster.waitForLeader(), node(3), node(5)];
    cluster.partition(partitionedNodes);
    await expectNoWrites(partitionedNodes, "outvoted");
    cluster.heal();
    await meta.put("healed", "1");
    await expectValueOnNodes(cluster.nodes, "healed", "1");
  });

  test("the client changes the membership and watches it", async () => {
    const meta = await openPinnedClient(node(3));
    const memberships = meta.watchMembership();
    const { version } = (await memberships.next()).value;
    const { membership } = await meta.reconfigure({ voters: [3, 5], version });
    expect(membership.failures_tolerated).toBe(2);
    for await (const observedMembership of memberships)
      if (observedMembership.version === membership.version) break;
    await expect(meta.reconfigure({ remove: [1], version })).rejects.toMatchObject({
      code: "VERSION_CONFLICT",
    });
    await cluster.waitForVoters([1, 2, 3, 4, 5]);
  });

  test.each(["--learner", "--remove"])("%s of the leader under load fails no call", async (flag) => {
    const leader = await cluster.waitForLeader();
    const otherNodes = await cluster.getFollowers();
    const writer = await startWriter(cluster.endpoints);
    const expectExactCount = await startDatabendLoad(otherNodes, `count${flag}`);
    await writer.waitForProgress();

    await runReconfig(otherNodes[0], flag, leader.id);
    await waitUntil("another leader", async () => (await cluster.waitForLeader()) !== leader);
    await writer.waitForProgress();
    await expectExactCount();
    await writer.expectNothingLost([otherNodes[0].grpcAddress]);
    expect(writer.failures).toEqual([]);
    expect((await otherNodes[0].getRoles())[leader.id]).toBe(flag === "--learner" ? "learner" : undefined);
    if (flag === "--remove") await leader.waitUntilNotReady(/removed/).then(() => leader.stop());
  });

  test("a whole member list replaces the old one, unless it has no live quorum", async () => {
    const leader = await cluster.waitForLeader();
    const [deadNode, keptNode] = await cluster.getFollowers();
    const newNode = (await cluster.create(6)).start();
    const getMembersFlags = (...nodes: NodeProcess[]) => ["--members", nodes.map(formatMember).join(",")];
    await deadNode.kill();
    expect(await expectCommandFailure("reconfig", keptNode, ...getMembersFlags(leader, deadNode))).toContain(
      "no live quorum",
    );

    await newNode.waitUntilNotReady(/wait/);
    const { warnings } = await runReconfig(keptNode, ...getMembersFlags(keptNode, newNode));
    expect(warnings).toHaveLength(2);
    await cluster.waitForVoters(getIds([keptNode, newNode]));
    await leader.waitUntilNotReady(/removed/);
    await expectValueOnNodes([keptNode, newNode], "early", "1");
  });
});

describe("quorums under partitions", () => {
  const cluster = createSharedCluster();
  const node = (id: number) => cluster.node(id);
  beforeAll(() => cluster.bootstrap(3));

  test("invalid weights and groups are rejected", async () => {
    const meta = await openPinnedClient(node(2));
    const membershipBefore = await getMembership(node(1));
    const createWeightChange = (...weights: number[]) => ({
      weights: weights.map((weight, index) => ({ id: index + 1, weight })),
    });
    const createGroupChange = (...groups: number[][]) => ({
      groups: groups.map((ids, index) => ({ name: `g${index}`, ids })),
    });
    for (const [change, reason] of [
      [createWeightChange(-1), "an integer"],
      [createWeightChange(1.5), "an integer"],
      [createWeightChange(0, 0, 0), "weight 0"],
      [createGroupChange([1, 2], [2, 3]), "more than once"],
      [createGroupChange([1, 2]), "voter 3 would be in no group"],
    ]) {
      await expect(meta.reconfigure(change)).rejects.toThrow(reason);
    }
    expect(await expectCommandFailure("reconfig", node(1), "--weight", "1=-1")).toContain(
      "non-negative integer",
    );
    expect(await getMembership(node(1))).toEqual(membershipBefore);
  });

  test("the side of a partition with more weight serves, and neither side can move the weight across it", async () => {
    const { warnings } = await runReconfig(node(2), "--weight", "1=3");
    expect(warnings).toEqual([expect.stringContaining("node 1 is a single point of failure")]);
    const heavySideClient = await openPinnedClient(node(1));

    cluster.partition([node(1)]);
    await heavySideClient.put("alone", "1");
    const moveWeightFlags = ["--weight", "1=1,3=3"];
    const [heavySideError] = await Promise.all([
      expectCommandFailure("reconfig", node(1), ...moveWeightFlags),
      expectCommandFailure("reconfig", node(3), ...moveWeightFlags),
      expectNoWrites([node(2), node(3)], "alone"),
    ]);
    expect(heavySideError).toContain("no live quorum");

    cluster.heal();
    await expectValueOnNodes(cluster.nodes, "alone", "1");
    await runReconfig(node(1), ...moveWeightFlags);
    await waitUntil(
      "node 3 to have its new weight",
      async () => (await getMembership(node(3))).members[2].weight === 3,
    );
    cluster.partition([node(3)]);
    await (await openPinnedClient(node(3))).put("alone", "3");
    cluster.heal();
    await expectValueOnNodes(cluster.nodes, "alone", "3");
  });

  test("a joining node stays a learner until it has a group, and a majority of groups forms a quorum without a majority of nodes", async () => {
    await runReconfig(node(1), "--weight", "3=1", "--group", "east=1,2,3");
    for (const id of [4, 5]) await cluster.add(id);
    await cluster.waitForRoles({ 1: "voter", 2: "voter", 3: "voter", 4: "learner", 5: "learner" });
    await runReconfig(node(4), "--group", "west=4", "--group", "arbiter=5");
    await cluster.waitForVoters([1, 2, 3, 4, 5]);

    const meta = await openPinnedClient(node(4));
    cluster.partition([node(4), node(5)]);
    await Promise.all([meta.put("grouped", "1"), expectNoWrites([node(1), node(2), node(3)], "other")]);
    cluster.heal();
    await expectValueOnNodes(cluster.nodes, "grouped", "1");
  });

  test("without groups, a partitioned leader can neither remove the others nor write", async () => {
    await runReconfig(node(1), "--group", "=1,2,3,4,5");
    const leader = await cluster.waitForLeader();
    const otherNodes = await cluster.getFollowers();
    const { version } = await getMembership(leader);
    const majorityClient = await openPinnedClient(...otherNodes);
    const removals = [...otherNodes.map(({ id }) => [id]), getIds(otherNodes)];

    cluster.partition([leader]);
    const [responses] = await Promise.all([
      Promise.all(
        removals.map((remove) =>
          sendHttpRequest(leader.adminAddress, "/v1/cluster/reconfig", {
            method: "POST",
            body: JSON.stringify({ remove }),
          }),
        ),
      ),
      expect(leader.put("uncommitted", "1")).rejects.toThrow(/: 50[34] /),
      majorityClient.put("kept", "1"),
    ]);
    for (const { text } of responses) expect(text).toContain("nothing was changed");

    cluster.heal();
    await expectValueOnNodes(cluster.nodes, "kept", "1");
    await expectValueOnNodes(cluster.nodes, "uncommitted", undefined);
    for (const member of cluster.nodes) expect(await getMembership(member)).toMatchObject({ version });
  });

  test("a change that only a deposed leader has logged is rolled back", async () => {
    const leader = await cluster.waitForLeader();
    const otherNodes = await cluster.getFollowers();
    const { version } = await getMembership(leader);
    const { last_log_index: indexBefore } = await leader.getStatus();
    const meta = await openPinnedClient(leader);
    const abortController = new AbortController();

    for (const other of otherNodes) cluster.getFaultEnvironment(other).update({ disk: "stalled" });
    const change = meta.reconfigure({ remove: getIds(otherNodes) }, { signal: abortController.signal });
    const changeRejection = expect(change).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
    await waitUntil("the entry", async () => (await leader.getStatus()).last_log_index > indexBefore);
    await Promise.all(otherNodes.map((other) => other.kill()));
    abortController.abort();
    await changeRejection;
    await expectNoWrites([leader], "alone");

    cluster.partition([leader]);
    for (const other of otherNodes) cluster.getFaultEnvironment(other).update({ disk: "working" });
    await Promise.all(otherNodes.map((other) => other.start().waitUntilReady()));
    await (await openPinnedClient(...otherNodes)).put("kept", "2");
    cluster.heal();
    await expectValueOnNodes(cluster.nodes, "kept", "2");
    for (const member of cluster.nodes) expect(await getMembership(member)).toMatchObject({ version });
  });
});
