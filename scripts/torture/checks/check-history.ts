import type { History } from "../history.ts";
import { checkCounter } from "./counter.ts";
import { checkLinearizable } from "./linearizability.ts";
import { checkLocks } from "./locks.ts";
import { checkWatch } from "./watch.ts";

/** Returns a message for each violated guarantee. */
export function checkHistory({ callGroups, increments, counter, watches, lockHolds }: History): string[] {
  return [
    ...callGroups.flatMap(checkLinearizable),
    ...checkCounter(increments, counter),
    ...Object.entries(watches).flatMap(([client, observations]) =>
      checkWatch(observations, increments, counter.total).map(
        (violation) => `the watch of ${client}: ${violation}`,
      ),
    ),
    ...checkLocks(lockHolds),
  ];
}
