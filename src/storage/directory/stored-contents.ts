import type { MetaError } from "../../common/errors.ts";
import type { LogId } from "../../raft/entry.ts";
import { corruptionError } from "../errors.ts";
import type { Paths } from "./layout.ts";
import type { Database, Tuning } from "../leveldb/database.ts";
import { scanLog, type ScannedLog } from "../log/log-scan.ts";
import { LOG_TUNING } from "../log/log-store.ts";
import { readIdentity, readLogOwner, readLocalMetadata, readVote } from "./metadata-files.ts";
import type { IdentityFile, VoteFile } from "./metadata-files.ts";
import { checkLatestWrites, readHead, STATE_TUNING, type StateHead } from "../state/state-records.ts";
import { FIRST_GENERATION, getGenerationDirectory, readGeneration } from "../state/state-store.ts";

export interface StoreOpener {
  /** Verifies the store's files before opening them. Throws DATA_DAMAGED. */
  open(directory: string, tuning: Tuning): Promise<Database>;
}

export interface StoredContents {
  readonly identityFile: IdentityFile;
  readonly voteFile: VoteFile;
  readonly localMetadata: string;
  readonly logDatabase: Database;
  readonly log: ScannedLog;
  readonly stateDatabase: Database;
  readonly generation: number;
  readonly head: StateHead;
  /** A crash occurred between a snapshot install and the log reset, so the log's entries must be discarded. */
  readonly needsLogReset: boolean;
}

const formatLogId = ({ term, index }: LogId) => `entry ${index} of term ${term}`;

export function findLostTail(last: LogId, { highWaterMark: mark }: VoteFile): MetaError | undefined {
  if (last.index >= mark.index && last.term >= mark.term) return undefined;
  return corruptionError(`the log ends at ${formatLogId(last)}, but it once reached ${formatLogId(mark)}`);
}

/** Reads a directory and checks that its parts are intact and consistent with each other. Throws DATA_DAMAGED. */
export async function readStoredContents(paths: Paths, opener: StoreOpener): Promise<StoredContents> {
  const identityFile = await readIdentity(paths);
  const voteFile = await readVote(paths);
  const localMetadata = await readLocalMetadata(paths);
  await readLogOwner(paths);
  const generation = await readGeneration(paths.state);

  const logDatabase = await opener.open(paths.log, LOG_TUNING);
  const log = await scanLog(logDatabase);
  const { last, purged } = log.metadata;
  const lostTail = findLostTail(last, voteFile);
  if (lostTail) throw lostTail;

  const stateDatabase = await opener.open(getGenerationDirectory(paths.state, generation), STATE_TUNING);
  const head = readHead(stateDatabase);
  checkLatestWrites(stateDatabase, head);
  const { applied } = head.checkpoint;
  const needsLogReset = !log.metadata.matchTerm(applied);
  const isNewlyInstalled = generation > FIRST_GENERATION && head.writeNumber === 0;
  if (needsLogReset && !(isNewlyInstalled && applied.index > purged.index)) {
    throw corruptionError(
      `the state is applied through ${formatLogId(applied)}, which is not in the Raft log: ` +
        `the log starts after ${formatLogId(purged)} and ends at ${formatLogId(last)}`,
    );
  }
  return {
    identityFile,
    voteFile,
    localMetadata,
    logDatabase,
    log,
    stateDatabase,
    generation,
    head,
    needsLogReset,
  };
}
