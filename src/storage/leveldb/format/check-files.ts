import { readdirSync } from "node:fs";
import { join } from "node:path";
import { corruptionError } from "../../errors.ts";
import { formatFileName, readManifest, readStoreFile, type Manifest } from "./manifest.ts";
import { checkWriteAheadLog } from "./record-file.ts";
import { checkTable } from "./table-file.ts";

/** The `.log` files that LevelDB would replay, in order. The first file is listed even if it is missing. */
export function listLiveLogs(directory: string, { firstLogNumber }: Manifest): string[] {
  const later = readdirSync(directory).filter(
    (name) => name.endsWith(".log") && parseInt(name) > firstLogNumber,
  );
  return [formatFileName(firstLogNumber, "log"), ...later.sort((a, b) => parseInt(a) - parseInt(b))];
}

/**
 * Detects corruption that LevelDB would silently skip. Read-only. Reads at most `maxDataBytes` of table data, newest
 * table first. Throws DATA_DAMAGED.
 */
export function checkStoreFiles(directory: string, maxDataBytes: number): Manifest {
  const manifest = readManifest(directory);
  checkWriteAheadLogs(listLiveLogs(directory, manifest).map((name) => join(directory, name)));
  let tableBytes = 0;
  for (const [name, size] of [...manifest.tables].reverse()) {
    tableBytes += size;
    checkTable(join(directory, name), size, tableBytes <= maxDataBytes);
  }
  return manifest;
}

/** Only the final write can be torn, so each file's sequence numbers must continue from the previous file's. */
function checkWriteAheadLogs(paths: string[]): void {
  let end: bigint | undefined;
  for (const path of paths) {
    const sequences = checkWriteAheadLog(path, readStoreFile(path));
    if (!sequences) continue;
    if (end !== undefined && sequences.start !== end)
      throw corruptionError(`the writes before ${path} are missing`);
    end = sequences.end;
  }
}
