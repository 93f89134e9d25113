import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import { hasCode, MetaError } from "../common/errors.ts";
import type { Identity, Snapshot, QuarantineReason } from "../node/interfaces/disk.ts";
import { LOG_START, type Entry, type LogId } from "../raft/entry.ts";
import { isSameNode, getVoters, type Membership } from "../raft/membership.ts";
import { corruptionError } from "../storage/errors.ts";
import { lockForReading } from "../storage/directory/directory-lock.ts";
import {
  resolvePaths,
  rejectUnsupportedFormats,
  resolveRoots,
  QUARANTINE_PREFIX,
} from "../storage/directory/layout.ts";
import type { DirectoryLocation, Paths, Roots } from "../storage/directory/layout.ts";
import { ReadOnlyOpener } from "./salvage/read-only-opener.ts";
import { readLogRecords, readPurged } from "../storage/log/log-scan.ts";
import { LOG_TUNING } from "../storage/log/log-store.ts";
import { createEmptySnapshot } from "../storage/directory/create-directory.ts";
import { checkOwners, findMissingLog } from "../storage/directory/ownership.ts";
import { ignoreCorruption } from "../storage/checksummed-json.ts";
import {
  readIdentity,
  readQuarantineReason,
  readVote,
  type VoteFile,
} from "../storage/directory/metadata-files.ts";
import { StateDatabase } from "../storage/state/state-database.ts";
import { readHead, STATE_TUNING } from "../storage/state/state-records.ts";
import {
  getGenerationDirectory,
  findOldestGeneration,
  readGeneration,
} from "../storage/state/state-store.ts";
import { findLostTail, readStoredContents } from "../storage/directory/stored-contents.ts";
import type { ProgressCallback } from "./progress.ts";
import { EntryReplayer } from "./replay.ts";
import { SILENT_LOGGER, withScratchDirectory } from "./scratch.ts";

export interface ReadOptions extends DirectoryLocation {
  /** Whether to read a copy of the directory if a node is running on it, instead of throwing FOLDER_IN_USE. */
  readonly allowLive: boolean;
  /** Called once for each distinct corruption. If it returns instead of throwing, the reader skips the corrupt data. */
  readonly onCorruption: (error: MetaError) => void;
  readonly onProgress: ProgressCallback;
}

export interface LogExtent {
  readonly purged: LogId;
  readonly last: LogId;
  /** The last recorded commit index, which may lag behind the cluster's. */
  readonly commit: number;
}

/** Calls `callback` with a read-only view of a data directory. */
export async function withDirectoryReader<T>(
  options: ReadOptions,
  callback: (directory: DirectoryReader) => Promise<T>,
): Promise<T> {
  const roots = await resolveRootsForReading(options);
  const paths = resolvePaths(roots);
  await rejectUnsupportedFormats(roots);
  if (!existsSync(paths.versionDirectory)) {
    throw new MetaError("WRONG_FOLDER", `${roots.root} holds no raft-meta data. Give the node's raft_dir.`);
  }
  await checkOwners(roots, undefined);
  const missingLog = await findMissingLog(roots);
  if (missingLog) options.onCorruption(missingLog);
  using lock = lockForReading(roots.root);
  if (!lock && !options.allowLive) {
    throw new MetaError(
      "FOLDER_IN_USE",
      `${roots.root} is in use by a running node. Stop it first. A backup or an export can also ask the ` +
        "running node, with --grpc-api-address.",
    );
  }
  return await withScratchDirectory(async (scratchDirectory) => {
    const reader = new DirectoryReader(paths, scratchDirectory, !lock, options);
    try {
      await reader.readMetadataFiles();
      return await callback(reader);
    } finally {
      await reader.close();
    }
  });
}

/** For a quarantine directory, derives the log root from the identity file, because no setting names that root. */
async function resolveRootsForReading(location: DirectoryLocation): Promise<Roots> {
  const roots = resolveRoots(location);
  const name = basename(roots.root);
  if (location.raftLogDir || !name.startsWith(QUARANTINE_PREFIX)) return roots;
  const logRoot = (await ignoreCorruption(readIdentity(resolvePaths(roots))))?.logRoot;
  return logRoot === undefined ? roots : { ...roots, logRoot: join(logRoot, name) };
}

export class DirectoryReader {
  /** `identity`, `vote` and `quarantineReason` are undefined if their file is missing or corrupt. */
  identity: Identity | undefined;
  vote: VoteFile | undefined;
  quarantineReason: QuarantineReason | undefined;
  readonly isLive: boolean;
  readonly #paths: Paths;
  readonly #options: ReadOptions;
  readonly #opener: ReadOnlyOpener;
  readonly #scratchDirectory: string;
  readonly #reportedMessages = new Set<string>();
  #rebuiltState: StateDatabase | undefined;

  constructor(paths: Paths, scratchDirectory: string, isLive: boolean, options: ReadOptions) {
    this.isLive = isLive;
    this.#paths = paths;
    this.#options = options;
    this.#scratchDirectory = scratchDirectory;
    this.#opener = new ReadOnlyOpener({ scratchDirectory, isLive, onCorruption: this.#reportCorruption });
  }

  async readMetadataFiles(): Promise<void> {
    this.identity = (await this.#catchCorruption(readIdentity(this.#paths)))?.identity;
    this.vote = await this.#catchCorruption(readVote(this.#paths));
    this.quarantineReason = await this.#catchCorruption(readQuarantineReason(this.#paths));
    if (this.quarantineReason?.kind === "damaged") {
      this.#reportCorruption(
        corruptionError(`the node found this directory damaged: ${this.quarantineReason.reason}`),
      );
    }
  }

  async readLogExtent(): Promise<LogExtent> {
    const opening = this.#opener.open(this.#paths.log, LOG_TUNING);
    const database = await opening;
    const purged = (await this.#catchCorruption(opening.then(readPurged))) ?? LOG_START;
    let [last, commit] = [purged, purged.index];
    for await (const records of readLogRecords(database, purged.index + 1, this.#reportCorruption)) {
      for (const record of records) {
        commit = Math.max(commit, record.commit);
        if (record.entry) last = { term: record.entry.term, index: record.entry.index };
      }
    }
    const lostTail = this.vote && !this.isLive && findLostTail(last, this.vote);
    if (lostTail) this.#reportCorruption(lostTail);
    return { purged, last, commit };
  }

  /** Yields the intact entries from index `from`, which must be above the purged index. */
  async *readEntries(from: number): AsyncGenerator<Entry, void> {
    const database = await this.#opener.open(this.#paths.log, LOG_TUNING);
    for await (const records of readLogRecords(database, from, this.#reportCorruption)) {
      for (const { entry } of records) if (entry) yield entry;
    }
  }

  /**
   * Returns the stored state with the committed log entries applied, up to the first gap. `uncommitted` counts the
   * entries after the committed ones. Closing the reader closes the snapshot.
   */
  async readState(includeUncommitted: boolean): Promise<{ snapshot: Snapshot; uncommitted: number }> {
    const store = await this.#openOrRebuildState();
    // A running node's log and state are copied at different times, so they may be inconsistent.
    const contents = this.isLive
      ? undefined
      : await this.#catchCorruption(readStoredContents(this.#paths, this.#opener));
    const replaying = contents?.needsLogReset ? undefined : this.#applyLog(store, includeUncommitted);
    const uncommitted = (replaying && (await this.#catchCorruption(replaying))) ?? 0;
    return { snapshot: store.snapshot(), uncommitted };
  }

  async close(): Promise<void> {
    await Promise.all([this.#opener.close(), this.#rebuiltState?.close()]);
  }

  /** Returns the stored state, or an empty state if the stored one is corrupt and the log can rebuild all of it. */
  async #openOrRebuildState(): Promise<StateDatabase> {
    const previousReportCount = this.#reportedMessages.size;
    const opening = this.#openState();
    await this.#catchCorruption(opening);
    // A compaction can rewrite corrupt data with a valid block checksum. Only the node's own scrub detects that.
    const mayBeCorrupt =
      this.#reportedMessages.size > previousReportCount || this.quarantineReason?.kind === "damaged";
    if (!mayBeCorrupt || !(await this.#hasCompleteLog())) return opening;
    this.#rebuiltState = await StateDatabase.createFromSnapshot(
      createEmptySnapshot(),
      join(this.#scratchDirectory, "rebuilt"),
      SILENT_LOGGER,
    );
    return this.#rebuiltState;
  }

  async #openState(): Promise<StateDatabase> {
    const { state } = this.#paths;
    const generation =
      (await this.#catchCorruption(readGeneration(state))) ?? (await findOldestGeneration(state));
    const database = await this.#opener.open(getGenerationDirectory(state, generation), STATE_TUNING);
    return new StateDatabase(database, readHead(database), SILENT_LOGGER);
  }

  async #hasCompleteLog(): Promise<boolean> {
    const previousReportCount = this.#reportedMessages.size;
    const extent = await this.#catchCorruption(this.readLogExtent());
    return extent?.purged.index === 0 && this.#reportedMessages.size === previousReportCount;
  }

  async #applyLog(store: StateDatabase, includeUncommitted: boolean): Promise<number> {
    const { purged, commit } = await this.readLogExtent();
    const start = store.head.checkpoint;
    if (purged.index > start.applied.index) return 0;
    const replayer = await EntryReplayer.open(store);
    let [nextIndex, membership, uncommitted] = [start.applied.index + 1, start.membership, 0];
    for await (const entry of this.readEntries(nextIndex)) {
      if (entry.index !== nextIndex++) break;
      membership = entry.membership ?? membership;
      if (uncommitted > 0 || (entry.index > commit && !this.#isSoleVoter(membership))) uncommitted++;
      if (uncommitted === 0 || includeUncommitted) await replayer.applyEntry(entry);
      this.#options.onProgress("log entries read", entry.index - start.applied.index);
    }
    await replayer.flush();
    return uncommitted;
  }

  /** Every entry that a sole voter has stored is committed, even if the recorded commit index is lower. */
  #isSoleVoter({ members, outgoing = [] }: Membership): boolean {
    const { identity } = this;
    const voters = [...getVoters(members), ...outgoing];
    return voters.length > 0 && voters.every((voter) => identity && isSameNode(voter, identity));
  }

  async #catchCorruption<T>(pendingRead: Promise<T>): Promise<T | undefined> {
    try {
      return await pendingRead;
    } catch (error) {
      if (!hasCode(error, "DATA_DAMAGED")) throw error;
      this.#reportCorruption(error);
      return undefined;
    }
  }

  readonly #reportCorruption = (error: MetaError): void => {
    if (this.#reportedMessages.has(error.message)) return;
    this.#options.onCorruption(error);
    this.#reportedMessages.add(error.message);
  };
}
