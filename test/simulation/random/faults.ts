import { requestLeave } from "../../../src/cli/meta/request-leave.ts";
import type { Reconfiguration } from "../../../src/protocol/reconfiguration.ts";
import { TOTAL_BYTES } from "../fakes/drive.ts";
import type { Machine } from "../machine.ts";
import { captureOutcome } from "../workload/client.ts";
import type { FaultInjector } from "./fault-injector.ts";

export type FaultName = keyof typeof FAULTS;

/** The faults and operator actions that a random run can inject. */
export const FAULTS = {
  crash(injector) {
    injector.crash(injector.pickTarget());
  },

  crashSeveral(injector) {
    const probability = injector.random.pick([0.5, 1]);
    for (const machine of injector.cluster.machines)
      if (injector.random.drawBoolean(probability)) injector.crash(machine);
  },

  /** Crashes a machine around a disk write. That window is too short for a crash at a random time to hit it often. */
  crashAtWrite(injector) {
    const { random, cluster } = injector;
    const labelPrefix = random.pick([
      "vote",
      "vote",
      "log append",
      "log purge",
      "log reset",
      "state",
      "snapshot",
      "",
    ]);
    const createWriteHook = (machine: Machine) => (label: string) => {
      if (!label.startsWith(labelPrefix) || random.drawBoolean(0.3)) return;
      for (const { drive } of cluster.machines) drive.onWrite = undefined;
      cluster.simulation.scheduler.schedule(random.uniform(0, 3 * machine.drive.latencyMs), () =>
        injector.crash(machine),
      );
    };
    for (const machine of cluster.machines) machine.drive.onWrite = createWriteHook(machine);
  },

  /**
   * Isolates several consecutive leaders, each right after its election, and reconnects the previous one. The logs then
   * end in different terms, so an entry of an old term can reach a quorum and still be overwritten.
   */
  isolateSuccessiveLeaders(injector) {
    const { random, cluster } = injector;
    const { network, simulation } = cluster;
    let remainingCount = random.integer(2, 4);
    let isolatedTerm = 0;
    const isolateLeader = (machine: Machine) => {
      isolatedTerm = machine.directory.vote.term;
      cluster.heal();
      // A refused connection starts an election without the wait for an election timeout.
      network.refuseConnections(machine.address);
      cluster.isolate(machine);
      simulation.scheduler.schedule(random.uniform(0, 6 * machine.drive.latencyMs), () => {
        if (!injector.isRunning) return;
        machine.crash();
        machine.start();
      });
      if (--remainingCount === 0)
        simulation.scheduler.schedule(random.uniform(0, 3000), () => cluster.heal());
    };
    cluster.onSent = (machine, message) => {
      if (message.kind !== "append" || message.term <= isolatedTerm) return;
      if (remainingCount > 0) return isolateLeader(machine);
      // Stall the last leader's disk, so that its followers acknowledge its first entry before it has stored that
      // entry.
      cluster.onSent = undefined;
      stallDrive(injector, machine);
    };
    if (cluster.leader) isolateLeader(cluster.leader);
  },

  stop(injector) {
    const machine = injector.pickTarget();
    machine.stop();
    injector.scheduleRevert(() => machine.start());
  },

  pause(injector) {
    const machine = injector.pickTarget();
    machine.pause();
    injector.scheduleRevert(() => machine.resume());
  },

  partition(injector) {
    const { cluster, random } = injector;
    const target = injector.pickTarget();
    cluster.isolate(target, ...cluster.machines.filter(() => random.drawBoolean(0.25)));
    injector.scheduleRevert(() => cluster.heal());
  },

  /**
   * The followers see the leader as crashed, and some of them restart, while the leader may still have a read lease.
   */
  deposeLeader(injector) {
    const { cluster, random } = injector;
    const { leader } = cluster;
    if (!leader) return;
    cluster.network.refuseConnections(leader.address);
    cluster.isolate(leader);
    for (const machine of cluster.machines) {
      if (machine === leader || !machine.isUp || random.drawBoolean(0.7)) continue;
      machine.crash();
      machine.start();
    }
    injector.scheduleRevert(() => cluster.heal());
  },

  /** Disconnects a random subset of one machine's links, in one direction. */
  disconnectLinks(injector) {
    const { cluster, random } = injector;
    const target = injector.pickTarget();
    const isOutbound = random.drawBoolean(0.5);
    for (const other of cluster.machines.filter(() => random.drawBoolean(0.7))) {
      const [from, to] = isOutbound ? [target, other] : [other, target];
      cluster.network.disconnect(from, to);
      injector.scheduleRevert(() => cluster.network.reconnect(from, to));
    }
  },

  delayMessages(injector) {
    const target = injector.pickTarget();
    const kind = injector.random.pick([
      "vote",
      "append",
      "accepted",
      "heartbeat",
      "forward",
      "readIndex",
      "takeOver",
      "",
    ]);
    const heldPackets = injector.cluster.network.holdPackets(
      ({ from, to, message }) => (from === target || to === target) && message.kind.startsWith(kind),
    );
    injector.scheduleRevert(() => {
      heldPackets.stopHolding();
      injector.scheduleRevert(() => heldPackets.release());
    });
  },

  /** A proxy or a firewall can refuse a connection to a node that is alive. */
  refuseConnections(injector) {
    injector.cluster.network.refuseConnections(injector.pickTarget().address);
  },

  stallDisk(injector) {
    stallDrive(injector, injector.pickTarget());
  },

  fillDisk(injector) {
    const machine = injector.pickTarget();
    machine.drive.freeBytes = injector.random.pick([0, 1000]);
    injector.scheduleRevert(() => {
      machine.drive.freeBytes = TOTAL_BYTES / 2;
      machine.start();
    });
  },

  jumpClock(injector) {
    injector.pickTarget().clockSkewMs =
      injector.random.pick([-1, 1]) * injector.random.logUniform(10, 10_000_000);
  },

  loseDirectory(injector) {
    const machine = injector.pickTarget();
    if (!injector.hasQuorumWithout(machine)) return;
    if (injector.random.drawBoolean(0.5)) machine.wipeDirectory();
    else machine.corruptDirectory();
    injector.updateJoinLists();
    injector.scheduleRevert(() => machine.start());
  },

  /** Always moves the same machine: two machines that change address concurrently could not find each other. */
  changeAddress(injector) {
    const machine = injector.cluster.machines[0]!;
    if (injector.cluster.membership.version === 0) return;
    machine.changeAddress(`${machine.name}:${injector.random.integer(2, 9)}`);
    injector.updateJoinLists();
    injector.scheduleRevert(() => machine.start());
  },

  transferLeadership(injector) {
    const { cluster, random } = injector;
    const { id } = random.pick(cluster.machines);
    runOperatorCall(
      injector,
      "transfers",
      (cluster.leader ?? injector.pickTarget()).sendRequest((node) => node.transferLeadership(id, "test")),
    );
  },

  leave(injector) {
    const { cluster, random } = injector;
    const machine = injector.pickTarget();
    cluster.simulation.trace?.(`operator: ${machine.name} leaves`);
    injector.updateJoinLists();
    runOperatorCall(
      injector,
      "leaves",
      requestLeave(cluster.operatorNetwork, random.toShuffled(cluster.addresses), machine.id),
    );
    if (random.drawBoolean(0.5)) injector.scheduleRevert(() => injector.crash(machine));
  },

  reconfigure(injector) {
    const change = generateReconfiguration(injector);
    injector.cluster.simulation.trace?.(`operator: ${JSON.stringify(change)}`);
    injector.updateJoinLists();
    runOperatorCall(
      injector,
      "reconfigurations",
      injector.pickTarget().sendRequest((node) => node.reconfigure(change, "test")),
    );
  },
} satisfies Record<string, (injector: FaultInjector) => void>;

function stallDrive(injector: FaultInjector, { drive }: Machine): void {
  drive.stalledUntilMs = Infinity;
  injector.scheduleRevert(() => (drive.stalledUntilMs = 0));
}

function runOperatorCall(
  { cluster: { simulation } }: FaultInjector,
  eventName: string,
  call: Promise<unknown>,
): void {
  simulation.scheduler.spawn(async () =>
    simulation.countEvent(`${eventName} ${(await captureOutcome(call)).error ? "failed" : "succeeded"}`),
  );
}

function generateReconfiguration(injector: FaultInjector): Reconfiguration {
  const { cluster, random } = injector;
  const ids = cluster.membership.members.map(({ id }) => id);
  const pickSubset = <T>(items: readonly T[]) => items.filter(() => random.drawBoolean(0.4));
  const toMemberSpecs = (machines: Machine[]) =>
    machines.map(({ id, address }) => ({ id, endpoint: address, learner: random.drawBoolean(0.2) }));
  const assignGroups = (names: string[]) => {
    const groupNames = ids.map(() => random.pick(names));
    return names.map((name) => ({ name, ids: ids.filter((_, index) => groupNames[index] === name) }));
  };
  return random.pick<() => Reconfiguration>([
    () => ({ members: toMemberSpecs(cluster.machines.filter(() => random.drawBoolean(0.6))) }),
    () => ({
      add: toMemberSpecs(cluster.machines.filter(({ id }) => !ids.includes(id))),
      remove: pickSubset(ids),
    }),
    () => ({ learners: pickSubset(ids) }),
    () => ({ voters: pickSubset(ids) }),
    () => ({ weights: ids.map((id) => ({ id, weight: random.pick([0, 1, 1, 2, 3]) })) }),
    () => ({ groups: assignGroups(random.pick([[""], ["a", "b"], ["a", "b", "c"]])) }),
    () => ({ watchdog: { mode: random.pick(["alert", "shrink", "recover"] as const) } }),
  ])();
}
