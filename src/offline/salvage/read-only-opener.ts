import { constants, copyFile, readFile, stat, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { hasCode, MetaError } from "../../common/errors.ts";
import { corruptionError, isNotFoundError } from "../../storage/errors.ts";
import { makePrivateDirectory, listDirectory, removeTree } from "../../storage/files.ts";
import { checkStoreFiles, listLiveLogs } from "../../storage/leveldb/format/check-files.ts";
import {
  compactAll,
  openDatabase,
  repairDatabase,
  type Database,
  type Tuning,
} from "../../storage/leveldb/database.ts";
import { readManifest } from "../../storage/leveldb/format/manifest.ts";
import { clearUnsortedBlocks } from "./repair-table.ts";
import { checkTable } from "../../storage/leveldb/format/table-file.ts";

const LIVE_COPY_ATTEMPTS = 10;

export interface ReadOnlyOpenerOptions {
  readonly scratchDirectory: string;
  /** Whether a node is running on the directory, and so may delete any file at any time. */
  readonly isLive: boolean;
  /** If this callback returns instead of throwing, the opener salvages the readable data. */
  readonly onCorruption: (error: MetaError) => void;
}

/**
 * Opens stores without writing to their directories; LevelDB has no read-only mode. A mirror directory gets copies of
 * the manifest and `.log` files, and symbolic links to the tables. All writes and deletions affect only the mirror.
 */
export class ReadOnlyOpener {
  readonly #options: ReadOnlyOpenerOptions;
  readonly #opened = new Map<string, Promise<Database>>();

  constructor(options: ReadOnlyOpenerOptions) {
    this.#options = options;
  }

  /** Repeated calls with the same `directory` return the same store. */
  open(directory: string, tuning: Tuning): Promise<Database> {
    const mirrorDirectory = join(this.#options.scratchDirectory, `store-${this.#opened.size}`);
    const opening = this.#opened.get(directory) ?? this.#open(directory, mirrorDirectory, tuning);
    this.#opened.set(directory, opening);
    return opening;
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#opened.values()].map(async (opening) => (await opening).close()));
  }

  async #open(directory: string, mirrorDirectory: string, tuning: Tuning): Promise<Database> {
    if (this.#options.isLive) await mirrorLiveStore(directory, mirrorDirectory);
    else if (this.#isIntact(directory)) await mirrorStore(directory, mirrorDirectory, symlink);
    else return salvageStore(directory, mirrorDirectory, tuning);
    return openDatabase(mirrorDirectory, tuning);
  }

  #isIntact(directory: string): boolean {
    try {
      checkStoreFiles(directory, Infinity);
      return true;
    } catch (error) {
      if (!hasCode(error, "DATA_DAMAGED")) throw error;
      this.#options.onCorruption(error);
      return false;
    }
  }
}

const cloneFile = (from: string, to: string) => copyFile(from, to, constants.COPYFILE_FICLONE);

/** Adds only the tables in the manifest: LevelDB may reuse any other table's number and write through its link. */
async function mirrorStore(
  directory: string,
  mirrorDirectory: string,
  addTable: typeof cloneFile,
): Promise<void> {
  await makePrivateDirectory(mirrorDirectory);
  const manifest = readManifest(directory);
  await writeFile(join(mirrorDirectory, "CURRENT"), `${manifest.name}\n`);
  await writeFile(join(mirrorDirectory, manifest.name), manifest.intact);
  for (const name of listLiveLogs(directory, manifest))
    await cloneFile(join(directory, name), join(mirrorDirectory, name));
  for (const name of manifest.tables.keys())
    await addTable(join(directory, name), join(mirrorDirectory, name));
}

async function mirrorLiveStore(directory: string, mirrorDirectory: string): Promise<void> {
  for (let attempt = 1; attempt <= LIVE_COPY_ATTEMPTS; attempt++) {
    try {
      await mirrorStore(directory, mirrorDirectory, cloneFile);
      return;
    } catch (error) {
      if (!isNotFoundError(error)) throw error;
      await removeTree(mirrorDirectory);
    }
  }
  throw new MetaError(
    "FOLDER_IN_USE",
    `${directory} changes faster than it can be read. Stop the node first.`,
  );
}

async function salvageStore(directory: string, mirrorDirectory: string, tuning: Tuning): Promise<Database> {
  const names = (await listDirectory(directory)).filter((name) => /^\d+\.(log|ldb)$/.test(name));
  if (names.length === 0) throw corruptionError(`${directory} has no table or log files`);
  await makePrivateDirectory(mirrorDirectory);
  for (const name of names) {
    await (name.endsWith(".log") ? cloneFile : salvageTable)(
      join(directory, name),
      join(mirrorDirectory, name),
    );
  }
  await repairDatabase(mirrorDirectory);
  const database = await openDatabase(mirrorDirectory, tuning);
  // After a repair, `get` prefers the table with the highest number, which may hold an older value. A full compaction
  // keeps only the latest value.
  await compactAll(database);
  return database;
}

async function salvageTable(from: string, to: string): Promise<void> {
  try {
    checkTable(from, (await stat(from)).size, true);
    await symlink(from, to);
  } catch (error) {
    if (!hasCode(error, "DATA_DAMAGED")) throw error;
    const table = await readFile(from);
    clearUnsortedBlocks(table);
    await writeFile(to, table);
  }
}
