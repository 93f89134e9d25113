import { Cluster } from "../cluster.ts";
import { NO_NETWORK_FAULTS } from "../fakes/fake-network.ts";
import type { Random } from "../fakes/random.ts";
import { Simulation } from "../fakes/simulation.ts";
import type { Machine } from "../machine.ts";
import { captureOutcome } from "../workload/client.ts";
import { runCounter, readThroughDeposedLeaders, runReader, runWriter } from "../workload/data-clients.ts";
import { LockWorkload } from "../workload/lock-workload.ts";
import { runWatcher } from "../workload/watcher.ts";
import { Workload } from "../workload/workload.ts";
import { FAULTS } from "./faults.ts";
import { FaultInjector } from "./fault-injector.ts";
import { generateProfile, type Profile } from "./profile.ts";
import { checkProgress } from "./progress.ts";

/**
 * Injects faults under load, then stops them and requires the cluster to recover. Rejects with a `Violation` if a
 * guarantee is broken.
 */
export async function runSeed(seed: number, writeTrace?: (line: string) => void): Promise<Simulation> {
  const simulation = new Simulation(seed, writeTrace);
  const profile = generateProfile(simulation.random);
  simulation.trace?.(`seed ${seed}: ${JSON.stringify(profile)}`);
  const cluster = await createCluster(simulation, profile);

  const workload = new Workload(cluster, profile.clients.maxThinkTimeMs);
  const lockWorkload = new LockWorkload("lock", profile.clients.permits);
  const { readerCount, counterCount, watcherCount, lockClientCount } = profile.clients;
  const clients = [
    [runWriter, 1],
    [runReader, readerCount],
    [readThroughDeposedLeaders, profile.readModes.some((mode) => mode === "lease") ? 1 : 0],
    [runCounter, counterCount],
    [runWatcher, watcherCount],
    [lockWorkload.runClient, lockClientCount],
  ] as const;
  for (const [client, count] of clients)
    for (let clientIndex = 0; clientIndex < count; clientIndex++) workload.start(client);

  const injector = new FaultInjector(cluster, profile.maxOutageMs);
  await injectFaults(injector, profile);
  stopFaults(injector);
  workload.isRunning = false;
  await checkProgress(injector);
  await cluster.waitUntil("the clients finish", () => workload.hasEnded);
  lockWorkload.check(workload);
  await cluster.verifyStoredStates();
  simulation.countEvent("terms led", cluster.checks.consensus.leaderTermCount);
  return simulation;
}

async function createCluster(simulation: Simulation, profile: Profile): Promise<Cluster> {
  const { random, scheduler } = simulation;
  const cluster = new Cluster(simulation, profile.settings);
  const ids = Array.from(
    { length: profile.bootstrapNodeCount + profile.joinerCount },
    (_, index) => profile.firstId + index,
  );
  const bootstrapMachines = cluster.addBootstrapMachines(ids.slice(0, profile.bootstrapNodeCount));
  for (const machine of bootstrapMachines) randomizeClockSettings(machine, profile, random);
  for (const machine of bootstrapMachines) scheduler.schedule(random.uniform(0, 100), () => machine.start());
  if (profile.bootstrapsBeforeFaults) await cluster.waitForConvergence();
  for (const id of ids.slice(profile.bootstrapNodeCount)) {
    const joiner = cluster.addMachine(id, {
      learner: random.drawBoolean(0.3),
      ...(random.drawBoolean(0.2) && { join: [] }),
    });
    randomizeClockSettings(joiner, profile, random);
    scheduler.schedule(random.uniform(0, profile.durationMs), () => joiner.start());
  }
  return cluster;
}

function randomizeClockSettings(machine: Machine, { readModes, clockRates }: Profile, random: Random): void {
  machine.settings = { ...machine.settings, readMode: random.pick(readModes) };
  machine.clockRate = random.pick(clockRates);
}

async function injectFaults(injector: FaultInjector, profile: Profile): Promise<void> {
  const { cluster, random } = injector;
  const { simulation } = cluster;
  cluster.network.faults = profile.networkFaults;
  for (const { drive } of cluster.machines) Object.assign(drive, profile.drive);
  if (profile.fenceKills)
    cluster.onFence = (targets) => targets.forEach((machine) => injector.crash(machine));
  // Without `autoUpgrade`, this raises the cluster version while sessions hold results and faults are active.
  simulation.scheduler.schedule(random.uniform(0, profile.durationMs), () => {
    const machine = random.pick(cluster.machines);
    simulation.scheduler.spawn(() =>
      captureOutcome(machine.sendRequest((node) => node.upgradeCluster("operator"))),
    );
  });
  for (const endMs = simulation.nowMs + profile.durationMs; simulation.nowMs < endMs;) {
    const fault = random.pick(profile.faults);
    simulation.trace?.(`fault: ${fault}`);
    FAULTS[fault](injector);
    // Faults come in bursts, so that a fault often occurs during the recovery from the previous one.
    await cluster.runFor(
      random.drawBoolean(0.3) ? random.logUniform(1, 100) : random.uniform(0, profile.maxFaultIntervalMs),
    );
  }
}

function stopFaults(injector: FaultInjector): void {
  const { cluster } = injector;
  cluster.simulation.trace?.("the faults stop");
  injector.stop();
  if (cluster.membership.version > 0) injector.updateJoinLists();
  cluster.onSent = undefined;
  cluster.heal();
  cluster.network.faults = NO_NETWORK_FAULTS;
  for (const { drive } of cluster.machines) Object.assign(drive, { latencyMs: 1, slowWriteProbability: 0 });
}
