import { getVotersAndSuspended } from "../../../src/node/confchange/plan.ts";
import { isSameNode, type Membership, type NodeIdentity } from "../../../src/raft/membership.ts";
import { Quorum } from "../../../src/raft/quorum.ts";
import type { Cluster } from "../cluster.ts";
import { type Directory, getEffectiveMembership, getRecoveryPromises } from "../fakes/directory.ts";
import type { Random } from "../fakes/random.ts";
import type { Machine } from "../machine.ts";

/** Helpers and state for the faults of one run. Each fault is reverted after a delay, or at the latest by `stop`. */
export class FaultInjector {
  isRunning = true;
  readonly cluster: Cluster;
  readonly random: Random;
  readonly #maxOutageMs: number;
  readonly #pendingReverts = new Set<() => void>();

  constructor(cluster: Cluster, maxOutageMs: number) {
    this.cluster = cluster;
    this.random = cluster.simulation.random;
    this.#maxOutageMs = maxOutageMs;
  }

  /** Prefers the leader, because faults on the leader cause elections. */
  pickTarget(): Machine {
    const { leader, machines } = this.cluster;
    return leader && this.random.drawBoolean(0.5) ? leader : this.random.pick(machines);
  }

  /** Runs `revert` after a random outage duration. Half of all outages are shorter than an election timeout. */
  scheduleRevert(revert: () => void): void {
    const { random } = this;
    const outageMs = random.drawBoolean(0.5)
      ? random.logUniform(1, 500)
      : random.uniform(0, this.#maxOutageMs);
    const revertOnce = () => this.#pendingReverts.delete(revertOnce) && revert();
    this.#pendingReverts.add(revertOnce);
    this.cluster.simulation.scheduler.schedule(this.isRunning ? outageMs : 0, revertOnce);
  }

  crash(machine: Machine): void {
    if (!machine.isUp || !this.isRunning) return;
    if (this.random.drawBoolean(0.7)) machine.crash();
    else machine.losePower();
    this.scheduleRevert(() => machine.start());
  }

  /**
   * Whether every membership that may be in effect has a quorum of intact directories without the one of `lostMachine`.
   */
  hasQuorumWithout(lostMachine: Machine): boolean {
    const remainingDirectories = this.#getIntactDirectories().filter(
      (directory) => directory !== lostMachine.directory,
    );
    return this.#getPossibleMemberships().every((membership) =>
      new Quorum(membership).isReachedBy((voter) => hasDirectory(remainingDirectories, voter)),
    );
  }

  /**
   * Whether the cluster may correctly be unable to progress without an operator. That is the case if a lost directory
   * is needed by a quorum (after a concurrent membership change), by the startup barrier in `recover` mode, or as the
   * coordinator of a recovery promise.
   */
  mayNeedOperator(): boolean {
    const isIntact = (member: NodeIdentity) => hasDirectory(this.#getIntactDirectories(), member);
    const memberships = [
      ...this.#getPossibleMemberships(),
      ...this.#getIntactDirectories().map((directory) => directory.checkpoint.membership),
    ];
    const hasLostVoter = (membership: Membership) => !getVotersAndSuspended(membership).every(isIntact);
    const recoveryPromises = this.#getIntactDirectories().flatMap(getRecoveryPromises);
    return (
      recoveryPromises.some(({ coordinator }) => !isIntact(coordinator)) ||
      this.#getPossibleMemberships().some((membership) => !new Quorum(membership).isReachedBy(isIntact)) ||
      (memberships.some(({ watchdog }) => watchdog.mode === "recover") && memberships.some(hasLostVoter))
    );
  }

  /** Sets every `join` list to the current addresses, as deployment tooling would, so that a node can always rejoin. */
  updateJoinLists(): void {
    const join = this.cluster.addresses;
    for (const machine of this.cluster.machines) machine.settings = { ...machine.settings, join };
  }

  stop(): void {
    this.isRunning = false;
    for (const revert of this.#pendingReverts) revert();
  }

  #getIntactDirectories(): Directory[] {
    return this.cluster.machines
      .map(({ directory }) => directory)
      .filter(({ quarantineReason }) => !quarantineReason);
  }

  #getPossibleMemberships(): Membership[] {
    const committedMembership = this.cluster.membership;
    const newerMemberships = this.#getIntactDirectories()
      .map(getEffectiveMembership)
      .filter(
        ({ epoch, version }) =>
          (epoch - committedMembership.epoch || version - committedMembership.version) > 0,
      );
    return [committedMembership, ...newerMemberships];
  }
}

function hasDirectory(directories: readonly Directory[], member: NodeIdentity): boolean {
  return directories.some(({ identity }) => isSameNode(identity, member));
}
