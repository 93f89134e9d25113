const TIME_SLICE_MS = 4;

export interface Job {
  /** Does a bounded amount of work, and returns whether more work is ready. */
  step(): boolean;
}

/**
 * Runs the lists and watches of all streams in round-robin order. Yields to the event loop after each time slice, so
 * that writes and heartbeats are not delayed.
 */
export class RoundRobinScheduler {
  readonly #readyJobs = new Set<Job>();
  #isScheduled = false;

  add(job: Job): void {
    this.#readyJobs.add(job);
    this.#schedule();
  }

  #schedule(): void {
    if (this.#isScheduled || this.#readyJobs.size === 0) return;
    this.#isScheduled = true;
    setImmediate(() => this.#runTimeSlice());
  }

  #runTimeSlice(): void {
    const deadlineMs = performance.now() + TIME_SLICE_MS;
    // A job that is added again moves to the end of the set, so this loop reaches it after all other jobs.
    for (const job of this.#readyJobs) {
      this.#readyJobs.delete(job);
      if (job.step()) this.#readyJobs.add(job);
      if (performance.now() >= deadlineMs) break;
    }
    this.#isScheduled = false;
    this.#schedule();
  }
}
