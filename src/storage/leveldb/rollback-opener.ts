import { createReadStream, statSync } from "node:fs";
import { link, mkdir, rename } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { listDirectory, removeTree, replaceFile } from "../files.ts";
import { checkStoreFiles } from "./format/check-files.ts";
import { openDatabase, type Database, type Tuning } from "./database.ts";

/** Takes about 100 ms per store. The node's background scrub reads the rest of a larger state. */
const STARTUP_CHECK_BYTES = 128 << 20;

const INFO_LOG_TAIL_BYTES = 64 << 10;

const getRollbackDirectory = (directory: string) => `${directory}.before-open`;

/**
 * Opens stores with support for rollback. Opening deletes files, and some corruption is detected only afterwards, so
 * each file is hard-linked first. The links use no space, and LevelDB never rewrites a file in place.
 */
export class RollbackOpener {
  readonly #checkBytes: number;
  readonly #directories: string[] = [];
  readonly #databases: Database[] = [];

  constructor(checkBytes = STARTUP_CHECK_BYTES) {
    this.#checkBytes = checkBytes;
  }

  async open(directory: string, tuning: Tuning): Promise<Database> {
    const manifest = checkStoreFiles(
      directory,
      (await hasUnfinishedCompaction(directory)) ? Infinity : this.#checkBytes,
    );
    const rollbackDirectory = getRollbackDirectory(directory);
    await removeTree(rollbackDirectory);
    await mkdir(rollbackDirectory);
    for (const name of await listDirectory(directory))
      await link(join(directory, name), join(rollbackDirectory, name));
    this.#directories.push(directory);
    // LevelDB rejects a torn last edit. If that edit had been synced, `checkStoreFiles` would have found files missing.
    if (manifest.isTorn) await replaceFile(join(directory, manifest.name), manifest.intact);
    const database = await openDatabase(directory, tuning);
    this.#databases.push(database);
    return database;
  }

  /** Gives up the ability to roll back. The stores stay open, and the caller must close them. */
  async discardOriginalFiles(): Promise<void> {
    for (const directory of this.#directories) await removeTree(getRollbackDirectory(directory));
  }

  async close(): Promise<void> {
    for (const database of this.#databases) await database.close();
  }

  /** A crash in this method leaves a store missing, so the caller must first write the quarantine reason. */
  async restoreOriginalFiles(): Promise<void> {
    for (const directory of this.#directories) {
      await removeTree(directory);
      await rename(getRollbackDirectory(directory), directory);
    }
  }
}

/**
 * Whether LevelDB's info log ends during a compaction. A compaction aborts the process when it reads a corrupt key, and
 * would abort it again soon after each start, before the background scrub reaches that table.
 */
async function hasUnfinishedCompaction(directory: string): Promise<boolean> {
  const infoLogPath = join(directory, "LOG");
  const size = statSync(infoLogPath, { throwIfNoEntry: false })?.size;
  if (!size) return false;
  const tail = await text(createReadStream(infoLogPath, { start: Math.max(0, size - INFO_LOG_TAIL_BYTES) }));
  return tail.lastIndexOf(" Compacting ") > tail.lastIndexOf(" compacted to: ");
}
