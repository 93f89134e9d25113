import { createReadStream } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { hasCode } from "../../common/errors.ts";
import type { NodeId } from "../../raft/membership.ts";
import { createEmptySnapshot } from "../../storage/directory/create-directory.ts";
import { StateDatabase } from "../../storage/state/state-database.ts";
import type { ProgressCallback } from "../progress.ts";
import { EntryReplayer } from "../replay.ts";
import { SILENT_LOGGER, withScratchDirectory } from "../scratch.ts";
import { verifySnapshot } from "../verify-snapshot.ts";
import {
  validateNewCluster,
  checkTargetAvailable,
  createDirectoryFromSnapshot,
} from "../directory-from-snapshot.ts";
import type { InitialMember, CreatedDirectory, TargetDirectory } from "../directory-from-snapshot.ts";
import { parseDumpLine } from "./dump-lines.ts";
import { DumpLoader } from "./dump-loader.ts";
import { DatabendLogReplayer } from "./log-replay.ts";
import { lineError, readNumberedLines } from "./numbered-lines.ts";

export interface ImportOptions extends TargetDirectory {
  readonly id: NodeId;
  /** If undefined, the import uses the dump's nodes, and the dump's node id if it has one. */
  readonly nodes: readonly InitialMember[] | undefined;
}

export interface ImportResult extends CreatedDirectory {
  /** The number of entries before the log's start, if the dump has no state. The result lacks their writes. */
  readonly missingEntries: number | undefined;
}

/** Builds the complete state in a scratch directory before modifying the target. */
export async function importDump(
  input: AsyncIterable<Buffer>,
  options: ImportOptions,
): Promise<ImportResult> {
  const { id, nodes, onProgress } = options;
  if (nodes) validateNewCluster({ id, nodes });
  await checkTargetAvailable(options);
  return withScratchDirectory(async (scratchDirectory) => {
    const store = await StateDatabase.createFromSnapshot(
      createEmptySnapshot(),
      join(scratchDirectory, "state"),
      SILENT_LOGGER,
    );
    const spoolPath = join(scratchDirectory, "log");
    const spool = await open(spoolPath, "a");
    try {
      const loader = new DumpLoader(store, spool);
      for await (const lines of readNumberedLines(input)) {
        await loader.add(lines);
        if (lines[0]) onProgress("lines read", lines[0].number);
      }
      await loader.finish();
      await replayLog(spoolPath, store, loader, onProgress);

      const { cluster, appliedIndex, firstEntry } = loader;
      const newCluster = nodes ? { id, nodes } : { id: cluster.nodeId ?? id, nodes: cluster.listNodes() };
      const verified = await verifySnapshot(store.snapshot(), onProgress);
      const created = await createDirectoryFromSnapshot(options, newCluster, {
        ...verified,
        kind: "import",
        rows: store.snapshot().rows,
      });
      // A databend-meta log starts with a membership entry and a no-op entry, which write no records.
      const isMissingWrites = appliedIndex < 0 && firstEntry && firstEntry.index > 2;
      return { ...created, missingEntries: isMissingWrites ? firstEntry.index : undefined };
    } finally {
      await Promise.all([spool.close(), store.close()]);
    }
  });
}

async function replayLog(
  spoolPath: string,
  store: StateDatabase,
  loader: DumpLoader,
  onProgress: ProgressCallback,
) {
  const replayer = await EntryReplayer.open(store);
  const logReplayer = new DatabendLogReplayer(replayer, loader.cluster);
  let replayedCount = 0;
  for await (const lines of readNumberedLines(createReadStream(spoolPath))) {
    for (const { text } of lines) {
      const [lineNumber = "", index = ""] = text.split(" ", 2);
      if (Number(index) <= loader.appliedIndex) continue;
      try {
        const entry = parseDumpLine(text.slice(lineNumber.length + index.length + 2));
        if (entry.kind === "entry") await logReplayer.apply(entry.payload);
      } catch (error) {
        throw hasCode(error, "WRITE_FAILED") ? error : lineError(Number(lineNumber), error);
      }
      onProgress("log entries replayed", ++replayedCount);
    }
  }
  await replayer.flush();
}
