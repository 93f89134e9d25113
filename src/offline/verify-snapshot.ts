import type { StoredSummary } from "../kv/tables/summary.ts";
import { verifyAllRows } from "../kv/verify-rows.ts";
import type { Checkpoint, Snapshot } from "../node/interfaces/disk.ts";
import { withProgress, type ProgressCallback } from "./progress.ts";

/** The checkpoint and summary of a state that has passed every check. */
export interface VerifiedSnapshot {
  readonly checkpoint: Checkpoint;
  readonly summary: StoredSummary;
}

/** Reads and verifies every row. The caller closes `snapshot`. */
export async function verifySnapshot(
  snapshot: Snapshot,
  onProgress: ProgressCallback,
): Promise<VerifiedSnapshot> {
  const summary = await verifyAllRows(withProgress(snapshot, "rows checked", onProgress).rows);
  return { checkpoint: snapshot.checkpoint, summary };
}
