export type Cancel = () => void;

/** The only source of time and timers for a member or a client, so that a simulation can substitute its own. */
export interface Clock {
  wallMs(): number;
  monotonicMs(): number;
  setTimeout(delayMs: number, callback: () => void): Cancel;
  /** Runs `callback` after the pending I/O events have been handled. */
  setImmediate(callback: () => void): void;
  /** Runs `callback` right after the current event has been handled, before any other I/O event. */
  nextTick(callback: () => void): void;
}

/** Node fires a timer with a longer delay immediately. A caller that waits longer must recheck the time. */
export const MAX_DELAY_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  wallMs: () => Date.now(),
  monotonicMs: () => performance.now(),
  setTimeout(delayMs, callback) {
    const timer = setTimeout(callback, Math.min(Math.max(Math.ceil(delayMs), 1), MAX_DELAY_MS));
    return () => clearTimeout(timer);
  },
  setImmediate: (callback) => void setImmediate(callback),
  nextTick: (callback) => process.nextTick(callback),
};

/** Returns a function that schedules `callback` with `clock.setImmediate`. Repeated calls before it runs are no-ops. */
export function coalesce(clock: Clock, callback: () => void): () => void {
  let isScheduled = false;
  const run = (): void => {
    isScheduled = false;
    callback();
  };
  return () => {
    if (isScheduled) return;
    isScheduled = true;
    clock.setImmediate(run);
  };
}
