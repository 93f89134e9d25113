import type { LockHold } from "../history.ts";

export function checkLocks(lockHolds: readonly LockHold[]): string[] {
  const sorted = lockHolds.toSorted((a, b) => a.fromMs - b.fromMs);
  return sorted.flatMap((hold, index) => {
    const previous = sorted[index - 1];
    const pair = JSON.stringify([previous, hold]);
    if (previous && hold.fromMs < previous.untilMs) return [`two clients held the lock at once: ${pair}`];
    return previous && hold.token <= previous.token ? [`the fencing token did not rise: ${pair}`] : [];
  });
}
