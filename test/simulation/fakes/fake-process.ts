import type { Cancel } from "../../../src/common/clock.ts";
import type { Simulation } from "./simulation.ts";

/** One server process, from start to exit. All its events go through `schedule`, so none runs after the exit. */
export class FakeProcess {
  alive = true;
  readonly #simulation: Simulation;
  readonly #afterEvent: () => void;
  readonly #exitListeners = new Set<() => void>();
  /** The events that became due during a pause. Undefined unless the process is paused. */
  #deferredEvents: (() => void)[] | undefined;

  constructor(simulation: Simulation, afterEvent: () => void) {
    this.#simulation = simulation;
    this.#afterEvent = afterEvent;
  }

  get paused(): boolean {
    return this.#deferredEvents !== undefined;
  }

  schedule(delayMs: number, action: () => void): Cancel {
    let cancelled = !this.alive;
    const runEvent = () => {
      if (cancelled || !this.alive) return;
      if (this.#deferredEvents) return void this.#deferredEvents.push(runEvent);
      this.#simulation.scheduler.afterEvent = this.#afterEvent;
      action();
    };
    this.#simulation.scheduler.schedule(delayMs, runEvent);
    return () => {
      cancelled = true;
    };
  }

  sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.schedule(delayMs, resolve));
  }

  pause(): void {
    this.#deferredEvents ??= [];
  }

  /** The timers, messages and disk writes that became ready during the pause run in an arbitrary order. */
  resume(): void {
    const { random, scheduler } = this.#simulation;
    const deferredEvents = this.#deferredEvents ?? [];
    this.#deferredEvents = undefined;
    for (const runEvent of random.drawBoolean(0.5) ? deferredEvents : random.toShuffled(deferredEvents))
      scheduler.schedule(0, runEvent);
  }

  onExit(listener: () => void): Cancel {
    this.#exitListeners.add(listener);
    return () => this.#exitListeners.delete(listener);
  }

  exit(): void {
    if (!this.alive) return;
    this.alive = false;
    for (const listener of this.#exitListeners) listener();
  }
}
