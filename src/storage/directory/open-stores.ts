import { hasCode, getErrorMessage } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import type { Identity, QuarantineReason } from "../../node/interfaces/disk.ts";
import type { LogId } from "../../raft/entry.ts";
import { syncDirectory } from "../files.ts";
import { resolvePaths, type Paths, type Roots } from "./layout.ts";
import { RollbackOpener } from "../leveldb/rollback-opener.ts";
import { LevelLogStore } from "../log/log-store.ts";
import {
  toIdentityFile,
  readQuarantineReason,
  writeIdentity,
  writeQuarantineReason,
} from "./metadata-files.ts";
import { StateDatabase } from "../state/state-database.ts";
import { LevelStateStore, removeOtherGenerations } from "../state/state-store.ts";
import { readStoredContents, type StoredContents } from "./stored-contents.ts";
import { VoteStore } from "./vote-store.ts";

export interface Stores {
  readonly identity: Identity;
  readonly localMetadata: string;
  readonly votes: VoteStore;
  readonly log: LevelLogStore;
  readonly state: LevelStateStore;
}

/**
 * Opens the stores, or returns the quarantine reason and leaves their files unchanged. The caller must hold the lock.
 */
export async function openStores(roots: Roots, logger: Logger): Promise<Stores | QuarantineReason> {
  const paths = resolvePaths(roots);
  const opener = new RollbackOpener();
  try {
    const storedReason = await readQuarantineReason(paths);
    if (storedReason) return storedReason;
    const contents = await readStoredContents(paths, opener);
    await opener.discardOriginalFiles();
    return await createStores(roots, contents, logger);
  } catch (error) {
    await opener.close();
    if (!hasCode(error, "DATA_DAMAGED")) {
      await opener.discardOriginalFiles();
      throw error;
    }
    const quarantineReason: QuarantineReason = { kind: "damaged", reason: error.message };
    await quarantineCorruptDirectory(paths, quarantineReason, opener, logger);
    return quarantineReason;
  }
}

async function createStores(roots: Roots, contents: StoredContents, logger: Logger): Promise<Stores> {
  const paths = resolvePaths(roots);
  const { identityFile, logDatabase, stateDatabase, generation, head } = contents;
  // A killed process may have renamed files without an fsync. Make the renames durable before relying on them.
  await syncDirectory(paths.versionDirectory);
  await syncDirectory(paths.state);
  await removeOtherGenerations(paths.state, generation);
  const updatedIdentityFile = toIdentityFile(identityFile.identity, roots);
  if (updatedIdentityFile.logRoot !== identityFile.logRoot) await writeIdentity(paths, updatedIdentityFile);

  const votes = new VoteStore(paths, contents.voteFile);
  const lowerHighWaterMark = (last: LogId) => votes.saveHighWaterMark(last);
  const log = new LevelLogStore(logDatabase, contents.log, lowerHighWaterMark, logger);
  if (contents.needsLogReset) await log.reset(head.checkpoint.applied);
  const current = new StateDatabase(stateDatabase, head, logger);
  const state = new LevelStateStore(paths.state, generation, current, logger);
  return { identity: identityFile.identity, localMetadata: contents.localMetadata, votes, log, state };
}

async function quarantineCorruptDirectory(
  paths: Paths,
  quarantineReason: QuarantineReason,
  opener: RollbackOpener,
  logger: Logger,
) {
  try {
    await writeQuarantineReason(paths, quarantineReason);
    await opener.restoreOriginalFiles();
  } catch (error) {
    // The checks are read-only, so the next start detects the same corruption.
    logger.warn({ reason: getErrorMessage(error) }, "could not record that the data directory is damaged");
  }
}
