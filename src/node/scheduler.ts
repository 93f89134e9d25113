import { type Cancel, type Clock, coalesce } from "../common/clock.ts";
import { MetaError } from "../common/errors.ts";

/**
 * Schedules a node's work. Events only change state and call `wake`; one iteration then processes all of them, which
 * batches the work. After `halt` no callback runs, and background tasks that wait on the scheduler never resume.
 */
export class Scheduler {
  readonly #clock: Clock;
  readonly #onIteration: () => void;
  readonly #onError: (error: unknown) => void;
  readonly #timers = new Set<Cancel>();
  readonly #conditions = new Set<() => void>();
  readonly #haltListeners = new Set<() => void>();
  #wakeTimer: { readonly atMs: number; readonly cancel: Cancel } | undefined;
  #isIterationPending = false;
  #isIterationImmediate = false;
  /** At most one iteration waits for `clock.setImmediate`, so long work yields to the event loop between iterations. */
  readonly #scheduleIteration: () => void;
  #isHalted = false;

  constructor(clock: Clock, onIteration: () => void, onError: (error: unknown) => void) {
    this.#clock = clock;
    this.#onIteration = onIteration;
    this.#onError = onError;
    this.#scheduleIteration = coalesce(clock, this.#runIteration);
  }

  get isHalted(): boolean {
    return this.#isHalted;
  }

  wake(): void {
    if (this.#isIterationPending) return;
    this.#isIterationPending = true;
    this.#scheduleIteration();
  }

  /**
   * Ensures an iteration at or before monotonic time `atMs`. Only the earliest time is kept, so call it in every
   * iteration.
   */
  wakeBy(atMs: number): void {
    if (this.#wakeTimer && this.#wakeTimer.atMs <= atMs + 1) return;
    this.#wakeTimer?.cancel();
    const cancel = this.setTimeout(
      Math.max(0, atMs - this.#clock.monotonicMs()),
      () => (this.#wakeTimer = undefined),
    );
    this.#wakeTimer = { atMs, cancel };
  }

  /** Runs `action` now and schedules an iteration. An exception halts the node. */
  run(action: () => void): void {
    this.#runGuarded(action);
    this.wake();
  }

  /**
   * Like `run`, but the iteration precedes any other I/O, so its messages are sent in this pass of the event loop. Use
   * it for events that are already batches: a peer's frame, or a completed log write.
   */
  runWithImmediateIteration(action: () => void): void {
    if (!this.#isIterationImmediate) this.#clock.nextTick(this.#runIteration);
    this.#isIterationPending = this.#isIterationImmediate = true;
    this.#runGuarded(action);
  }

  /** Runs `callback` when `work` resolves. A rejection halts the node. */
  onResolved<T>(work: Promise<T>, callback?: (value: T) => void): void {
    work.then(
      (value) => this.run(() => callback?.(value)),
      (error: unknown) => {
        if (!this.#isHalted) this.#onError(error);
      },
    );
  }

  setTimeout(delayMs: number, action: () => void): Cancel {
    if (this.#isHalted) return () => undefined;
    const cancel = this.#clock.setTimeout(delayMs, () => {
      this.#timers.delete(cancel);
      this.run(action);
    });
    this.#timers.add(cancel);
    return () => {
      if (this.#timers.delete(cancel)) cancel();
    };
  }

  sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.setTimeout(delayMs, resolve));
  }

  /** Runs `work` now, and again `pauseMs` after each completion, until the node halts. */
  repeat(pauseMs: number, work: () => Promise<void>): void {
    this.onResolved(work(), () => this.setTimeout(pauseMs, () => this.repeat(pauseMs, work)));
  }

  /** Checks `condition` after each iteration. Resolves to false if `timeoutMs` elapses first. */
  waitUntil(condition: () => boolean, timeoutMs = Infinity): Promise<boolean> {
    if (condition()) return Promise.resolve(true);
    const { promise, resolve } = Promise.withResolvers<boolean>();
    const finish = (isMet: boolean): void => {
      this.#conditions.delete(check);
      cancelTimer?.();
      resolve(isMet);
    };
    const check = (): void => {
      if (condition()) finish(true);
    };
    const cancelTimer = timeoutMs === Infinity ? undefined : this.setTimeout(timeoutMs, () => finish(false));
    this.#conditions.add(check);
    this.wake();
    return promise;
  }

  /** Runs `work` for a waiting caller, and rejects if the node halts before `work` settles. */
  runUnlessHalted<T>(work: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#isHalted) throw new MetaError("UNAVAILABLE", "the node is stopping. Use another member.");
      const onHalt = (): void =>
        reject(
          new MetaError(
            "OUTCOME_UNKNOWN",
            "the node stopped before the request completed. Use another member.",
          ),
        );
      const result = work();
      this.#haltListeners.add(onHalt);
      this.wake();
      result.finally(() => this.#haltListeners.delete(onHalt)).then(resolve, reject);
    });
  }

  /** Resolves when `work` resolves or the node halts, whichever happens first. */
  raceWithHalt(work: Promise<unknown>): Promise<void> {
    const { promise, resolve }: PromiseWithResolvers<void> = Promise.withResolvers();
    if (this.#isHalted) resolve();
    this.#haltListeners.add(resolve);
    this.onResolved(work, () => resolve());
    return promise;
  }

  halt(): void {
    this.#isHalted = true;
    for (const onHalt of this.#haltListeners) onHalt();
    this.#haltListeners.clear();
    for (const cancel of this.#timers) cancel();
    this.#timers.clear();
    this.#conditions.clear();
  }

  readonly #runIteration = (): void => {
    if (!this.#isIterationPending) return;
    this.#isIterationPending = this.#isIterationImmediate = false;
    this.#runGuarded(this.#onIteration);
    for (const check of this.#conditions) this.#runGuarded(check);
  };

  #runGuarded(action: () => void): void {
    if (this.#isHalted) return;
    try {
      action();
    } catch (error) {
      this.#onError(error);
    }
  }
}
