import type { Clock } from "../../common/clock.ts";
import type { EntryTimestamps } from "../../kv/interfaces.ts";

/** The rate at which cluster time advances while it is ahead of the wall clock. */
const SLOW_RATE = 0.5;

/** The two clocks that timestamp a leader's entries. Both continue from the last entry in the log. */
export class ClusterClock {
  readonly #clock: Clock;
  readonly #startMonotonicMs: number;
  /** Cluster time and monotonic time at the last moment when the wall clock was not behind cluster time. */
  #anchorTimeMs: number;
  #anchorMonotonicMs: number;
  readonly #start: EntryTimestamps;

  constructor(clock: Clock, last: EntryTimestamps) {
    this.#clock = clock;
    this.#start = last;
    this.#anchorTimeMs = last.timeMs;
    this.#anchorMonotonicMs = clock.monotonicMs();
    // Time without a leader is not counted, so an election does not expire any lease.
    this.#startMonotonicMs = this.#anchorMonotonicMs;
  }

  now(): EntryTimestamps {
    const monotonicMs = this.#clock.monotonicMs();
    const wallMs = this.#clock.wallMs();
    const slowMs = this.#anchorTimeMs + (monotonicMs - this.#anchorMonotonicMs) * SLOW_RATE;
    if (wallMs >= slowMs) {
      this.#anchorTimeMs = wallMs;
      this.#anchorMonotonicMs = monotonicMs;
    }
    return {
      timeMs: Math.floor(Math.max(wallMs, slowMs)),
      leaseClockMs: this.#start.leaseClockMs + Math.floor(monotonicMs - this.#startMonotonicMs),
    };
  }
}
