import { Queue } from "../common/queue.ts";

/** Each event loop iteration writes this many responses, or BACKLOG_FRACTION of the deferred ones if that is more. */
const MIN_RESPONSES_PER_ITERATION = 8;
const BACKLOG_FRACTION = 1 / 2;

/**
 * Spreads a burst of responses over several socket writes. One ReadIndex round or log entry completes many calls at
 * once, and Node writes to sockets only between event loop iterations. Without this class every client would wait until
 * the last response is encoded, and the server would then be idle until their next requests arrive.
 */
export class ResponseScheduler {
  readonly #deferredWrites = new Queue<() => void>();
  #remainingQuota = MIN_RESPONSES_PER_ITERATION;

  /** Returns whether a response may be written in this iteration. If not, pass the write to `defer`. */
  tryAcquire(): boolean {
    if (this.#remainingQuota === 0) return false;
    // Scheduled only when the quota runs out, so that a single call needs no `setImmediate`.
    if (--this.#remainingQuota === 0) setImmediate(this.#runDeferredWrites);
    return true;
  }

  defer(writeResponse: () => void): void {
    this.#deferredWrites.push(writeResponse);
  }

  readonly #runDeferredWrites = (): void => {
    this.#remainingQuota = Math.max(
      MIN_RESPONSES_PER_ITERATION,
      Math.floor(this.#deferredWrites.length * BACKLOG_FRACTION),
    );
    while (this.#deferredWrites.length > 0 && this.tryAcquire()) this.#deferredWrites.shift()?.();
  };
}
