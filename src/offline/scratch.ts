import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Logger } from "../common/logger.ts";

const discardLog = () => undefined;

/** The stores log only about background maintenance, which is irrelevant for a short-lived store. */
export const SILENT_LOGGER: Logger = {
  debug: discardLog,
  info: discardLog,
  warn: discardLog,
  error: discardLog,
};

/** Removes `path` when `callback` settles, or when the process exits first, as it does on a closed pipe. */
export async function withTemporaryPath<T>(path: string, callback: () => Promise<T>): Promise<T> {
  const remove = () => rmSync(path, { recursive: true, force: true, maxRetries: 3 });
  process.once("exit", remove);
  try {
    return await callback();
  } finally {
    process.off("exit", remove);
    remove();
  }
}

/** Calls `callback` with a private temporary directory under TMPDIR. */
export function withScratchDirectory<T>(callback: (directory: string) => Promise<T>): Promise<T> {
  const directory = mkdtempSync(join(tmpdir(), "metactl-"));
  return withTemporaryPath(directory, () => callback(directory));
}
