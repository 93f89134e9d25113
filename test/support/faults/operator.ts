// Helpers shared by the fault, reconfiguration and recovery tests.
import { status } from "@grpc/grpc-js";
import { afterAll, beforeEach, expect, onTestFinished } from "vitest";
import { connect } from "../../../src/client/index.ts";
import { closeAfterTest, runMetactlOrThrow, type NodeProcess, runMetactl, waitUntil } from "../cluster.ts";
import { connectDatabend, put } from "../databend-client.ts";
import type { ExtraSettings } from "../processes/process-cluster.ts";
import { FaultyCluster } from "./faulty-cluster.ts";

type Arguments = (string | number)[];

/**
 * Creates an empty cluster for the enclosing `describe`. Each test starts from the state that the previous one left.
 */
export function createSharedCluster(settings: ExtraSettings = {}): FaultyCluster {
  const cluster = new FaultyCluster(settings);
  beforeEach(({ onTestFailed }) => onTestFailed(() => console.error(cluster.formatDiagnostics())));
  afterAll(() => cluster.close());
  return cluster;
}

/** Like `startCluster`, the cluster is closed when the test ends. */
export function startFaultyCluster(size: number, settings: ExtraSettings = {}): Promise<FaultyCluster> {
  return closeAfterTest(new FaultyCluster(settings)).bootstrap(size);
}

export const getAdminFlags = (node: NodeProcess) => ["--admin-api-address", node.adminAddress];

/** The format of `--add` and `--members`. */
export const formatMember = (node: NodeProcess) => `${node.id}=${node.raftAddress}`;

export const getIds = (nodes: readonly NodeProcess[]) => nodes.map(({ id }) => id);

export async function runReconfig(node: NodeProcess, ...args: Arguments) {
  return JSON.parse(await runMetactlOrThrow("reconfig", ...getAdminFlags(node), "--json", ...args));
}

/** Runs a metactl `command` that must fail, and returns its standard error. */
export async function expectCommandFailure(
  command: string,
  node: NodeProcess,
  ...args: Arguments
): Promise<string> {
  const { code, stdout, stderr } = await runMetactl([command, ...getAdminFlags(node), ...args]);
  expect(code, stdout).not.toBe(0);
  return stderr;
}

export const getMembership = (node: NodeProcess) => node.getJson("/v1/cluster/membership");

export const getClusterView = async (node: NodeProcess) => (await node.getJson("/v1/node")).cluster;

/** Waits until `node` raises an alarm of this `kind` that matches `message`, and returns the alarm's message. */
export function waitForAlarm(node: NodeProcess, kind: string, message = /./): Promise<string> {
  return waitUntil(`the ${kind} alarm on node ${node.id}`, async () => {
    const { alarms } = await getClusterView(node);
    return alarms.find((alarm) => alarm.kind === kind && message.test(alarm.message))?.message;
  });
}

/** Opens a client that connects only to `nodes`, and is closed when the test ends. */
export async function openPinnedClient(...nodes: NodeProcess[]) {
  const meta = await connect({
    endpoints: nodes.map((node) => node.grpcAddress),
    discover: false,
    timeoutMs: 60_000,
  });
  onTestFinished(() => meta.close());
  return meta;
}

/** Waits until each node reports that it is not ready, and expects the node to reject a write to `key`. */
export async function expectNoWrites(nodes: readonly NodeProcess[], key: string): Promise<void> {
  const rejections = nodes.map(async (node) => {
    await node.waitUntilNotReady();
    const meta = await connectDatabend(node);
    await expect(meta.runOperations(put(key, "rejected"))).rejects.toMatchObject({
      code: status.UNAVAILABLE,
    });
  });
  await Promise.all(rejections);
}

export async function expectValueOnNodes(
  nodes: readonly NodeProcess[],
  key: string,
  value: string | undefined,
) {
  await Promise.all(nodes.map((node) => node.waitUntilReady()));
  expect(await Promise.all(nodes.map((node) => node.read(key)))).toEqual(nodes.map(() => value));
}
