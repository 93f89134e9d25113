import { Random } from "./random.ts";
import { Scheduler } from "./scheduler.ts";

/** The scheduler, random source and diagnostics that all components of one run share. */
export class Simulation {
  readonly scheduler = new Scheduler();
  readonly random: Random;
  /** The number of occurrences of each event, which shows what the runs exercise. */
  readonly counts = new Map<string, number>();
  /** Undefined unless tracing is enabled, so that `simulation.trace?.(...)` does not build its argument. */
  readonly trace: ((text: string) => void) | undefined;

  constructor(seed: number, writeTrace?: (line: string) => void) {
    this.random = new Random(seed);
    this.trace = writeTrace && ((text) => writeTrace(`${this.nowMs.toFixed(2).padStart(9)} ${text}`));
  }

  get nowMs(): number {
    return this.scheduler.nowMs;
  }

  countEvent(eventName: string, increment = 1): void {
    this.counts.set(eventName, (this.counts.get(eventName) ?? 0) + increment);
  }
}
