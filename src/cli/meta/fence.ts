import { spawn } from "node:child_process";
import { getErrorMessage } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import type { Config } from "../../config/schema.ts";
import { signalProcessGroup } from "../signals.ts";

const LOGGED_OUTPUT_LENGTH = 4096;

type FenceSettings = Pick<Config["watchdog"], "fence_command" | "fence_timeout">;

/** Resolves to true only if `fence_command` exits with 0 within `fence_timeout`. Aborting `stopSignal` kills it. */
export function runFence(
  settings: FenceSettings,
  nodeIds: readonly number[],
  logger: Logger,
  stopSignal: AbortSignal,
): Promise<boolean> {
  const [program, ...args] = settings.fence_command;
  if (!program || stopSignal.aborted) return Promise.resolve(false);
  return new Promise((resolve) => {
    // `detached` creates a process group, so that a script's children, such as ssh or kubectl, are killed with it.
    const child = spawn(program, [...args, ...nodeIds.map(String)], {
      stdio: ["ignore", "pipe", "pipe"],
      detached: true,
    });
    let output = "";
    for (const stream of [child.stdout, child.stderr]) {
      stream
        .setEncoding("utf8")
        .on("data", (text: string) => (output = (output + text).slice(-LOGGED_OUTPUT_LENGTH)));
    }

    const finish = (isConfirmed: boolean, outcome: string) => {
      clearTimeout(timer);
      stopSignal.removeEventListener("abort", onStopping);
      child.removeAllListeners("close");
      logger.warn({ ids: nodeIds, outcome, output }, isConfirmed ? "fence confirmed" : "fence not confirmed");
      resolve(isConfirmed);
    };
    const killAndFail = (outcome: string) => {
      signalProcessGroup(child, "SIGKILL");
      finish(false, outcome);
    };
    const onStopping = () => killAndFail("killed because this node is stopping");
    const timer = setTimeout(killAndFail, settings.fence_timeout, "killed after watchdog.fence_timeout");
    stopSignal.addEventListener("abort", onStopping);
    child.on("error", (error) => killAndFail(`could not be run: ${getErrorMessage(error)}`));
    child.on("close", (code, signal) =>
      finish(code === 0, signal ? `killed by ${signal}` : `exited with code ${String(code)}`),
    );
  });
}
