import { readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import type { MetaClient, Reconfiguration } from "../../src/client/index.ts";
import { MetaError } from "../../src/common/errors.ts";
import type { Random } from "../../test/simulation/fakes/random.ts";
import type { FaultyCluster } from "../../test/support/faults/faulty-cluster.ts";
import type { NodeProcess } from "../../test/support/processes/node-process.ts";

const CHANGE_TIMEOUT_MS = 3000;
const DAY_MS = 86_400_000;
const DISK_PARTS = ["all", "all", "state"] as const;

/** Small, so that a member that misses a few seconds needs a snapshot. */
export const RETAINED_LOG_BYTES = 128 * 1024;
/** The log is purged at about three times `RETAINED_LOG_BYTES`. */
const FILLER_WRITE_COUNT = 4;

export interface FaultContext {
  readonly cluster: FaultyCluster;
  readonly adminClient: MetaClient;
  readonly random: Random;
  /** All nodes, in random order. The first is the primary target, and is often the leader. */
  readonly targets: readonly [NodeProcess, ...NodeProcess[]];
  /** Nodes whose data was corrupted on purpose, and which may therefore report corruption. */
  readonly corruptedNodes: Set<NodeProcess>;
  /** Nodes whose disk was full, and which may therefore exit with a write error. */
  readonly fullDiskNodes: Set<NodeProcess>;
}

/**
 * Injects a fault and returns its description, or throws a `MetaError` if earlier faults prevented the injection.
 * Faults are not undone individually: `Supervisor.repair` removes all of them at once.
 */
export type Fault = (context: FaultContext) => string | Promise<string>;

const formatIds = (nodes: readonly NodeProcess[]): string => nodes.map(({ id }) => id).join(",");

/** Half of the time `nodes` restart immediately, so that their start-up overlaps the next faults. */
async function killNodes(nodes: readonly NodeProcess[], random: Random): Promise<string> {
  await Promise.all(nodes.map((node) => node.kill()));
  if (random.drawBoolean(0.5)) return formatIds(nodes);
  for (const node of nodes) node.start();
  return `${formatIds(nodes)}, restarted immediately`;
}

/** The change is conditional on `version`, so that a delayed request cannot take effect after the repair. */
async function reconfigure({ adminClient }: FaultContext, change: Reconfiguration): Promise<string> {
  const options = { timeoutMs: CHANGE_TIMEOUT_MS };
  const { version } = await adminClient.membership(options);
  await adminClient.reconfigure({ ...change, version }, options);
  return JSON.stringify(change);
}

function corruptRandomFile(directory: string, random: Random): string {
  const files = readdirSync(directory, { recursive: true, encoding: "utf8" })
    .map((name) => join(directory, name))
    .filter((path) => statSync(path).isFile() && statSync(path).size > 0 && !/LOG(\.old)?$/.test(path));
  const file = random.pick(files.sort());
  const bytes = readFileSync(file);
  const offset = random.integer(0, bytes.length - 1);
  const corruption = random.pick(["flip", "flip", "truncate", "delete"] as const);
  if (corruption === "delete") rmSync(file);
  else if (corruption === "truncate") truncateSync(file, offset);
  else {
    bytes.writeUInt8(bytes.readUInt8(offset) ^ (1 << random.integer(0, 7)), offset);
    writeFileSync(file, bytes);
  }
  return `${corruption} ${relative(directory, file)} ${corruption === "delete" ? "" : `at byte ${offset} of ${bytes.length}`}`.trim();
}

/** Injected only into a healthy cluster, one at a time: data loss on two members can legitimately lose a write. */
export const DATA_LOSS_FAULTS: Record<string, Fault> = {
  async "wiped disk"({ targets: [node] }) {
    await node.wipe();
    node.start();
    return formatIds([node]);
  },
  async "damaged disk"({ targets: [node], random, corruptedNodes }) {
    // Stop cleanly: after a crash, corruption at the end of the log is indistinguishable from a torn write.
    await node.stop();
    corruptedNodes.add(node);
    const corruption = corruptRandomFile(join(node.dataDirectory, "v1"), random);
    node.start();
    return `${node.id}: ${corruption}`;
  },
};

/** These faults may overlap in any combination. */
export const FAULTS: Record<string, Fault> = {
  "kill one": ({ targets, random }) => killNodes(targets.slice(0, 1), random),
  "kill a majority": ({ targets, random }) =>
    killNodes(targets.slice(0, Math.floor(targets.length / 2) + 1), random),
  "kill all": ({ targets, random }) => killNodes(targets, random),
  pause({ targets, random }) {
    const pausedNodes = targets.slice(0, random.integer(1, 2)).filter((node) => node.isRunning);
    if (pausedNodes.length === 0) throw new MetaError("UNAVAILABLE", "no target node is running.");
    for (const node of pausedNodes) node.pause();
    return formatIds(pausedNodes);
  },
  partition({ cluster, targets, random }) {
    const side = targets.slice(0, random.integer(1, 2));
    cluster.partition(side);
    return formatIds(side);
  },
  "one-way partition"({ cluster, targets: [node, ...rest], random }) {
    const [senders, receivers] = random.drawBoolean(0.5) ? [[node], rest] : [rest, [node]];
    cluster.block(senders, receivers);
    return `${formatIds(senders)} cannot reach ${formatIds(receivers)}`;
  },
  "partial partition"({ cluster, targets, random }) {
    const size = random.integer(1, 2);
    const [side, otherSide] = [targets.slice(0, size), targets.slice(size, -1)];
    cluster.partition(side, otherSide);
    return `${formatIds(side)} from ${formatIds(otherSide)}`;
  },
  delay({ cluster, targets, random }) {
    const senders = targets.slice(0, random.integer(1, targets.length));
    const delayMs = Math.round(random.logUniform(10, 800));
    cluster.delay(senders, targets, delayMs);
    return `${formatIds(senders)} by ${delayMs} ms`;
  },
  "clock jump"({ cluster, targets: [node], random }) {
    const clockOffsetMs = Math.round(random.logUniform(1000, 400 * DAY_MS)) * random.pick([-1, 1]);
    cluster.getFaultEnvironment(node).update({ clockOffsetMs });
    return `${node.id} by ${clockOffsetMs} ms`;
  },
  "stalled disk"({ cluster, targets: [node], random }) {
    const diskPart = random.pick(DISK_PARTS);
    cluster.getFaultEnvironment(node).update({ disk: "stalled", diskPart });
    return `${node.id}: ${diskPart}`;
  },
  "full disk"({ cluster, targets: [node], random, fullDiskNodes }) {
    const [disk, diskPart] = [random.pick(["nearly full", "full"] as const), random.pick(DISK_PARTS)];
    if (disk === "full") fullDiskNodes.add(node);
    cluster.getFaultEnvironment(node).update({ disk, diskPart });
    return `${node.id}: ${disk}, ${diskPart}`;
  },
  leave: (context) => reconfigure(context, { remove: [context.targets[0].id] }),
  /** After `leave`, the node rejoins during the repair. Here it rejoins during the next faults. */
  async "leave and join"(context) {
    const [node] = context.targets;
    const change = await reconfigure(context, { remove: [node.id] });
    await node.kill();
    node.start();
    return change;
  },
  demotion: (context) => reconfigure(context, { learners: context.targets.slice(0, 2).map(({ id }) => id) }),
  "weight change": (context) =>
    reconfigure(context, {
      weights: context.targets.map(({ id }) => ({ id, weight: context.random.integer(0, 3) })),
    }),
  async "leader transfer"({ cluster, targets }) {
    // Sent to every node, because only the leader accepts the request.
    const requestTransfer = async (node: NodeProcess): Promise<string> => {
      const to = targets.find((other) => other !== node)?.id ?? "";
      return JSON.stringify(await node.getJson(`/v1/ctrl/trigger_transfer_leader?to=${to}`));
    };
    return Promise.any(cluster.activeNodes.map(requestTransfer)).catch(() => {
      throw new MetaError("NOT_LEADER", "no leader accepted the transfer request.");
    });
  },
  async "snapshot install"({ targets: [node], adminClient }) {
    await node.kill();
    const filler = Buffer.alloc(RETAINED_LOG_BYTES);
    for (let count = 0; count < FILLER_WRITE_COUNT; count++)
      await adminClient.put("filler", filler, { timeoutMs: CHANGE_TIMEOUT_MS });
    return `${node.id} is killed, and misses more entries than the log retains`;
  },
};
