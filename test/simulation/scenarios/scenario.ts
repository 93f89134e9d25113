import { expect, test } from "vitest";
import { assertDefined } from "../../../src/common/assert.ts";
import type { NodeSettings, WatchdogSettings } from "../../../src/node/interfaces/environment.ts";
import { requestLeave } from "../../../src/cli/meta/request-leave.ts";
import type { Command } from "../../../src/protocol/commands.ts";
import type { Reconfiguration } from "../../../src/protocol/reconfiguration.ts";
import { Cluster, DEFAULT_SETTINGS } from "../cluster.ts";
import { Simulation } from "../fakes/simulation.ts";
import type { Machine } from "../machine.ts";
import { captureOutcome, type WriteRequestOptions } from "../workload/client.ts";
import { put } from "../workload/commands.ts";

/** Each scenario runs with this many seeds, which vary its timeouts and latencies. */
const SEED_COUNT = Number(process.env.SCENARIO_SEEDS ?? 2);

/** Settings with which a few writes purge the log entries that a stopped member needs, forcing a snapshot. */
export const SHORT_LOG = {
  flushBytes: 500,
  flushAgeMs: 50,
  keepLogBytes: 200,
  catchUpLogBytes: 200,
} satisfies Partial<NodeSettings>;

export function createWatchdogSettings(settings: Partial<WatchdogSettings>): Partial<NodeSettings> {
  return { watchdog: { ...DEFAULT_SETTINGS.watchdog, ...settings } };
}

/** Makes a node report itself as release 0.1.0. It still runs the current code. */
export const OLD_RELEASE = { release: "0.1.0", maxClusterVersion: 1 } satisfies Partial<NodeSettings>;
export const NEW_RELEASE = {
  release: DEFAULT_SETTINGS.release,
  maxClusterVersion: DEFAULT_SETTINGS.maxClusterVersion,
} satisfies Partial<NodeSettings>;

export const RECOVER_MODE = createWatchdogSettings({ mode: "recover" });

type NineMachines = [Machine, Machine, Machine, Machine, Machine, Machine, Machine, Machine, Machine];

/**
 * Defines a test that runs `runSteps` on a cluster of the nodes 1 to `voters`, with node 1 as leader. With `voters: 0`
 * the cluster has no machines.
 */
export function scenario(
  title: string,
  { voters, ...settings }: { voters: number } & Partial<NodeSettings>,
  runSteps: (cluster: ScenarioCluster, ...machines: NineMachines) => Promise<void>,
): void {
  test(title, async () => {
    for (let seed = 1; seed <= SEED_COUNT; seed++) {
      const cluster = new ScenarioCluster(
        new Simulation(seed, process.env.SCENARIO_TRACE ? console.log : undefined),
        settings,
      );
      try {
        const machines = await cluster.bootstrap(Array.from({ length: voters }, (_, index) => index + 1));
        await runSteps(cluster, ...(machines as NineMachines));
      } catch (error) {
        if (error instanceof Error) error.message = `seed ${seed}: ${error.message}`;
        throw error;
      }
    }
  });
}

/** A `Cluster` with helper methods for scenarios. All checks of the random runs apply to scenarios too. */
export class ScenarioCluster extends Cluster {
  async bootstrap(ids: readonly number[]): Promise<Machine[]> {
    const machines = this.addBootstrapMachines(ids);
    if (machines[0]) {
      await this.start(...machines);
      await this.elect(machines[0]);
    }
    return machines;
  }

  /** Starts `machines`, and waits until they are ready members. */
  async start(...machines: Machine[]): Promise<void> {
    for (const machine of machines) machine.start();
    await this.waitForConvergence(machines);
  }

  async stop(machine: Machine): Promise<void> {
    machine.stop();
    await this.waitUntil(`${machine.name} has stopped`, () => !machine.isUp);
  }

  async restartWith(machine: Machine, settings: Partial<NodeSettings>): Promise<void> {
    await this.stop(machine);
    machine.settings = { ...machine.settings, ...settings };
    await this.start(machine);
  }

  async elect(machine: Machine): Promise<void> {
    await this.waitForResult(
      (await this.waitForLeaderAmong(...this.machines)).sendRequest((node) =>
        node.transferLeadership(machine.id, "test"),
      ),
    );
    await this.waitForLeaderAmong(machine);
    await this.runFor(20);
  }

  async waitForLeaderAmong(...machines: Machine[]): Promise<Machine> {
    await this.waitUntil("there is a leader", () => machines.some((machine) => machine === this.leader));
    return assertDefined(this.leader, "the leader");
  }

  write(machine: Machine, command: Command, options?: WriteRequestOptions) {
    return this.waitForResult(this.client.write(machine, command, options));
  }

  /** Sends a write that must be acknowledged, and returns its result. */
  async commit(machine: Machine, command: Command, options?: WriteRequestOptions) {
    const { value, error } = await this.write(machine, command, options);
    expect(error).toBeUndefined();
    return value!;
  }

  /** Writes enough data to cause a log purge under `SHORT_LOG`. */
  async writeFillerKeys(machine: Machine, keyCount = 20): Promise<void> {
    for (let key = 0; key < keyCount; key++) await this.commit(machine, put(`fill/${key}`, "x".repeat(100)));
    await this.runFor(300);
  }

  async expectNoWrites(...machines: Machine[]): Promise<void> {
    const writes = machines.map((machine) => this.client.write(machine, put("no-write", machine.name)));
    for (const { error } of await this.waitForResult(Promise.all(writes))) expect(error).toBeDefined();
  }

  /** Returns all values by key, using a linearizable read that must succeed. */
  async readAll(machine: Machine): Promise<Record<string, string>> {
    const { value, error } = await this.waitForResult(this.client.read(machine));
    expect(error).toBeUndefined();
    return value!;
  }

  reconfigure(machine: Machine, change: Reconfiguration) {
    return this.waitForResult(
      captureOutcome(machine.sendRequest((node) => node.reconfigure(change, "test"))),
    );
  }

  upgrade(machine: Machine) {
    return this.waitForResult(captureOutcome(machine.sendRequest((node) => node.upgradeCluster("test"))));
  }

  leave(leavingMachine: Machine, via: Machine) {
    return this.waitForResult(
      captureOutcome(requestLeave(this.operatorNetwork, [via.address], leavingMachine.id)),
    );
  }

  recover(machine: Machine, survivors: Machine[], dryRun = false) {
    const ids = survivors.map(({ id }) => id);
    return this.waitForResult(
      captureOutcome(machine.sendRequest((node) => node.recover(ids, dryRun, "test"))),
    );
  }

  /** Returns the ids of the members that have `role` in the committed membership. */
  getMemberIds(role = "voter"): number[] {
    return this.membership.members.filter((member) => member.role === role).map(({ id }) => id);
  }

  /** Writes through `machines` in round-robin order until `stop` is called, which returns the statistics. */
  startBackgroundWriter(...machines: Machine[]) {
    const stats = { errors: [] as string[], acknowledgedCount: 0, maxLatencyMs: 0 };
    const { scheduler } = this.simulation;
    let isRunning = true;
    const writerTask = (async () => {
      for (let writeIndex = 0; isRunning; writeIndex++) {
        const sentAtMs = this.simulation.nowMs;
        const { error } = await this.client.write(
          machines[writeIndex % machines.length]!,
          put("load", `${writeIndex}`),
        );
        if (error) stats.errors.push(error);
        else stats.acknowledgedCount++;
        stats.maxLatencyMs = Math.max(stats.maxLatencyMs, this.simulation.nowMs - sentAtMs);
        await scheduler.sleep(20);
      }
      return stats;
    })();
    scheduler.spawn(() => writerTask);
    return {
      stop: () => {
        isRunning = false;
        return this.waitForResult(writerTask);
      },
    };
  }
}

export function getAlarmKinds(machine: Machine): string[] {
  return machine.getStatus().alarms.map(({ kind }) => kind);
}

export function isAwaitingClearance(machine: Machine): boolean {
  return machine.getStatus().notReadyCode === "awaitingClearance";
}
