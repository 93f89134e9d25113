import { readFileSync } from "node:fs";

/** Returns RssAnon (Linux only), or 0 if the process has exited. The rest of the RSS is LevelDB's mapped tables. */
export function readAnonymousMib(pid: number | undefined): number {
  try {
    return Number(/RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${pid ?? 0}/status`, "utf8"))?.[1] ?? 0) / 1024;
  } catch {
    return 0;
  }
}
