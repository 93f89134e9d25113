import type { Checkpoint, Identity, QuarantineReason, Vote } from "../../../src/node/interfaces/disk.ts";
import { localMetadataCodec, type RecoveryPromise } from "../../../src/node/cluster/local-metadata.ts";
import { type Entry, LOG_START, type LogId } from "../../../src/raft/entry.ts";
import { type Membership, NO_MEMBERSHIP } from "../../../src/raft/membership.ts";

/** The durable contents of a data directory. Field values are immutable, so `{ ...directory }` copies the directory. */
export interface Directory {
  identity: Identity;
  quarantineReason: QuarantineReason | undefined;
  vote: Vote;
  localMetadata: string;
  purged: LogId;
  /** The log entries after `purged`. */
  entries: readonly Entry[];
  commit: number;
  rows: ReadonlyMap<string, Buffer>;
  checkpoint: Checkpoint;
  markedClusterVersion: number;
}

export function createEmptyDirectory(identity: Identity, localMetadata = ""): Directory {
  return {
    identity,
    quarantineReason: undefined,
    vote: { term: 0, votedFor: undefined },
    localMetadata,
    purged: LOG_START,
    entries: [],
    commit: 0,
    rows: new Map(),
    checkpoint: { applied: LOG_START, membership: NO_MEMBERSHIP },
    markedClusterVersion: 1,
  };
}

export function getEntry(directory: Directory, index: number): Entry | undefined {
  return index > directory.purged.index ? directory.entries[index - directory.purged.index - 1] : undefined;
}

export function getLastLogId(directory: Directory): LogId {
  const { term, index } = directory.entries.at(-1) ?? directory.purged;
  return { term, index };
}

/** False after a crash between installing a snapshot and resetting the log. */
export function logContainsAppliedEntry(directory: Directory): boolean {
  const { applied } = directory.checkpoint;
  const logId =
    applied.index === directory.purged.index ? directory.purged : getEntry(directory, applied.index);
  return logId?.term === applied.term;
}

export function resetLog(directory: Directory, purged: LogId): void {
  directory.purged = purged;
  directory.entries = [];
  directory.commit = purged.index;
}

/** Returns the membership that would be in effect after a restart. */
export function getEffectiveMembership(directory: Directory): Membership {
  const loggedMembership =
    logContainsAppliedEntry(directory) && directory.entries.findLast((entry) => entry.membership)?.membership;
  return loggedMembership || directory.checkpoint.membership;
}

/** Returns the id of the last log entry after a restart, which resets a log that lacks the applied entry. */
export function getLastLogIdAfterRestart(directory: Directory): LogId {
  return logContainsAppliedEntry(directory) ? getLastLogId(directory) : directory.checkpoint.applied;
}

export function getRecoveryPromises({ localMetadata }: Directory): readonly RecoveryPromise[] {
  return localMetadata === "" ? [] : localMetadataCodec.parse(JSON.parse(localMetadata)).recoveryPromises;
}
