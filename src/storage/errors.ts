import { MetaError, getErrorMessage } from "../common/errors.ts";

export function corruptionError(message: string, cause?: unknown): MetaError {
  return new MetaError("DATA_DAMAGED", message, { cause });
}

/** The `code` of an error from Node or from LevelDB. */
export function getErrorCode(error: unknown): unknown {
  return error instanceof Error && "code" in error ? error.code : undefined;
}

export function isNotFoundError(error: unknown): boolean {
  return getErrorCode(error) === "ENOENT" || getErrorCode(error) === "ENOTDIR";
}

export function toWriteError(path: string, cause: unknown): MetaError {
  if (cause instanceof MetaError) return cause;
  const reason = getErrorMessage(cause);
  // After a compaction has read a corrupt table, every write fails with this code, even after a restart.
  if (getErrorCode(cause) === "LEVEL_CORRUPTION")
    return corruptionError(`${path} is damaged: ${reason}`, cause);
  // LevelDB reports only the error message, without an errno.
  const remedy = /no space left|quota exceeded/i.test(reason)
    ? "Free some space on that disk, then try again."
    : "Check the disk and the directory's permissions, then try again.";
  return new MetaError("WRITE_FAILED", `cannot write to ${path}: ${reason}. ${remedy}`, { cause });
}
