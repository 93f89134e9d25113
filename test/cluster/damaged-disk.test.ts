import { readdirSync, readFileSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { ClassicLevel } from "classic-level";
import { expect, test } from "vitest";
import { encodeWriteRequest } from "../../src/protocol/codec/encode-commands.ts";
import { put, replayLog } from "../offline/fixtures.ts";
import { listFilesRecursively, flipBit, findNewestFile, openDirectory } from "../storage/fixtures.ts";
import { runMetactlOrThrow, runMetactl, startCluster, waitUntil } from "../support/cluster.ts";
import { getDistinctDigests } from "../support/faults/digests.ts";
import { waitForAlarm, expectValueOnNodes, expectNoWrites } from "../support/faults/operator.ts";
import { startWriter } from "../support/writer.ts";

const waitForQuarantineDirectory = (node) =>
  waitUntil("the quarantine directory", () =>
    readdirSync(node.dataDirectory).find((name) => /^set-aside/.test(name)),
  );

function corruptLog(directory) {
  const file = findNewestFile(directory, /v1\/log\/\d+\.log$/);
  flipBit(file, readFileSync(file).indexOf("written/"));
}

test("a member with a flipped bit in its log quarantines its data and rebuilds from its peers", async () => {
  const getLogDiskPath = (node) => join(node.directory, "log-disk");
  const cluster = await startCluster(3, (node) => ({ raft_config: { raft_log_dir: getLogDiskPath(node) } }));
  const writer = await startWriter(cluster.endpoints);
  await writer.waitForProgress(100);
  const corruptedNode = await cluster.waitForLeader();
  await corruptedNode.kill();
  corruptLog(getLogDiskPath(corruptedNode));

  await corruptedNode.start().waitUntilReady();
  await cluster.waitForVoters([1, 2, 3]);
  await writer.expectNothingLost([corruptedNode.grpcAddress]);
  const quarantineFlags = [
    "--raft-dir",
    join(corruptedNode.dataDirectory, await waitForQuarantineDirectory(corruptedNode)),
  ];
  expect((await runMetactl(["verify", ...quarantineFlags])).stderr).toMatch(/\.log is damaged at byte/);
});

test("a member that has lost synced entries neither leads nor votes for a member that lacks them", async () => {
  const cluster = await startCluster(3);
  const leader = await cluster.waitForLeader();
  const [corruptedNode, laggingNode] = await cluster.getFollowers();
  await laggingNode.kill();
  const logFile = findNewestFile(corruptedNode.dataDirectory, /v1\/log\/\d+\.log$/);
  const { size } = statSync(logFile);
  await leader.put("key", "acknowledged");
  await corruptedNode.stop();
  await leader.kill();
  truncateSync(logFile, size);

  for (const node of [corruptedNode, laggingNode]) node.start();
  await waitForAlarm(corruptedNode, "damaged", /once reached/);
  await waitForAlarm(laggingNode, "quorumLost");
  await expectNoWrites([laggingNode], "key");
  leader.start();
  await expectValueOnNodes(cluster.nodes, "key", "acknowledged");
  await waitForQuarantineDirectory(corruptedNode);
});

const STATE_CORRUPTIONS = {
  async "a flipped bit in a table"({ id, dataDirectory }) {
    // Opening the directory makes LevelDB flush the latest writes to a table.
    await (await openDirectory(dataDirectory, { id })).close();
    const tables = listFilesRecursively(dataDirectory).filter((path) => /state\/.*\.ldb$/.test(path));
    const table = tables.find((path) => readFileSync(path).includes("right"));
    flipBit(table, readFileSync(table).indexOf("right"));
  },
  async "a missing key"({ dataDirectory }) {
    const store = new ClassicLevel(join(findNewestFile(dataDirectory, /state\/.*CURRENT$/), ".."), {
      compression: false,
    });
    await store.del("rrkey");
    await store.close();
  },
  /** The rows match the stored digest, so only the comparison with peers can detect this corruption. */
  async "a write that is in no log"({ id, dataDirectory }) {
    const disk = await openDirectory(dataDirectory, { id });
    const replay = await replayLog(disk);
    const { appliedIndex, timestamps } = replay.machine;
    const writeRequests = [
      encodeWriteRequest({ author: { user: "", address: "" }, commands: [put("key", "wrong")] }),
    ];
    await replay.apply({ index: appliedIndex + 1, ...timestamps, writeRequests });
    await replay.flush();
    await disk.close();
  },
};

test.each(Object.keys(STATE_CORRUPTIONS))(
  "a member whose state has %s detects the corruption, and rebuilds",
  async (corruption) => {
    // Digests are compared every 300 heartbeats.
    const cluster = await startCluster(3, { raft_config: { heartbeat_interval: 25 } });
    const [corruptedNode, otherFollower] = await cluster.getFollowers();
    await corruptedNode.put("key", "right");
    await corruptedNode.stop();
    await STATE_CORRUPTIONS[corruption](corruptedNode);
    await waitUntil("a write that it misses", () => otherFollower.put("later", "value").then(() => true));

    await waitForQuarantineDirectory(corruptedNode.start());
    await corruptedNode.waitUntilReady();
    expect(await waitUntil("a read", () => corruptedNode.read("key"))).toBe("right");
    expect(await getDistinctDigests(cluster.nodes)).toHaveLength(1);
  },
);

test("a single node with a corrupt log fails every start", async () => {
  const cluster = await startCluster(1);
  const node = cluster.node(1);
  for (const key of ["written/1", "written/2"]) await node.put(key, "value");
  await node.stop();
  expect(await runMetactlOrThrow("verify", "--raft-dir", node.dataDirectory)).toMatch(/is intact: 2 keys/);
  corruptLog(node.dataDirectory);
  for (let attempt = 0; attempt < 2; attempt++) {
    expect(await node.start().program.exited).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/damaged/),
    });
  }
});
