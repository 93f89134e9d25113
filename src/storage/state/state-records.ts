/**
 * The state's LevelDB records.
 *
 *     'h'            the `StateHead`, as checksummed JSON
 *     'm' slot:u8    the number of the latest write whose number, modulo 256, is `slot`
 *     'r' key        a row of the state machine, unchanged
 *
 * Every write includes the head and its marker, so a write that is lost between two others leaves a stale marker.
 */
import { defineJsonObject, nonNegativeIntegerSchema } from "../../common/json-codec.ts";
import type { Row, RowView } from "../../kv/mvcc/row-store.ts";
import type { Checkpoint, Snapshot } from "../../node/interfaces/disk.ts";
import { corruptionError } from "../errors.ts";
import { toReadError, scanInBatches, type Database, type Tuning } from "../leveldb/database.ts";
import type { ReusableBatch } from "../leveldb/reusable-batch.ts";
import { encodeWithChecksum, decodeAndVerify } from "../checksummed-json.ts";
import { checkpointCodec } from "../snapshot/snapshot-format.ts";

export const STATE_TUNING: Tuning = {
  writeBufferSize: 4 << 20,
  blockSize: 4 << 10,
  maxFileSize: 4 << 20,
  maxOpenFiles: 800,
};

export interface StateHead {
  readonly checkpoint: Checkpoint;
  /** Starts at 0 with the write that created or installed this state. */
  readonly writeNumber: number;
}

export const stateHeadCodec = defineJsonObject<StateHead>({
  checkpoint: ["checkpoint", checkpointCodec],
  writeNumber: ["writeNumber", nonNegativeIntegerSchema],
});

const HEAD_KEY = Buffer.from("h");
const MARKER_SLOTS = 256;
const ROW_PREFIX = "r";
export const ALL_ROWS: { gte: Buffer; lt: Buffer } = { gte: encodeRowKey(""), lt: Buffer.from("s") };

const encodeMarkerKey = (writeNumber: number) => Buffer.from([0x6d, writeNumber % MARKER_SLOTS]);

function encodeRowKey(key: string): Buffer {
  return Buffer.from(ROW_PREFIX + key, "latin1");
}

const SCRATCH_BUFFER = Buffer.alloc(256, ROW_PREFIX);
const SCRATCH_BY_KEY_LENGTH = Array.from({ length: SCRATCH_BUFFER.length }, (_, keyLength) =>
  SCRATCH_BUFFER.subarray(0, keyLength + 1),
);

/**
 * `encodeRowKey` without an allocation, for callers that copy the key synchronously. The next call overwrites the
 * result.
 */
export function encodeRowKeyInScratchBuffer(key: string): Buffer {
  const bytes = SCRATCH_BY_KEY_LENGTH[key.length];
  if (!bytes) return encodeRowKey(key);
  for (let index = 0; index < key.length; index++) SCRATCH_BUFFER[index + 1] = key.charCodeAt(index);
  return bytes;
}

export function putHead(batch: ReusableBatch, head: StateHead): void {
  batch.put(HEAD_KEY, encodeWithChecksum(stateHeadCodec, head));
  batch.put(encodeMarkerKey(head.writeNumber), Buffer.from(String(head.writeNumber)));
}

type ReadOptions = { snapshot: ReturnType<Database["snapshot"]> };

export function readRecord(database: Database, key: Buffer, options?: ReadOptions): Buffer | undefined {
  try {
    return options ? database.getSync(key, options) : database.getSync(key);
  } catch (error) {
    throw toReadError(database.location, error);
  }
}

export function readHead(database: Database, options?: ReadOptions): StateHead {
  return decodeAndVerify(stateHeadCodec, readRecord(database, HEAD_KEY, options), "the state's checkpoint");
}

/** Only writes that were still in a `.log` file can be lost undetected, and those are among the latest writes. */
export function checkLatestWrites(database: Database, head: StateHead): void {
  for (let number = Math.max(0, head.writeNumber - MARKER_SLOTS + 1); number <= head.writeNumber; number++) {
    if (readRecord(database, encodeMarkerKey(number))?.toString() !== String(number)) {
      throw corruptionError(`write ${number} of ${head.writeNumber} is missing from ${database.location}`);
    }
  }
}

/** Shares one LevelDB snapshot among views: creating and closing a snapshot costs more than a short read. */
export class SharedView {
  readonly #options: ReadOptions;
  readonly #database: Database;
  /** The creator of the `SharedView` holds the first reference. */
  #referenceCount = 1;

  constructor(database: Database) {
    this.#database = database;
    this.#options = createSnapshotReadOptions(database);
  }

  acquire(): RowView {
    const [database, options] = [this.#database, this.#options];
    let closing: Promise<void> | undefined;
    this.#referenceCount++;
    return {
      get: (key) => readRecord(database, encodeRowKeyInScratchBuffer(key), options),
      scan: (start, end) =>
        scanRows(database, { gte: encodeRowKey(start), lt: encodeRowKey(end), ...options }),
      close: () => (closing ??= this.release()),
    };
  }

  release(): Promise<void> {
    return --this.#referenceCount === 0 ? this.#options.snapshot.close() : Promise.resolve();
  }
}

export function createStateSnapshot(database: Database): Snapshot {
  const options = createSnapshotReadOptions(database);
  return {
    checkpoint: readHead(database, options).checkpoint,
    rows: scanRows(database, { ...ALL_ROWS, ...options }),
    close: () => options.snapshot.close(),
  };
}

function createSnapshotReadOptions(database: Database): ReadOptions {
  try {
    return { snapshot: database.snapshot() };
  } catch (error) {
    throw toReadError(database.location, error);
  }
}

async function* scanRows(database: Database, range: typeof ALL_ROWS & ReadOptions): AsyncGenerator<Row[]> {
  for await (const batch of scanInBatches(database, range)) {
    yield batch.map(([key, value]) => [key.toString("latin1", ROW_PREFIX.length), value]);
  }
}
