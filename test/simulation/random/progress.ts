import { compareLogIds } from "../../../src/raft/entry.ts";
import type { Membership } from "../../../src/raft/membership.ts";
import type { Machine } from "../machine.ts";
import { captureOutcome } from "../workload/client.ts";
import { put } from "../workload/commands.ts";
import type { FaultInjector } from "./fault-injector.ts";

const SUPERVISOR_INTERVAL_MS = 500;
const OPERATOR_TIMEOUT_MS = 10_000;

/**
 * Checks liveness after the faults stop: a write through one machine is read through another, and every machine becomes
 * a ready member.
 */
export async function checkProgress(injector: FaultInjector): Promise<void> {
  const { cluster, random } = injector;
  const { simulation, client, machines } = cluster;
  const { scheduler } = simulation;
  scheduler.spawn(() => superviseNodes(injector));
  scheduler.spawn(() => recoverIfNeeded(injector));
  let hasReadBack = false;
  scheduler.spawn(async () => {
    for (; !hasReadBack; await scheduler.sleep(100)) {
      const writeOutcome = await client.write(random.pick(machines), put("ping", "yes"), { timeoutMs: 500 });
      hasReadBack =
        !writeOutcome.error && (await client.read(random.pick(machines), 500)).value?.ping === "yes";
    }
  });
  await cluster.waitUntil("a write is read back", () => hasReadBack);
  await cluster.waitForConvergence();
}

/** Starts the nodes that are down, and restarts those that need a restart or a newer `join` list to rejoin. */
async function superviseNodes(injector: FaultInjector): Promise<void> {
  const { cluster } = injector;
  for (; ; await cluster.simulation.scheduler.sleep(SUPERVISOR_INTERVAL_MS)) {
    if (cluster.membership.version > 0) injector.updateJoinLists();
    for (const machine of cluster.machines) {
      const phase = machine.node && machine.getStatus().phase;
      const hasOldConfig = `${machine.activeSettings?.join}` !== `${machine.settings.join}`;
      const needsJoin = phase !== "member" || knowsNoMemberAddress(injector, machine);
      if (phase === "removed" || (hasOldConfig && needsJoin)) machine.crash();
      machine.start();
    }
  }
}

/** Whether `machine` missed its own removal and knows the current address of no member. */
function knowsNoMemberAddress({ cluster }: FaultInjector, machine: Machine): boolean {
  const getRaftAddresses = ({ members }: Membership) => members.map(({ addresses }) => addresses.raft);
  const knownAddresses = [
    ...(machine.activeSettings?.join ?? []),
    ...getRaftAddresses(machine.node!.membership),
  ];
  return (
    !cluster.isMember(machine) &&
    !getRaftAddresses(cluster.membership).some((address) => knownAddresses.includes(address))
  );
}

async function recoverIfNeeded(injector: FaultInjector): Promise<void> {
  const { cluster, random } = injector;
  for (;;) {
    await cluster.simulation.scheduler.sleep(OPERATOR_TIMEOUT_MS);
    if (cluster.leader || !injector.mayNeedOperator()) continue;
    // A joining node that has not learned of its admission has no data, and the error of `recover` recommends omitting it.
    const survivors = cluster.machines.filter(
      (machine) => machine.node && cluster.isMember(machine) && machine.directory.identity.clusterId !== "",
    );
    if (survivors.length === 0) continue;
    const survivorIds = survivors.map(({ id }) => id);
    const recover = (machine: Machine) =>
      captureOutcome(machine.sendRequest((node) => node.recover(survivorIds, false, "test")));
    let { error } = await recover(random.pick(survivors));
    // A survivor whose log is behind may not know the others. Its error recommends a retry on the most complete log.
    const [mostUpToDate] = survivors
      .filter(({ node }) => node)
      .sort((a, b) => compareLogIds(b.getStatus().lastLog, a.getStatus().lastLog));
    if (error === "CHANGE_REFUSED" && mostUpToDate) ({ error } = await recover(mostUpToDate));
    cluster.simulation.trace?.(`operator: recover ${survivorIds}: ${error ?? "succeeded"}`);
    cluster.simulation.countEvent(`recoveries by an operator ${error ? "failed" : "succeeded"}`);
  }
}
