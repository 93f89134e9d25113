import type { ChildProcess } from "node:child_process";
import { constants } from "node:os";

/** Signals the process group of a child that was spawned `detached`, which includes the child's descendants. */
export function signalProcessGroup({ pid }: ChildProcess, signal: NodeJS.Signals): void {
  try {
    if (pid !== undefined) process.kill(-pid, signal);
  } catch {
    // Every process in the group has already exited.
  }
}

/** Returns the exit code that a shell reports for a process that `signal` terminated. */
export function getSignalExitCode(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}
