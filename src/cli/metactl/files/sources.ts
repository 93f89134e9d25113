import { MetaError } from "../../../common/errors.ts";
import type { Snapshot } from "../../../node/interfaces/disk.ts";
import { withBackup } from "../../../backup/backup-file.ts";
import type { VerifiedSnapshot } from "../../../offline/verify-snapshot.ts";
import { withDirectoryReader, type DirectoryReader } from "../../../offline/directory-reader.ts";
import type { JobReporter } from "./job-reporter.ts";

export interface SourceFlags {
  readonly file?: string;
  readonly raftDir?: string;
  readonly raftLogDir?: string;
  readonly includeUncommitted?: boolean;
}

/**
 * `strict` throws on any corruption. `salvage` reports corruption and continues. `inspect` is like `salvage`, and also
 * reads the directory of a running node.
 */
export type ReadMode = "strict" | "salvage" | "inspect";

export function readDirectory<T>(
  { raftDir, raftLogDir }: SourceFlags,
  mode: ReadMode,
  job: JobReporter,
  callback: (directory: DirectoryReader) => Promise<T>,
): Promise<T> {
  if (raftDir === undefined) throw new MetaError("INVALID_ARGUMENT", "give --file or --raft-dir.");
  const onCorruption = mode === "strict" ? throwCorruptionError : job.reportCorruption;
  const options = {
    raftDir,
    raftLogDir,
    onCorruption,
    allowLive: mode === "inspect",
    onProgress: job.reportProgress,
  };
  return withDirectoryReader(options, (directory) => {
    const { isLive, quarantineReason } = directory;
    if (isLive)
      job.printMessage(`note: a node is running on ${raftDir}. This is a copy of what it has stored so far.`);
    if (quarantineReason?.kind === "superseded")
      job.printMessage(`note: this directory was superseded: ${quarantineReason.reason}`);
    return callback(directory);
  });
}

/** Runs `callback` with the directory's stored state, after applying its log to that state. */
export function readDirectoryState<T>(
  flags: SourceFlags,
  mode: ReadMode,
  job: JobReporter,
  callback: (snapshot: Snapshot, directory: DirectoryReader) => Promise<T>,
): Promise<T> {
  return readDirectory(flags, mode, job, async (directory) => {
    const { snapshot, uncommitted } = await directory.readState(flags.includeUncommitted ?? false);
    reportUncommitted(uncommitted, flags, job);
    return callback(snapshot, directory);
  });
}

export function readFileOrDirectory<T>(
  flags: SourceFlags,
  mode: ReadMode,
  job: JobReporter,
  callback: (snapshot: Snapshot) => Promise<T>,
): Promise<T> {
  return flags.file === undefined
    ? readDirectoryState(flags, mode, job, callback)
    : withBackup(flags.file, callback);
}

export function reportUncommitted(
  count: number,
  { includeUncommitted }: SourceFlags,
  job: JobReporter,
): void {
  if (count === 0) return;
  const entries = count === 1 ? "1 log entry is" : `${count} log entries are`;
  job.printMessage(
    includeUncommitted
      ? `note: ${entries} included without being known to be committed.`
      : `warning: ${entries} not known to be committed, and omitted. Some of those writes may have been ` +
          "acknowledged. Add --include-uncommitted to include them.",
  );
}

export function describeState({ checkpoint: { applied }, summary }: VerifiedSnapshot): string {
  return `${summary.keyCount} keys at seq ${summary.lastSeq}, term ${applied.term}, index ${applied.index}`;
}

function throwCorruptionError(error: MetaError): never {
  const remedy = 'Use another member or a backup. "metactl backup --salvage" saves the intact data.';
  throw error.code !== "DATA_DAMAGED" || error.message.endsWith(remedy)
    ? error
    : new MetaError("DATA_DAMAGED", `${error.message}. ${remedy}`);
}
