import type { Cluster } from "../cluster.ts";
import type { Machine } from "../machine.ts";

/** The state that the clients of one run share. Each client is a loop that runs until `isRunning` is false. */
export class Workload {
  readonly cluster: Cluster;
  /** The maximum delay between two requests of one client. */
  readonly maxThinkTimeMs: number;
  isRunning = true;
  #activeClientCount = 0;

  constructor(cluster: Cluster, maxThinkTimeMs: number) {
    this.cluster = cluster;
    this.maxThinkTimeMs = maxThinkTimeMs;
  }

  get hasEnded(): boolean {
    return this.#activeClientCount === 0;
  }

  start(client: (workload: Workload) => Promise<void>): void {
    this.#activeClientCount++;
    this.cluster.simulation.scheduler.spawn(() => client(this).finally(() => this.#activeClientCount--));
  }

  waitThinkTime(): Promise<void> {
    const { scheduler, random } = this.cluster.simulation;
    return scheduler.sleep(random.uniform(0, this.maxThinkTimeMs));
  }

  /** Prefers a running machine, which may be paused, isolated, removed or not yet a member. */
  pickMachine(): Machine {
    const { machines, simulation } = this.cluster;
    const runningMachines = machines.filter((machine) => machine.node);
    return simulation.random.pick(runningMachines.length > 0 ? runningMachines : machines);
  }
}
