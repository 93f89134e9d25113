import { verifyRows } from "../kv/verify-rows.ts";
import type { NodeApi } from "../node/interfaces/api.ts";
import type { Snapshot } from "../node/interfaces/disk.ts";
import { tryEnsureLinearizable } from "../node/reads/try-ensure-linearizable.ts";
import type { BackupPart, BackupRequest } from "../protocol/backup.ts";
import { encodeSnapshot } from "../storage/snapshot/snapshot-format.ts";

/**
 * Returns a running member's state, whose rows are verified as they are read. If `confirmed` is true, the snapshot has
 * every write acknowledged before this call. Without a quorum, it has only what the member has applied.
 */
export async function takeMemberSnapshot(node: NodeApi): Promise<{ snapshot: Snapshot; confirmed: boolean }> {
  const confirmed = await tryEnsureLinearizable(node);
  const stored = await node.createSnapshot();
  const snapshot = {
    checkpoint: stored.checkpoint,
    rows: verifyAndReportRows(node, stored),
    close: () => stored.close(),
  };
  return { snapshot, confirmed };
}

async function* verifyAndReportRows(node: NodeApi, snapshot: Snapshot): Snapshot["rows"] {
  try {
    yield* verifyRows(snapshot.rows);
  } catch (error) {
    node.onReadError(error);
    throw error;
  }
}

/** Yields a member's response to a backup request. */
export async function* streamBackupParts(
  node: NodeApi,
  request: BackupRequest,
): AsyncGenerator<BackupPart, void> {
  const { snapshot, confirmed } = await takeMemberSnapshot(node);
  try {
    const entries = confirmed ? [] : node.getEntriesAfter(snapshot.checkpoint.applied.index);
    yield { standing: { confirmed, uncommitted: entries.length } };
    if (request.includeUncommitted) for (const entry of entries) yield { entry };
    for await (const snapshotChunk of encodeSnapshot(snapshot)) yield { snapshotChunk };
  } finally {
    await snapshot.close();
  }
}
