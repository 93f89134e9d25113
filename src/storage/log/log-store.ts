import { randomInt } from "node:crypto";
import { assert } from "../../common/assert.ts";
import { getErrorMessage } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import type { LogStore, StoredLog } from "../../node/interfaces/disk.ts";
import type { Entry, LogId } from "../../raft/entry.ts";
import { logIdCodec } from "../../raft/membership-codec.ts";
import { CoalescingTask } from "../coalescing-task.ts";
import { corruptionError } from "../errors.ts";
import { createDatabase, toReadError, SYNC, type Database, type Tuning } from "../leveldb/database.ts";
import { ReusableBatch } from "../leveldb/reusable-batch.ts";
import type { LogMetadata } from "./log-metadata.ts";
import { decodeLogRecord, encodeCommitRecord, encodeEntry, encodeLogKey, PURGED_KEY } from "./log-records.ts";
import type { ScannedLog } from "./log-scan.ts";
import { encodeWithChecksum } from "../checksummed-json.ts";
import { WriteQueue } from "../write-queue.ts";

export const LOG_TUNING: Tuning = {
  // LevelDB has one background thread for all stores. A large write buffer lets appends continue while that thread
  // compacts the state. Flushing the buffer delays fsyncs, and all members log the same bytes, so the size is random to
  // keep them from flushing at the same time.
  writeBufferSize: randomInt(12 << 20, 16 << 20),
  blockSize: 32 << 10,
  // A compaction starts a new output table after ten times this much overlap. That keeps a purge's tombstones in
  // separate tables, so that reclaiming space does not rewrite the retained entries.
  maxFileSize: 2 << 20,
  maxOpenFiles: 128,
};

/** Purged entries are deleted once their total size reaches about this value. */
const GC_THRESHOLD_BYTES = 4 << 20;
const GC_BATCH_KEYS = 2000;
const RECORD_OVERHEAD_BYTES = 50;

/** Must be durable before the log is truncated to `last`, or a crash in between would look like a lost tail. */
export type LowerHighWaterMark = (last: LogId) => Promise<void>;

export function createEmptyStoredLog(purged: LogId): StoredLog {
  return { purged, lastIndex: purged.index, termStarts: [], memberships: [], commit: purged.index };
}

export async function createLog(directory: string, purged: LogId): Promise<void> {
  const database = await createDatabase(directory, LOG_TUNING);
  try {
    await database.put(PURGED_KEY, encodeWithChecksum(logIdCodec, purged), SYNC);
  } finally {
    await database.close();
  }
}

export class LevelLogStore implements LogStore {
  stored: StoredLog;
  readonly #database: Database;
  /** Filled and written within a single task of `#writes`. */
  readonly #batch: ReusableBatch;
  readonly #metadata: LogMetadata;
  readonly #lowerHighWaterMark: LowerHighWaterMark;
  readonly #writes: WriteQueue;
  readonly #garbageCollector: CoalescingTask;
  #commit: number;
  /** Starts at the threshold: a crash may have interrupted garbage collection, so the first purge always runs it. */
  #garbageBytes = GC_THRESHOLD_BYTES;

  constructor(
    database: Database,
    scanned: ScannedLog,
    lowerHighWaterMark: LowerHighWaterMark,
    logger: Logger,
  ) {
    this.stored = scanned.stored;
    this.#database = database;
    this.#batch = new ReusableBatch(database);
    this.#metadata = scanned.metadata;
    this.#commit = scanned.stored.commit;
    this.#lowerHighWaterMark = lowerHighWaterMark;
    this.#writes = new WriteQueue(database.location);
    this.#garbageCollector = new CoalescingTask(
      () => this.#collectGarbage(),
      (error) =>
        logger.warn({ reason: getErrorMessage(error) }, "could not reclaim the space of purged entries"),
    );
  }

  get bytes(): number {
    return this.#metadata.payloadBytes;
  }

  /** The last entry that is durable and is not being replaced. */
  get last(): LogId {
    return this.#metadata.last;
  }

  read(index: number): Entry {
    try {
      const key = encodeLogKey(index);
      const record = index > this.#metadata.purged.index ? this.#database.getSync(key) : undefined;
      const entry = record && decodeLogRecord(key, record).entry;
      if (!entry) throw corruptionError(`log entry ${index} is missing`);
      return entry;
    } catch (error) {
      throw toReadError(this.#database.location, error);
    }
  }

  append(entries: readonly Entry[], commit: number): Promise<void> {
    return this.#writes.run(async () => {
      const oldEndIndex = this.#metadata.lastIndex + 1;
      const first = entries[0]?.index ?? oldEndIndex;
      assert(first <= oldEndIndex, () => `entry ${first} does not follow entry ${oldEndIndex - 1}`);
      const end = first + entries.length;
      if (first < oldEndIndex) await this.#prepareToTruncateAfter(first - 1);
      this.#commit = Math.min(Math.max(this.#commit, commit), end - 1);

      if (first < oldEndIndex) this.#deleteRecords(end, oldEndIndex);
      for (const entry of entries) {
        const key = encodeLogKey(entry.index);
        this.#batch.put(key, encodeEntry(key, entry, this.#commit));
      }
      if (entries.length === 0) {
        const key = encodeLogKey(end);
        this.#batch.put(key, encodeCommitRecord(key, this.#commit));
      }
      await this.#batch.write();
      for (const entry of entries) this.#metadata.add(entry);
    });
  }

  purge(through: LogId): Promise<void> {
    return this.#writes.run(async () => {
      if (through.index <= this.#metadata.purged.index) return;
      assert(this.#metadata.matchTerm(through), () => `cannot purge through ${through.index}: no such entry`);
      await this.#advancePurged(through);
    });
  }

  reset(purged: LogId): Promise<void> {
    return this.#writes.run(async () => {
      const oldEndIndex = this.#metadata.lastIndex + 1;
      // Entries after the old purged index may be uncommitted, and may have a higher term than `purged`.
      await this.#prepareToTruncateAfter(this.#metadata.purged.index);
      this.#garbageBytes = GC_THRESHOLD_BYTES;
      this.#deleteRecords(purged.index + 1, oldEndIndex);
      await this.#advancePurged(purged);
      this.stored = createEmptyStoredLog(purged);
    });
  }

  async close(): Promise<void> {
    await this.#garbageCollector.stop();
    await this.#writes.waitUntilDrained();
    await this.#database.close();
  }

  /** Both bounds are inclusive. */
  #deleteRecords(first: number, last: number): void {
    for (let index = first; index <= last; index++) this.#batch.delete(encodeLogKey(index));
  }

  #prepareToTruncateAfter(index: number): Promise<void> {
    this.#metadata.truncateAfter(index);
    return this.#lowerHighWaterMark(this.#metadata.last);
  }

  /** Writing `purged` logically removes the entries, so their physical deletion may be slow or be interrupted. */
  async #advancePurged(purged: LogId): Promise<void> {
    const metadata = this.#metadata;
    const { payloadBytes: previousBytes, purged: previousPurged } = metadata;
    assert(
      purged.index >= previousPurged.index,
      () => `the log starts after ${previousPurged.index}, above ${purged.index}`,
    );
    this.#batch.put(PURGED_KEY, encodeWithChecksum(logIdCodec, purged));
    await this.#batch.write();
    metadata.purgeThrough(purged);
    this.#garbageBytes +=
      previousBytes - metadata.payloadBytes + (purged.index - previousPurged.index) * RECORD_OVERHEAD_BYTES;
    if (this.#garbageBytes < GC_THRESHOLD_BYTES) return;
    this.#garbageBytes = 0;
    this.#garbageCollector.request();
  }

  async #collectGarbage(): Promise<void> {
    const lte = encodeLogKey(this.#metadata.purged.index);
    for (let gt: Buffer | undefined = PURGED_KEY; !this.#garbageCollector.isStopped;) {
      const keys: Buffer[] = await this.#database.keys({ gt, lte, limit: GC_BATCH_KEYS }).all();
      gt = keys.at(-1);
      if (!gt) break;
      await this.#writes.run(() => {
        for (const key of keys) this.#batch.delete(key);
        return this.#batch.write();
      });
    }
    if (!this.#garbageCollector.isStopped) await this.#database.compactRange(PURGED_KEY, lte);
  }
}
