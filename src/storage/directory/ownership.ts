import { existsSync } from "node:fs";
import { join } from "node:path";
import { MetaError } from "../../common/errors.ts";
import { isSameNode, type NodeId } from "../../raft/membership.ts";
import { listDirectory } from "../files.ts";
import { VERSION_DIRECTORY, resolvePaths, type Paths, type Roots } from "./layout.ts";
import { ignoreCorruption } from "../checksummed-json.ts";
import { readIdentity, readLogOwner } from "./metadata-files.ts";

const LOST_LOG_REMEDY =
  "If the log is lost, move raft_dir aside, and the node rebuilds from its peers. " +
  'If it has none, "metactl backup --salvage" saves what raft_dir holds.';

function wrongDirectoryError(message: string): MetaError {
  return new MetaError("WRONG_FOLDER", message);
}

/**
 * Throws WRONG_FOLDER unless both roots are new, or belong to each other and to node `id`. A misconfiguration or an
 * unmounted disk must not be mistaken for corruption or for a new node. Read-only.
 */
export async function checkOwnership(roots: Roots, id: NodeId): Promise<void> {
  await checkOwners(roots, id);
  const missingLog = await findMissingLog(roots);
  if (missingLog) throw missingLog;
}

/** Like `checkOwnership`, but accepts a missing log. If `id` is undefined, accepts any node's directories. */
export async function checkOwners(roots: Roots, id: NodeId | undefined): Promise<void> {
  const { root, logRoot } = roots;
  const paths = resolvePaths(roots);
  if (!existsSync(paths.versionDirectory)) {
    if (!(await hasLog(paths))) return;
    throw wrongDirectoryError(
      `raft_log_dir ${logRoot} holds a log, but raft_dir ${root} holds no data. ` +
        `Point raft_dir at the directory that belongs to that log, or empty both to start as a new node.`,
    );
  }

  const stored = await ignoreCorruption(readIdentity(paths));
  const logOwner = await ignoreCorruption(readLogOwner(paths));
  const storedId = stored?.identity.id ?? logOwner?.id;
  if (id !== undefined && storedId !== undefined && storedId !== id) {
    throw wrongDirectoryError(
      `cannot start as node ${id}: ${root} holds the data of node ${storedId}. ` +
        `Pass --id ${storedId}, or set raft_dir to the directory of node ${id}.`,
    );
  }
  if (stored && logOwner && !isSameNode(stored.identity, logOwner)) {
    const owner =
      logOwner.id === storedId ? `another incarnation of node ${storedId}` : `node ${logOwner.id}`;
    throw wrongDirectoryError(
      `${paths.log} is the log of ${owner}, and does not belong to ${root}. ` +
        `Point raft_log_dir at this node's log. ${LOST_LOG_REMEDY}`,
    );
  }
}

/**
 * Returns an error if a log that is or was in `raft_log_dir` is missing. A log that is missing from `raft_dir` is
 * corruption, which `openStores` reports.
 */
export async function findMissingLog(roots: Roots): Promise<MetaError | undefined> {
  const { root, logRoot } = roots;
  const paths = resolvePaths(roots);
  if (!existsSync(paths.versionDirectory) || (await hasLog(paths))) return undefined;
  if (logRoot !== root) {
    const defaultLogPath = join(root, VERSION_DIRECTORY, "log");
    const remedy = existsSync(defaultLogPath)
      ? `Its log is in ${defaultLogPath}: move that directory to ${paths.log}, or unset raft_log_dir.`
      : `Check the setting, and that its disk is mounted. ${LOST_LOG_REMEDY}`;
    return wrongDirectoryError(
      `raft_log_dir ${logRoot} holds no log, but ${root} is not a new node's. ${remedy}`,
    );
  }
  const previousLogRoot = (await ignoreCorruption(readIdentity(paths)))?.logRoot;
  if (previousLogRoot === undefined) return undefined;
  return wrongDirectoryError(
    `${root} keeps its log in ${previousLogRoot}, but raft_log_dir is not set. Set it. ${LOST_LOG_REMEDY}`,
  );
}

async function hasLog(paths: Paths): Promise<boolean> {
  return (await listDirectory(paths.log)).length > 0;
}
