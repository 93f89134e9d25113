import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Command } from "commander";
import type { Lock, MetaClient } from "../../client/index.ts";
import { hasCode, MetaError, getErrorMessage } from "../../common/errors.ts";
import { getSignalExitCode, signalProcessGroup } from "../signals.ts";
import { withClient } from "./connect.ts";
import { type ClientPortFlags, parseNonNegativeInteger, addClientPortOptions } from "./flags.ts";

const STOP_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const;

interface LockFlags extends ClientPortFlags {
  readonly ttl: number;
  readonly wait?: number;
}

export function addLockCommand(program: Command): void {
  addClientPortOptions(program.command("lock"))
    .summary("run a command while holding a lock")
    .description(
      "Waits for the lock, runs the command with the fencing token in META_LOCK_TOKEN, and exits as the command " +
        "does. If the lock is lost, the command and its children are terminated.",
    )
    .usage("[options] <name> -- <command...>")
    .argument("<name>", "the lock's name")
    .argument("<command...>", "the program and its arguments; no shell is involved")
    .option("--ttl <ms>", "the TTL of the lock's lease", parseNonNegativeInteger, 10_000)
    .option(
      "--wait <ms>",
      "fail if others hold the lock for this long; 0 fails at once",
      parseNonNegativeInteger,
    )
    .action(async (name: string, command: string[], flags: LockFlags) => {
      process.exitCode = await withClient(flags, (meta) => runWithLock(meta, name, command, flags));
    });
}

/** Closing the client releases the lock. */
async function runWithLock(
  meta: MetaClient,
  name: string,
  command: string[],
  flags: LockFlags,
): Promise<number> {
  const stopController = new AbortController();
  const stop = (signal: NodeJS.Signals) => stopController.abort(signal);
  for (const signal of STOP_SIGNALS) process.on(signal, stop);
  const options = { ttlMs: flags.ttl, signal: stopController.signal };
  try {
    const lock = await (flags.wait === 0
      ? meta.tryLock(name, options)
      : meta.lock(name, { ...options, timeoutMs: flags.wait }));
    if (!lock) throw new MetaError("UNAVAILABLE", `the lock ${JSON.stringify(name)} is already held.`);
    return await runChildProcess(command, lock);
  } catch (error) {
    if (hasCode(error, "CANCELLED")) return getSignalExitCode(stopController.signal.reason as NodeJS.Signals);
    if (!hasCode(error, "TIMED_OUT")) throw error;
    throw new MetaError(error.code, `could not acquire the lock ${JSON.stringify(name)}: ${error.message}`);
  }
}

async function runChildProcess([program = "", ...args]: string[], lock: Lock): Promise<number> {
  // `detached` creates a process group, so that a script's children can be terminated with it.
  const env = { ...process.env, META_LOCK_TOKEN: String(lock.token) };
  const child = spawn(program, args, { stdio: "inherit", detached: true, env });
  const sendSignal = (signal: NodeJS.Signals) => signalProcessGroup(child, signal);
  let killTimer: NodeJS.Timeout | undefined;
  const onLockLost = () => {
    sendSignal("SIGTERM");
    // Half of the margin (`ttlMs / 10`) that remains before another client can acquire the lock.
    killTimer = setTimeout(sendSignal, lock.lease.ttlMs / 20, "SIGKILL");
  };
  lock.signal.addEventListener("abort", onLockLost);
  for (const signal of STOP_SIGNALS) process.on(signal, sendSignal);
  try {
    const [code, signal] = (await once(child, "exit").catch((cause: unknown) => {
      throw new MetaError(
        "INVALID_ARGUMENT",
        `cannot run ${JSON.stringify(program)}: ${getErrorMessage(cause)}`,
      );
    })) as [number, null] | [null, NodeJS.Signals];
    if (!lock.signal.aborted) return code ?? getSignalExitCode(signal);
    sendSignal("SIGKILL");
    throw new MetaError(
      "LEASE_NOT_FOUND",
      `the lock was lost while the command ran: ${getErrorMessage(lock.signal.reason)}`,
    );
  } finally {
    clearTimeout(killTimer);
    lock.signal.removeEventListener("abort", onLockLost);
    for (const signal of STOP_SIGNALS) process.off(signal, sendSignal);
  }
}
