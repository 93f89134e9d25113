import { setTimeout as sleep } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { MetaError } from "../common/errors.ts";

/** The minimum duration of a failed attempt, which also hides whether the user exists. */
const FAILURE_DELAY_MS = 500;
const MAX_WAIT_MS = 5000;
const ENTRY_TTL_MS = 60_000;

/**
 * Rate-limits password guessing. After a failure, attempts with the same `throttleKey` are spaced `FAILURE_DELAY_MS`
 * apart and wait *before* the password check: a delay after the check would not stop an attacker who guesses in
 * parallel and ignores slow responses.
 */
export class LoginThrottle {
  readonly #nextAttemptTimes = new LRUCache<string, number>({ max: 10_000, ttl: ENTRY_TTL_MS });

  async attempt(throttleKey: string, checkPassword: () => boolean | Promise<boolean>): Promise<boolean> {
    const waitMs = this.#reserveSlot(throttleKey);
    if (waitMs > 0) await sleep(waitMs);

    const respondAtMs = performance.now() + FAILURE_DELAY_MS;
    const result = checkPassword();
    // Do not await a synchronous result: a failure must be recorded before concurrent attempts reserve their slots.
    if (typeof result === "boolean" ? result : await result) {
      this.#nextAttemptTimes.delete(throttleKey);
      return true;
    }
    this.#nextAttemptTimes.set(
      throttleKey,
      Math.max(respondAtMs, this.#nextAttemptTimes.get(throttleKey) ?? 0),
    );
    await sleep(Math.max(0, respondAtMs - performance.now()));
    return false;
  }

  /** Reserves the next attempt time for `throttleKey`, and returns the milliseconds until then. */
  #reserveSlot(throttleKey: string): number {
    const nextAttemptAtMs = this.#nextAttemptTimes.get(throttleKey);
    if (nextAttemptAtMs === undefined) return 0;
    const nowMs = performance.now();
    const waitMs = Math.max(0, nextAttemptAtMs - nowMs);
    if (waitMs > MAX_WAIT_MS) {
      throw new MetaError("OVERLOADED", "too many failed logins from this address. Wait a few seconds.");
    }
    this.#nextAttemptTimes.set(throttleKey, nowMs + waitMs + FAILURE_DELAY_MS);
    return waitMs;
  }
}
