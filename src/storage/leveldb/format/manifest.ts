import { readFileSync } from "node:fs";
import { join } from "node:path";
import { corruptionError, isNotFoundError } from "../../errors.ts";
import { LevelDbFieldReader } from "./coding.ts";
import { readRecordFile } from "./record-file.ts";

/** The files that make up a LevelDB store. */
export interface Manifest {
  readonly name: string;
  /** The manifest file's content, up to the end of its last complete record. */
  readonly intact: Buffer;
  readonly isTorn: boolean;
  /** Table sizes by file name, oldest first. */
  readonly tables: ReadonlyMap<string, number>;
  /** The number of the oldest `.log` file with writes that are not yet in a table. */
  readonly firstLogNumber: number;
}

const [COMPARATOR, LOG_NUMBER, COMPACT_POINTER, DELETED_FILE, NEW_FILE] = [1, 2, 5, 6, 7];

export function formatFileName(number: number, extension: "log" | "ldb"): string {
  return `${String(number).padStart(6, "0")}.${extension}`;
}

export function readStoreFile(path: string): Buffer {
  try {
    return readFileSync(path);
  } catch (error) {
    throw isNotFoundError(error) ? corruptionError(`${path} is missing`) : error;
  }
}

/** Throws DATA_DAMAGED. */
export function readManifest(directory: string): Manifest {
  const currentPath = join(directory, "CURRENT");
  const name = /^(MANIFEST-\d+)\n$/.exec(readStoreFile(currentPath).toString())?.[1];
  if (name === undefined) throw corruptionError(`${currentPath} names no manifest`);
  const path = join(directory, name);
  const bytes = readStoreFile(path);
  const { records, intactBytes } = readRecordFile(path, bytes);

  const tables = new Map<string, number>();
  let firstLogNumber: number | undefined;
  for (const record of records) {
    const fields = new LevelDbFieldReader(Buffer.concat(record));
    while (!fields.isAtEnd) {
      const tag = fields.readVarint();
      const firstField = fields.readVarint();
      if (tag === LOG_NUMBER) firstLogNumber = firstField;
      else if (tag === COMPARATOR) fields.skip(firstField);
      else if (tag === COMPACT_POINTER) fields.skip(fields.readVarint());
      else if (tag === DELETED_FILE) tables.delete(formatFileName(fields.readVarint(), "ldb"));
      else if (tag === NEW_FILE) {
        tables.set(formatFileName(fields.readVarint(), "ldb"), fields.readVarint());
        fields.skip(fields.readVarint());
        fields.skip(fields.readVarint());
      }
    }
  }
  if (firstLogNumber === undefined) throw corruptionError(`${path} is truncated`);
  return {
    name,
    intact: bytes.subarray(0, intactBytes),
    isTorn: intactBytes < bytes.length,
    tables,
    firstLogNumber,
  };
}
