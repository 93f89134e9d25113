// The previous release and the current one in one cluster, under load from the clients of both.
import { readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { VERSION } from "../../src/cli/version.ts";
import { connect } from "../../src/client/index.ts";
import { fingerprintFiles } from "../storage/fixtures.ts";
import { startCallLoops } from "../support/client.ts";
import {
  createEmptyCluster,
  runMetactlOrThrow,
  type NodeProcess,
  runMetactl,
  waitUntil,
} from "../support/cluster.ts";
import { getDistinctDigests } from "../support/faults/digests.ts";
import { buildPreviousRelease } from "./previous-release.ts";

const LEASE_TTL_MS = 60_000;
const UNKNOWN_LEASE = { id: Number.MAX_SAFE_INTEGER, signal: new AbortController().signal };

let previousProgram;
let connectPreviousClient;

beforeAll(() => {
  const { binDirectory, clientModule } = buildPreviousRelease();
  previousProgram = { binDirectory };
  connectPreviousClient = createRequire(import.meta.url)(clientModule).connect;
});

/** Each of these is rejected by the state machine, so the client's session stores the refusal. */
async function sendRejectedCommands(client): Promise<void> {
  const outcomes = await Promise.allSettled([
    client.put("rejected", "v", { lease: UNKNOWN_LEASE }),
    client.semaphore("held/0", 2),
  ]);
  expect(outcomes.map(({ reason }) => reason?.code)).toEqual(["LEASE_NOT_FOUND", "INVALID_ARGUMENT"]);
}

async function startWorkload(endpoints: string[]) {
  const options = { endpoints, timeoutMs: 60_000 };
  const clients = [await connectPreviousClient(options), await connect(options)];
  onTestFinished(async () => void (await Promise.all(clients.map((client) => client.close()))));
  const heldSignals = [];
  for (const [index, client] of clients.entries()) {
    const lease = await client.lease({ ttlMs: LEASE_TTL_MS });
    await client.put(`leased/${index}`, "v", { lease });
    heldSignals.push(lease.signal, (await client.lock(`held/${index}`, { ttlMs: LEASE_TTL_MS })).signal);
  }
  let incrementCount = 0;
  let holderCount = 0;
  const runStep = async (loopIndex: number) => {
    const client = clients[loopIndex % clients.length];
    await client.increment("counter", 1);
    incrementCount++;
    const lock = await client.lock("contended", { ttlMs: LEASE_TTL_MS });
    expect(++holderCount).toBe(1);
    await client.put("guarded", "v");
    holderCount--;
    await Promise.all([lock.release(), sendRejectedCommands(client)]);
  };
  return {
    /** Runs `action` under load, and then checks the members' digests while sessions store refusals. */
    async runDuring(nodes: NodeProcess[], action: () => Promise<unknown>) {
      const load = startCallLoops(8, runStep);
      await load.waitForProgress(20);
      await action();
      await load.waitForProgress(20);
      await load.stop();
      for (const client of clients) {
        const lastWrite = client.put("rejected", "v", { lease: UNKNOWN_LEASE });
        await expect(lastWrite).rejects.toMatchObject({ code: "LEASE_NOT_FOUND" });
      }
      expect(await getDistinctDigests(nodes)).toHaveLength(1);
    },
    async expectNothingLost() {
      expect(heldSignals.filter(({ aborted }) => aborted)).toEqual([]);
      for (const client of clients) {
        expect(await client.increment("counter", 0)).toBe(BigInt(incrementCount));
        expect(await client.list("leased/").toArray()).toHaveLength(clients.length);
      }
    },
  };
}

async function restartWithRelease(node: NodeProcess, release: "previous" | "current"): Promise<void> {
  await node.stop();
  const isCurrent = release === "current";
  await node
    .start(isCurrent ? ["--auto-upgrade=false"] : [], isCurrent ? {} : previousProgram)
    .waitUntilReady();
}

async function startPreviousCluster() {
  // The short flush interval makes each release open a state that the other one has written.
  const cluster = createEmptyCluster({ raft_config: { flush_interval: 500 } });
  for (const node of await cluster.createAll([1, 2, 3])) node.start([], previousProgram);
  await cluster.waitUntilReady();
  await cluster.waitForVoters([1, 2, 3]);
  return cluster;
}

function expectNoRebuild(nodes: NodeProcess[]): void {
  for (const node of nodes) {
    expect(readdirSync(node.dataDirectory).filter((name) => name.startsWith("set-aside"))).toEqual([]);
    expect(node.readLogs()).not.toContain("digestMismatch");
  }
}

test("a rolling upgrade, a rollback, a second upgrade and the version change fail no call", async () => {
  const cluster = await startPreviousCluster();
  const { nodes } = cluster;
  const workload = await startWorkload(cluster.endpoints);
  for (const release of ["current", "previous", "current"] as const) {
    for (const node of nodes) await workload.runDuring(nodes, () => restartWithRelease(node, release));
  }
  expect((await nodes[0].getStatus()).cluster_version).toBe(1);

  await workload.runDuring(nodes, () =>
    runMetactlOrThrow("upgrade", "--admin-api-address", nodes[0].adminAddress),
  );
  for (const node of nodes) expect((await node.getStatus()).cluster_version).toBe(2);
  await workload.expectNothingLost();
  expectNoRebuild(nodes);

  const [node] = nodes;
  await node.stop();
  const filesBefore = fingerprintFiles(node.dataDirectory);
  expect(await node.start([], previousProgram).program.exited).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("Nothing was changed"),
  });
  expect(fingerprintFiles(node.dataDirectory)).toEqual(filesBefore);

  const backupFile = join(cluster.directory, "backup.gz");
  await runMetactlOrThrow("backup", "--grpc-api-address", nodes[1].grpcAddress, "--file", backupFile);
  expect(await runMetactl(["verify", "--file", backupFile], previousProgram)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("A newer version is needed"),
  });
});

test("with default settings, the cluster version is raised when the last node is upgraded, under a leader of either release", async () => {
  const cluster = await startPreviousCluster();
  const { nodes } = cluster;
  const workload = await startWorkload(cluster.endpoints);
  for (const node of nodes.slice(0, 2)) await workload.runDuring(nodes, () => node.restart());

  for (const successor of [nodes[2], nodes[0]]) {
    await workload.runDuring(nodes, async () => {
      await runMetactlOrThrow(
        "transfer-leader",
        "--admin-api-address",
        (await cluster.waitForLeader()).adminAddress,
        "--to",
        successor.id,
      );
      await waitUntil(
        `node ${successor.id} to lead`,
        async () => (await cluster.waitForLeader()) === successor,
      );
    });
    expect(await runMetactl(["upgrade", "--admin-api-address", nodes[1].adminAddress])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("node 3"),
    });
  }
  expect(await nodes[0].getStatus()).toMatchObject({
    cluster_version: 1,
    releases: [{ release: VERSION }, { release: VERSION }, { release: "0.1.0" }],
  });

  await workload.runDuring(nodes, async () => {
    await nodes[2].restart();
    for (const node of nodes)
      await waitUntil("version 2", async () => (await node.getStatus()).cluster_version === 2);
  });
  await workload.expectNothingLost();
  expectNoRebuild(nodes);

  const joiner = (await cluster.create(4, { raft_config: { join: [nodes[0].raftAddress] } })).start(
    [],
    previousProgram,
  );
  await joiner.waitUntilNotReady(/cluster version 2/);
});
