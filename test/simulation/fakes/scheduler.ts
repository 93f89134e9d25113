import type { Cancel } from "../../../src/common/clock.ts";

interface ScheduledEvent {
  readonly atMs: number;
  readonly sequence: number;
  action: (() => void) | undefined;
}

const resolvedPromise = Promise.resolve();

/** A discrete-event scheduler. Runs events in time order, and drains the microtask queue between events. */
export class Scheduler {
  nowMs = 0;
  /** An event may set this callback, which is called after the microtasks that the event queued have run. */
  afterEvent: (() => void) | undefined;
  readonly #heap: ScheduledEvent[] = [];
  #nextSequence = 0;
  #hasSpawned = false;
  #failure: { error: unknown } | undefined;

  schedule(delayMs: number, action: () => void): Cancel {
    const event: ScheduledEvent = { atMs: this.nowMs + delayMs, sequence: this.#nextSequence++, action };
    this.#push(event);
    return () => {
      event.action = undefined;
    };
  }

  sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.schedule(delayMs, resolve));
  }

  /** Fails the run with `error`. Unlike an exception, the code under test cannot catch it. */
  abort(error: unknown): void {
    this.#failure ??= { error };
  }

  /** Runs a check that is called from the code under test, and passes its exception to `abort`. */
  runCheck(check: () => void): void {
    try {
      check();
    } catch (error) {
      this.abort(error);
    }
  }

  /** Runs `task` concurrently. A rejection fails the run. */
  spawn(task: () => Promise<unknown>): void {
    this.#hasSpawned = true;
    task().catch((error: unknown) => this.abort(error));
  }

  /** Resolves with true as soon as `condition` returns true, or with false after `timeoutMs` of simulated time. */
  runUntil(condition: () => boolean, timeoutMs: number): Promise<boolean> {
    const deadlineMs = this.nowMs + timeoutMs;
    return new Promise((resolve, reject) => {
      // A `nextTick` callback queued from a microtask runs only after the microtask queue is empty.
      const queueStep = () => process.nextTick(step);
      const step = () => {
        try {
          this.#hasSpawned = false;
          this.afterEvent?.();
          this.afterEvent = undefined;
          if (this.#hasSpawned) return void resolvedPromise.then(queueStep);
          if (this.#failure) throw this.#failure.error;
          if (condition()) return resolve(true);
          if (!this.#runNext(deadlineMs)) return resolve(false);
          void resolvedPromise.then(queueStep);
        } catch (error) {
          this.abort(error);
          reject(this.#failure?.error);
        }
      };
      void resolvedPromise.then(queueStep);
    });
  }

  #runNext(deadlineMs: number): boolean {
    for (let event = this.#heap[0]; event && event.atMs <= deadlineMs; event = this.#heap[0]) {
      this.#removeFirst();
      if (!event.action) continue;
      this.nowMs = event.atMs;
      event.action();
      return true;
    }
    this.nowMs = deadlineMs;
    return false;
  }

  #push(event: ScheduledEvent): void {
    const heap = this.#heap;
    let index = heap.length;
    while (index > 0 && runsBefore(event, heap[(index - 1) >> 1]!)) {
      heap[index] = heap[(index - 1) >> 1]!;
      index = (index - 1) >> 1;
    }
    heap[index] = event;
  }

  #removeFirst(): void {
    const heap = this.#heap;
    const last = heap.pop()!;
    if (heap.length === 0) return;
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && runsBefore(heap[child + 1]!, heap[child]!)) child++;
      if (runsBefore(last, heap[child]!)) break;
      heap[index] = heap[child]!;
      index = child;
    }
    heap[index] = last;
  }
}

function runsBefore(a: ScheduledEvent, b: ScheduledEvent): boolean {
  return a.atMs < b.atMs || (a.atMs === b.atMs && a.sequence < b.sequence);
}
