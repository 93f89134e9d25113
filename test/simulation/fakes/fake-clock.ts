import type { Cancel, Clock } from "../../../src/common/clock.ts";
import type { FakeProcess } from "./fake-process.ts";
import type { Simulation } from "./simulation.ts";

/** The wall-clock time, without skew, at which every run starts. */
const START_WALL_MS = Date.UTC(2030, 0, 1);

/**
 * `getSkewMs` is called on every read, so the wall clock can jump. The monotonic clock has a random origin and runs at
 * `rate`.
 */
export function createFakeClock(
  simulation: Simulation,
  process: FakeProcess,
  getSkewMs: () => number,
  rate = 1,
): Clock {
  const originMs = simulation.nowMs - simulation.random.uniform(0, 5000);
  return {
    wallMs: () => Math.floor(START_WALL_MS + simulation.nowMs + getSkewMs()),
    monotonicMs: () => (simulation.nowMs - originMs) * rate,
    setTimeout: (delayMs, action): Cancel =>
      process.schedule(Math.max(1, delayMs) / rate + simulation.random.fraction(), action),
    setImmediate: (action) => void process.schedule(0.02, action),
    nextTick: (action) => void process.schedule(0, action),
  };
}
