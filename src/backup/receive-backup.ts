import { join } from "node:path";
import { MetaError } from "../common/errors.ts";
import type { BackupPart, BackupStatus } from "../protocol/backup.ts";
import type { Entry } from "../raft/entry.ts";
import { decodeSnapshot } from "../storage/snapshot/snapshot-format.ts";
import { StateDatabase } from "../storage/state/state-database.ts";
import { writeBackup } from "./backup-file.ts";
import { withProgress, type ProgressCallback } from "../offline/progress.ts";
import { EntryReplayer } from "../offline/replay.ts";
import { SILENT_LOGGER, withScratchDirectory } from "../offline/scratch.ts";
import type { VerifiedSnapshot } from "../offline/verify-snapshot.ts";

/** Writes a member's backup stream to `file`, after applying any log entries in the stream to its snapshot. */
export async function receiveBackup(
  parts: AsyncIterable<BackupPart>,
  file: string,
  onProgress: ProgressCallback,
): Promise<VerifiedSnapshot & BackupStatus> {
  const received: { status?: BackupStatus; entries: Entry[] } = { entries: [] };
  async function* readSnapshotChunks(): AsyncGenerator<Buffer> {
    for await (const { standing, entry, snapshotChunk } of parts) {
      if (standing) received.status = standing;
      if (entry) received.entries.push(entry);
      if (snapshotChunk) yield snapshotChunk;
    }
  }

  const snapshot = await decodeSnapshot(readSnapshotChunks());
  const { status, entries } = received;
  try {
    if (!status)
      throw new MetaError(
        "UNKNOWN_FORMAT",
        "the member did not report whether a quorum confirmed its state.",
      );
    if (entries.length === 0) return { ...status, ...(await writeBackup(file, snapshot, onProgress)) };
    return await withScratchDirectory(async (scratchDirectory) => {
      const rows = withProgress(snapshot, "rows received", onProgress);
      const store = await StateDatabase.createFromSnapshot(
        rows,
        join(scratchDirectory, "state"),
        SILENT_LOGGER,
      );
      try {
        const replayer = await EntryReplayer.open(store);
        for (const entry of entries) await replayer.applyEntry(entry);
        await replayer.flush();
        return { ...status, ...(await writeBackup(file, store.snapshot(), onProgress)) };
      } finally {
        await store.close();
      }
    });
  } finally {
    await snapshot.close();
  }
}
