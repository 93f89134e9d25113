import type { Clock } from "../../common/clock.ts";

/**
 * Returns an epoch above `previousEpoch`. Epochs follow the wall clock where possible, so that two epochs that were
 * chosen independently differ and the later one is higher.
 */
export function chooseNextEpoch(clock: Clock, previousEpoch: number): number {
  return Math.max(previousEpoch + 1, Math.floor(clock.wallMs()));
}
