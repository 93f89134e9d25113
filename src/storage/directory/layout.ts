/** The paths in a data directory. docs/storage.md has a diagram. */
import { existsSync, realpathSync } from "node:fs";
import { join, resolve } from "node:path";
import { MetaError } from "../../common/errors.ts";
import { MAX_CLUSTER_VERSION } from "../../protocol/cluster-version.ts";
import { listDirectory } from "../files.ts";

export const VERSION_DIRECTORY = "v1";
/** Replaced data moves into a directory with this prefix. The directory has the same name under each root. */
export const QUARANTINE_PREFIX = "set-aside-";

export interface DirectoryLocation {
  readonly raftDir: string;
  /** Absent or empty when the log is in `raftDir`. */
  readonly raftLogDir?: string | undefined;
}

/** Absolute paths. `logRoot` equals `root` unless the log has a directory of its own. */
export interface Roots {
  readonly root: string;
  readonly logRoot: string;
}

export function resolveRoots({ raftDir, raftLogDir }: DirectoryLocation): Roots {
  const root = resolve(raftDir);
  const logRoot = raftLogDir ? resolve(raftLogDir) : root;
  const resolveSymlinks = (path: string) => (existsSync(path) ? realpathSync(path) : path);
  return { root, logRoot: resolveSymlinks(logRoot) === resolveSymlinks(root) ? root : logRoot };
}

export function getDistinctRoots({ root, logRoot }: Roots): string[] {
  return root === logRoot ? [root] : [root, logRoot];
}

export interface Paths {
  readonly versionDirectory: string;
  readonly identity: string;
  readonly vote: string;
  readonly localMetadata: string;
  readonly quarantineReason: string;
  readonly state: string;
  readonly log: string;
  readonly logOwner: string;
}

export function resolvePaths({ root, logRoot }: Roots, versionDirectoryName = VERSION_DIRECTORY): Paths {
  const versionDirectory = join(root, versionDirectoryName);
  const log = join(logRoot, versionDirectoryName, "log");
  return {
    versionDirectory,
    identity: join(versionDirectory, "identity"),
    vote: join(versionDirectory, "vote"),
    localMetadata: join(versionDirectory, "notes"),
    quarantineReason: join(versionDirectory, "unusable"),
    state: join(versionDirectory, "state"),
    log,
    // Stored inside the log directory, so that the file moves with the log.
    logOwner: join(log, "owner"),
  };
}

/** Throws UNKNOWN_FORMAT if a newer release or databend-meta wrote the directory. Read-only. */
export async function rejectUnsupportedFormats(roots: Roots): Promise<void> {
  for (const root of getDistinctRoots(roots)) {
    const names = await listDirectory(root);
    const version = names.find((name) => /^v\d+$/.test(name) && Number(name.slice(1)) > MAX_CLUSTER_VERSION);
    if (version !== undefined) {
      throw new MetaError(
        "UNKNOWN_FORMAT",
        `${root} holds data of format ${version}, and this program reads formats up to v${MAX_CLUSTER_VERSION}. ` +
          `Run a raft-meta release that reads format ${version}. Nothing was changed.`,
      );
    }
    // `conf` and `db` are the sled database of older databend-meta releases.
    if (names.includes("df_meta") || (names.includes("conf") && names.includes("db"))) {
      throw new MetaError(
        "UNKNOWN_FORMAT",
        `${root} holds databend-meta's own files, which raft-meta does not read. Export them with Databend's ` +
          `databend-metactl, then run "metactl import" into another directory. Nothing was changed.`,
      );
    }
  }
}
