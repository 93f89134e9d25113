import { setTimeout as sleep } from "node:timers/promises";

/** Shorter than the test timeout, so that a failure reports the `description` of the condition. */
const TIMEOUT_MS = 60_000;

/** Thrown by a condition that can no longer become true, to stop the polling. */
export class FatalConditionError extends Error {}

/**
 * Polls `condition` until its result is truthy, and returns the result. Retries on any error but `FatalConditionError`.
 */
export async function waitUntil<T>(
  description: string,
  condition: () => T | Promise<T>,
): Promise<NonNullable<T>> {
  const deadlineMs = performance.now() + TIMEOUT_MS;
  let cause: unknown;
  while (performance.now() < deadlineMs) {
    try {
      const result = await condition();
      if (result) return result;
      cause = undefined;
    } catch (error) {
      if (error instanceof FatalConditionError) throw error;
      cause = error;
    }
    await sleep(25);
  }
  throw new Error(`timed out after ${TIMEOUT_MS} ms waiting for ${description}`, { cause });
}
