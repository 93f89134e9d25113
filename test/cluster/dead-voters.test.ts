import { cpSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { waitUntil } from "../support/cluster.ts";
import { getDistinctDigests } from "../support/faults/digests.ts";
import {
  waitForAlarm,
  openPinnedClient,
  getClusterView,
  expectValueOnNodes,
  expectNoWrites,
  formatMember,
  getMembership,
  runReconfig,
  createSharedCluster,
} from "../support/faults/operator.ts";
import { startWriter } from "../support/writer.ts";

describe("five voters that fail one after another", () => {
  const cluster = createSharedCluster({
    watchdog: { dead_voter_timeout: 1500, ensemble_recovery_delay: 300 },
  });
  const node = (id: number) => cluster.node(id);
  const waitForFailureTolerance = (count: number) =>
    waitUntil(
      `${count} failures to be tolerated`,
      async () => (await getMembership(node(1))).failures_tolerated === count,
    );
  beforeAll(() => cluster.bootstrap(5));

  test("by default dead voters are only reported, and can be replaced by new nodes in one change", async () => {
    await waitForFailureTolerance(2);
    await Promise.all([node(4).kill(), node(5).kill()]);
    const newNodes = [(await cluster.create(6)).start(), (await cluster.create(7)).start()];
    // The alarm takes longer than `dead_voter_timeout`.
    expect(await waitForAlarm(node(1), "deadVoter", /node 4, 5/)).toContain("--remove 4 --remove 5");
    expect((await node(1).get("/v1/metrics")).body).toContain('alarm{kind="dead_voter"} 1');
    await waitUntil("the log line", () => node(1).readLogs().includes("deadVoter"));
    await cluster.waitForVoters([1, 2, 3, 4, 5]);
    await waitForFailureTolerance(0);

    for (const member of newNodes) await member.waitUntilNotReady(/wait/);
    await runReconfig(node(1), "--remove", "4,5", "--add", newNodes.map(formatMember).join(","));
    await cluster.waitForVoters([1, 2, 3, 6, 7]);
    await waitForFailureTolerance(2);
  });

  test("in shrink mode the cluster survives three failures, keeps three voters, and returns to five", async () => {
    await runReconfig(node(1), "--watchdog", "shrink");
    const writer = await startWriter([node(6).grpcAddress, node(7).grpcAddress], { concurrency: 1 });
    const roles = await node(7).getRoles();
    for (const id of [1, 2]) {
      await node(id).kill();
      await cluster.waitForRoles(Object.assign(roles, { [id]: "learner" }));
      await writer.waitForProgress();
    }
    await node(3).kill();
    await waitForAlarm(node(7), "deadVoter", /1, 2, 3/);
    await writer.waitForProgress();
    expect(await node(7).getRoles()).toEqual(roles);

    for (const id of [1, 2, 3]) node(id).start();
    await cluster.waitForVoters([1, 2, 3, 6, 7]);
    await writer.expectNothingLost([node(1).grpcAddress]);
  });
});

describe("a member whose data directory is replaced by an old copy", () => {
  const cluster = createSharedCluster();
  beforeAll(() => cluster.bootstrap(3));

  test("is detected by a peer that knows its acked index, does not vote, and rebuilds", async () => {
    const [rolledBackNode] = await cluster.getFollowers();
    const copyDirectory = join(rolledBackNode.directory, "copy");
    await rolledBackNode.stop();
    cpSync(rolledBackNode.dataDirectory, copyDirectory, { recursive: true });
    await rolledBackNode.start().waitUntilReady();
    const [holder, witness] = cluster.nodes.filter((node) => node !== rolledBackNode);

    cluster.partition([witness]);
    await (await openPinnedClient(holder)).put("acknowledged", "1");
    cluster.heal();
    await expectValueOnNodes(cluster.nodes, "acknowledged", "1");
    // Members exchange status reports once per election timeout. Until then `witness` does not know the acked index.
    const { applied_index: writeIndex } = await getClusterView(witness);
    await waitUntil("the witness to learn the member's applied index", async () => {
      const { members } = await getClusterView(witness);
      return members.find(({ id }) => id === rolledBackNode.id).applied_index >= writeIndex;
    });
    await Promise.all([holder.stop(), rolledBackNode.stop()]);
    // As leader, `witness` could replicate the missing entries to the old copy before they exchange status reports.
    await waitUntil("the witness to have no leader", async () => !(await getClusterView(witness)).leader_id);
    rmSync(rolledBackNode.dataDirectory, { recursive: true });
    cpSync(copyDirectory, rolledBackNode.dataDirectory, { recursive: true });
    rolledBackNode.start();
    expect(await waitForAlarm(rolledBackNode, "damaged")).toContain("old copy");
    await expectNoWrites([rolledBackNode, witness], "acknowledged");

    holder.start();
    await expectValueOnNodes(cluster.nodes, "acknowledged", "1");
    await cluster.waitForVoters([1, 2, 3]);
    expect(await getDistinctDigests(cluster.nodes)).toHaveLength(1);
    expect(readdirSync(rolledBackNode.dataDirectory)).toContainEqual(expect.stringMatching(/^set-aside/));
  });
});
