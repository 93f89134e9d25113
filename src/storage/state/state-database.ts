import { setImmediate } from "node:timers/promises";
import type { Logger } from "../../common/logger.ts";
import type { RowChange, RowStore, RowView } from "../../kv/mvcc/row-store.ts";
import type { Checkpoint, Snapshot } from "../../node/interfaces/disk.ts";
import { toWriteError } from "../errors.ts";
import { removeTree, syncDirectory } from "../files.ts";
import { createDatabase, type Database } from "../leveldb/database.ts";
import { ReusableBatch } from "../leveldb/reusable-batch.ts";
import { encodeRowKeyInScratchBuffer, putHead, readRecord, createStateSnapshot } from "./state-records.ts";
import { SharedView, STATE_TUNING, type StateHead } from "./state-records.ts";
import { CompactionScheduler } from "./compaction-scheduler.ts";

/** `write` yields to the event loop after about this many bytes. Each row adds `ROW_COST_BYTES` to its size. */
const YIELD_INTERVAL_BYTES = 512 << 10;
const ROW_COST_BYTES = 700;
const COPY_BATCH_BYTES = 2 << 20;
/** `write` looks up the size of each of the first N deleted rows, and then of every Nth deleted row. */
const DELETION_SAMPLE_INTERVAL = 32;

/** The LevelDB store of one state generation. The caller must serialize writes. */
export class StateDatabase implements RowStore {
  head: StateHead;
  readonly #database: Database;
  readonly #batch: ReusableBatch;
  readonly #compactionScheduler: CompactionScheduler;
  /** The view of the rows as of the last write. */
  #currentView: SharedView | undefined;

  constructor(database: Database, head: StateHead, logger: Logger) {
    this.head = head;
    this.#database = database;
    this.#batch = new ReusableBatch(database);
    this.#compactionScheduler = new CompactionScheduler(database, logger);
  }

  /** Creates a store in `directory` with the contents of `snapshot`. Removes `directory` on failure. */
  static async createFromSnapshot(
    snapshot: Snapshot,
    directory: string,
    logger: Logger,
  ): Promise<StateDatabase> {
    const rejectWithWriteError = (error: unknown) => Promise.reject(toWriteError(directory, error));
    const head = { checkpoint: snapshot.checkpoint, writeNumber: 0 };
    let database: Database | undefined;
    try {
      database = await createDatabase(directory, STATE_TUNING).catch(rejectWithWriteError);
      const batch = new ReusableBatch(database);
      for await (const rows of snapshot.rows) {
        for (const [key, value] of rows) batch.put(encodeRowKeyInScratchBuffer(key), value);
        if (batch.bytes >= COPY_BATCH_BYTES) await batch.write().catch(rejectWithWriteError);
      }
      putHead(batch, head);
      await batch.write().catch(rejectWithWriteError);
      await syncDirectory(directory).catch(rejectWithWriteError);
      return new StateDatabase(database, head, logger);
    } catch (error) {
      await database?.close();
      await removeTree(directory);
      throw error;
    }
  }

  get(key: string): Buffer | undefined {
    return readRecord(this.#database, encodeRowKeyInScratchBuffer(key));
  }

  openView(): RowView {
    return this.#compactionScheduler.track((this.#currentView ??= new SharedView(this.#database)).acquire());
  }

  snapshot(): Snapshot {
    return this.#compactionScheduler.track(createStateSnapshot(this.#database));
  }

  async write(changes: Iterable<RowChange>, checkpoint: Checkpoint): Promise<void> {
    const batch = this.#batch;
    let [bytesSinceYield, deletionCount, deletedBytes] = [0, 0, 0];
    for (const [key, value] of changes) {
      if (value) {
        batch.put(encodeRowKeyInScratchBuffer(key), value);
      } else {
        const weight = ++deletionCount <= DELETION_SAMPLE_INTERVAL ? 1 : DELETION_SAMPLE_INTERVAL;
        if (deletionCount % weight === 0)
          deletedBytes += weight * (key.length + (this.get(key)?.length ?? 0));
        batch.delete(encodeRowKeyInScratchBuffer(key));
      }
      bytesSinceYield += key.length + (value?.length ?? 0) + ROW_COST_BYTES;
      if (bytesSinceYield < YIELD_INTERVAL_BYTES) continue;
      bytesSinceYield = 0;
      await setImmediate();
    }
    const head = { checkpoint, writeNumber: this.head.writeNumber + 1 };
    putHead(batch, head);
    const { bytes } = batch;
    await batch.write();
    this.head = head;
    const outdatedView = this.#currentView;
    this.#currentView = undefined;
    await outdatedView?.release();
    this.#compactionScheduler.recordWrite(bytes, deletedBytes);
  }

  async close(): Promise<void> {
    // Close concurrently, so that views fail immediately instead of after a running compaction.
    await Promise.all([this.#compactionScheduler.stop(), this.#database.close()]);
  }

  async destroy(): Promise<void> {
    await this.close();
    await removeTree(this.#database.location);
  }
}
