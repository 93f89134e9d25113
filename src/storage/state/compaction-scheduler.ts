import { getErrorMessage } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import { CoalescingTask } from "../coalescing-task.ts";
import { getDiskSpace } from "../files.ts";
import { flushMemtable, type Database } from "../leveldb/database.ts";
import { ALL_ROWS, STATE_TUNING } from "./state-records.ts";

/** A compaction is due once the deleted rows reach both this size and this fraction of the store. */
const MIN_RECLAIM_BYTES = 4 << 20;
const MIN_RECLAIM_FRACTION = 0.25;
/**
 * Compaction cannot reclaim rows that an open LevelDB snapshot pins, and it is not retried. Postpone it while a
 * snapshot pins more than this fraction of `#deletedBytes`.
 */
const MAX_PINNED_FRACTION = 0.1;
/** The approximate maximum that a compaction writes before it deletes its input tables. */
const COMPACTION_STEP_BYTES = 32 * STATE_TUNING.maxFileSize;

interface OpenReader {
  /** The size of the rows that were deleted after this reader was opened. */
  pinnedBytes: number;
  /** Whether this reader may be scanning tables that a compaction has replaced. */
  pinsObsoleteTables: boolean;
}

/**
 * Reclaims the memtable memory of written rows and the disk space of deleted rows. LevelDB does so only on further
 * writes, which may never happen on an idle node or a full disk.
 */
export class CompactionScheduler {
  readonly #database: Database;
  readonly #task: CoalescingTask;
  readonly #readers = new Set<OpenReader>();
  #bufferedBytes = 0;
  #deletedBytes = 0;
  #hasObsoleteTables = false;
  #isWaitingForSpace = false;

  constructor(database: Database, logger: Logger) {
    this.#database = database;
    this.#task = new CoalescingTask(
      () => this.#compactIfDue(),
      (error) => {
        if (!this.#task.isStopped)
          logger.warn({ reason: getErrorMessage(error) }, "could not compact the state");
      },
    );
  }

  recordWrite(bytes: number, deletedBytes: number): void {
    this.#bufferedBytes += bytes;
    this.#deletedBytes += deletedBytes;
    for (const reader of this.#readers) reader.pinnedBytes += deletedBytes;
    this.#task.request();
  }

  /** Must wrap every view and snapshot, because closing a reader can make space reclaimable. */
  track<Reader extends { close(): Promise<void> }>(reader: Reader): Reader {
    const tracked: OpenReader = { pinnedBytes: 0, pinsObsoleteTables: false };
    this.#readers.add(tracked);
    const untrack = () => {
      this.#readers.delete(tracked);
      const mayHaveEnoughSpace = this.#isWaitingForSpace && this.#readers.size === 0;
      if (tracked.pinnedBytes > 0 || tracked.pinsObsoleteTables || mayHaveEnoughSpace) this.#task.request();
    };
    return { ...reader, close: () => reader.close().finally(untrack) };
  }

  stop(): Promise<void> {
    return this.#task.stop();
  }

  async #compactIfDue(): Promise<void> {
    if (this.#bufferedBytes >= STATE_TUNING.writeBufferSize) await this.#flushMemtable();
    if (
      (await this.#isReclaimDue()) &&
      !this.#hasReader((reader) => reader.pinnedBytes > this.#deletedBytes * MAX_PINNED_FRACTION)
    ) {
      this.#deletedBytes = 0;
      await this.#database.compactRange(ALL_ROWS.gte, ALL_ROWS.lt);
      this.#hasObsoleteTables = true;
      for (const reader of this.#readers) reader.pinsObsoleteTables = true;
    }
    if (!this.#hasObsoleteTables || this.#hasReader((reader) => reader.pinsObsoleteTables)) return;
    this.#hasObsoleteTables = false;
    // LevelDB deletes an unreferenced table only when it next writes a table.
    await this.#flushMemtable();
  }

  #flushMemtable(): Promise<void> {
    this.#bufferedBytes = 0;
    return flushMemtable(this.#database);
  }

  #hasReader(matches: (reader: OpenReader) => boolean): boolean {
    return this.#readers.values().some(matches);
  }

  async #isReclaimDue(): Promise<boolean> {
    this.#isWaitingForSpace = false;
    if (this.#deletedBytes < MIN_RECLAIM_BYTES || this.#task.isStopped) return false;
    const storedBytes = await this.#database.approximateSize(ALL_ROWS.gte, ALL_ROWS.lt);
    if (this.#deletedBytes < storedBytes * MIN_RECLAIM_FRACTION) return false;
    // A compaction that fills the disk makes every later write fail, so wait until more rows have been deleted.
    const { freeBytes } = await getDiskSpace(this.#database.location);
    const liveBytes = Math.max(0, storedBytes - this.#deletedBytes);
    // While a scan is open, no input table is deleted before the compaction ends.
    const writtenBytes = this.#readers.size > 0 ? liveBytes : Math.min(liveBytes, COMPACTION_STEP_BYTES);
    this.#isWaitingForSpace = freeBytes < writtenBytes + STATE_TUNING.writeBufferSize;
    return !this.#isWaitingForSpace;
  }
}
