/**
 * First boot, reinitialization, import and restore all build a complete directory under the staging name `v1.draft`.
 * Renaming it to `v1.ready` is the commit point, also for a log on another disk: the next open finishes a switch that a
 * crash interrupted.
 */
import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Logger } from "../../common/logger.ts";
import type { Identity, Snapshot } from "../../node/interfaces/disk.ts";
import { LOG_START } from "../../raft/entry.ts";
import { NO_MEMBERSHIP } from "../../raft/membership.ts";
import { makePrivateDirectory, removeTree, renameDurably } from "../files.ts";
import {
  getDistinctRoots,
  VERSION_DIRECTORY,
  resolvePaths,
  QUARANTINE_PREFIX,
  type Roots,
} from "./layout.ts";
import { createLog } from "../log/log-store.ts";
import {
  toIdentityFile,
  type VoteFile,
  writeIdentity,
  writeLogOwner,
  writeLocalMetadata,
  writeVote,
} from "./metadata-files.ts";
import { createState } from "../state/state-store.ts";

const STAGING_DIRECTORY = `${VERSION_DIRECTORY}.draft`;
const READY_DIRECTORY = `${VERSION_DIRECTORY}.ready`;

export interface InitialContents {
  readonly identity: Identity;
  readonly localMetadata: string;
  /** The log starts after `checkpoint.applied`, whose term the vote takes. The caller closes the snapshot. */
  readonly snapshot: Snapshot;
}

export function generateIncarnation(): string {
  return randomBytes(8).toString("hex");
}

export function createEmptySnapshot(): Snapshot {
  return {
    checkpoint: { applied: LOG_START, membership: NO_MEMBERSHIP },
    rows: (async function* () {})(),
    close: () => Promise.resolve(),
  };
}

export function hasUnfinishedSwitch({ root }: Roots): boolean {
  return existsSync(join(root, READY_DIRECTORY));
}

/** The caller must hold the lock. Returns the quarantine directories that now hold any previous data. */
export async function createDirectory(
  roots: Roots,
  contents: InitialContents,
  logger: Logger,
): Promise<string[]> {
  await finishDirectorySwitch(roots);
  const paths = resolvePaths(roots, STAGING_DIRECTORY);
  const { identity, localMetadata, snapshot } = contents;
  const { applied } = snapshot.checkpoint;
  const vote: VoteFile = { term: applied.term, votedFor: undefined, highWaterMark: applied };
  try {
    await makePrivateDirectory(paths.state);
    await createState(paths.state, snapshot, logger);
    await createLog(paths.log, applied);
    await writeLogOwner(paths, identity);
    await writeVote(paths, vote);
    await writeLocalMetadata(paths, localMetadata);
    await writeIdentity(paths, toIdentityFile(identity, roots));
  } catch (error) {
    await removeStagingDirectories(roots);
    throw error;
  }
  await renameDurably(paths.versionDirectory, join(roots.root, READY_DIRECTORY));
  return finishDirectorySwitch(roots);
}

/** Completes a committed switch, or discards an uncommitted one. The caller must hold the lock. */
export async function finishDirectorySwitch(roots: Roots): Promise<string[]> {
  if (!hasUnfinishedSwitch(roots)) {
    await removeStagingDirectories(roots);
    return [];
  }
  const quarantineName = `${QUARANTINE_PREFIX}${new Date().toISOString().replaceAll(/[-:]/g, "")}`;
  const quarantineDirectories: string[] = [];
  // Switch the log first, because `v1.ready` must exist until every other step is complete.
  for (const newDirectory of [
    join(roots.logRoot, STAGING_DIRECTORY),
    join(roots.root, READY_DIRECTORY),
  ].filter(existsSync)) {
    const currentDirectory = join(newDirectory, "..", VERSION_DIRECTORY);
    if (existsSync(currentDirectory)) {
      const quarantineDirectory = join(newDirectory, "..", quarantineName);
      // The old directory keeps the name `v1`, so that the dump commands can read `quarantineDirectory`.
      await makePrivateDirectory(quarantineDirectory);
      await renameDurably(currentDirectory, join(quarantineDirectory, VERSION_DIRECTORY));
      quarantineDirectories.unshift(quarantineDirectory);
    }
    await renameDurably(newDirectory, currentDirectory);
  }
  return quarantineDirectories;
}

async function removeStagingDirectories(roots: Roots): Promise<void> {
  for (const root of getDistinctRoots(roots)) await removeTree(join(root, STAGING_DIRECTORY));
}
