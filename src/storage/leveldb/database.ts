import type { ClassicLevel } from "classic-level";
import { Level } from "level";
import pLimit from "p-limit";
import { MetaError, getErrorMessage } from "../../common/errors.ts";
import { getErrorCode, corruptionError, toWriteError } from "../errors.ts";
import { makePrivateDirectory, syncDirectory } from "../files.ts";

/** On Node, `Level` is `ClassicLevel`. The type of `Level` omits methods that browsers lack, such as `compactRange`. */
const NodeLevel = Level as typeof ClassicLevel;

export type Database = ClassicLevel<Buffer, Buffer>;

export interface Tuning {
  readonly writeBufferSize: number;
  readonly blockSize: number;
  readonly maxFileSize: number;
  readonly maxOpenFiles: number;
}

/** Pass this to every write: syncing only the last of several writes does not make the earlier ones durable. */
export const SYNC = { sync: true };

export async function createDatabase(directory: string, tuning: Tuning): Promise<Database> {
  await makePrivateDirectory(directory);
  return openLevel(directory, tuning, true);
}

/** Replays the `.log` files into a table and deletes them. */
export function openDatabase(directory: string, tuning: Tuning): Promise<Database> {
  // With `createIfMissing`, LevelDB would delete every table if the CURRENT file were lost.
  return openLevel(directory, tuning, false);
}

/** Rebuilds the manifest from the tables and `.log` files in `directory`. */
export function repairDatabase(directory: string): Promise<void> {
  return NodeLevel.repair(directory);
}

async function openLevel(directory: string, tuning: Tuning, createIfMissing: boolean): Promise<Database> {
  const database: Database = new NodeLevel(directory, {
    ...tuning,
    createIfMissing,
    // With string keys, `getSync` can return another key's value.
    keyEncoding: "buffer",
    valueEncoding: "buffer",
    // Uncompressed tables are read straight from the page cache, so LevelDB needs no cache of its own.
    compression: false,
    cacheSize: 1 << 20,
  });
  try {
    await database.open();
    await syncDirectory(directory);
    return database;
  } catch (error) {
    await database.close();
    const cause = error instanceof Error ? (error.cause ?? error) : error;
    throw toWriteError(directory, cause);
  }
}

export function toReadError(directory: string, cause: unknown): MetaError {
  if (cause instanceof MetaError) return cause;
  const reason = getErrorMessage(cause);
  const isCorruption =
    getErrorCode(cause) === "LEVEL_CORRUPTION" ||
    /no such file|input\/output error|invalid argument/i.test(reason);
  return isCorruption
    ? corruptionError(`${directory} is damaged: ${reason}`, cause)
    : new MetaError("UNAVAILABLE", `cannot read ${directory} now: ${reason}`, { cause });
}

/** Sorts before every key that the stores use. */
const BELOW_ALL_KEYS = Buffer.from([0]);
const ABOVE_ALL_KEYS = Buffer.from([0xff]);

/** Flushes LevelDB's memtable to a table file. */
export function flushMemtable(database: Database): Promise<void> {
  return database.compactRange(BELOW_ALL_KEYS, BELOW_ALL_KEYS);
}

export function compactAll(database: Database): Promise<void> {
  return database.compactRange(BELOW_ALL_KEYS, ABOVE_ALL_KEYS);
}

/** Scans and log writes share libuv's thread pool and its queue, so scans are limited to a few threads. */
const limitScanConcurrency = pLimit(4);

/** Reads `range` in batches that are bounded in row count and in bytes. */
export async function* scanInBatches(
  database: Database,
  range: { gte: Buffer; lt: Buffer; snapshot?: ReturnType<Database["snapshot"]> },
): AsyncGenerator<[Buffer, Buffer][], void> {
  try {
    const iterator = database.iterator({ ...range, highWaterMarkBytes: 512 * 1024 });
    try {
      const readNextBatch = () => limitScanConcurrency(() => iterator.nextv(1000));
      for (let batch; (batch = await readNextBatch()).length > 0;) yield batch;
    } finally {
      await iterator.close();
    }
  } catch (error) {
    throw toReadError(database.location, error);
  }
}
