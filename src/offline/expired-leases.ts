import { isLeaseExpired, parseLeaseRow } from "../kv/tables/leases.ts";
import { verifyRowChecksum } from "../kv/mvcc/row-format.ts";
import { getRowPrefixRange, TABLE } from "../kv/tables/row-keys.ts";
import { EMPTY_SUMMARY, parseSummaryRow } from "../kv/tables/summary.ts";
import type { Snapshot } from "../node/interfaces/disk.ts";
import type { Command } from "../protocol/commands.ts";
import type { Key } from "../protocol/key.ts";
import type { DirectoryReader, LogExtent } from "./directory-reader.ts";
import { decodeLogHistory } from "./log-history.ts";

export interface ExpiredLease {
  readonly lease: number;
  /** The index of the last entry that references the lease. */
  readonly afterIndex: number;
  readonly afterTimeMs: number;
}

/**
 * Returns the expired leases in log order; with `key`, only the leases that `key` was attached to. Expiry is not a
 * command, and a grant's entry does not contain the assigned id, so the log alone cannot give the expiry time. A lease
 * has expired if the log references it and never revokes it, and the state no longer has it.
 */
export async function findExpiredLeases(
  directory: DirectoryReader,
  { purged, last }: LogExtent,
  key: Key | undefined,
): Promise<ExpiredLease[]> {
  const unrevoked = await findUnrevokedLeases(directory, purged.index + 1, key);
  if (unrevoked.length === 0) return [];
  const { snapshot } = await directory.readState(false);
  const { index } = snapshot.checkpoint.applied;
  // A running node's state is copied later than its log, and may have applied a revocation that the copy lacks.
  if (index > last.index) return [];
  const liveLeaseIds = await readLiveLeaseIds(snapshot);
  return unrevoked.filter(({ lease, afterIndex }) => afterIndex <= index && !liveLeaseIds.has(lease));
}

async function findUnrevokedLeases(
  directory: DirectoryReader,
  from: number,
  key: Key | undefined,
): Promise<ExpiredLease[]> {
  const lastUses = new Map<number, ExpiredLease>();
  const attachedLeaseIds = new Set<number>();
  const history = decodeLogHistory(directory.readEntries(from), { from, to: Infinity, key: undefined });
  for await (const { index, timeMs, writeRequests } of history) {
    for (const command of writeRequests.flatMap(({ commands }) => commands)) {
      if (command.kind === "newEpoch") lastUses.clear();
      if (command.kind === "revokeLease") lastUses.delete(command.lease);
      for (const { lease, isAttachedTo } of getLeaseUses(command)) {
        lastUses.set(lease, { lease, afterIndex: index, afterTimeMs: timeMs });
        if (key !== undefined && isAttachedTo(key)) attachedLeaseIds.add(lease);
      }
    }
  }
  return [...lastUses.values()]
    .filter(({ lease }) => key === undefined || attachedLeaseIds.has(lease))
    .sort((a, b) => a.afterIndex - b.afterIndex);
}

function getLeaseUses(command: Command): { lease: number; isAttachedTo: (key: Key) => boolean }[] {
  if (command.kind === "renewLease") return [{ lease: command.lease, isAttachedTo: () => false }];
  if (command.kind === "acquire")
    return [{ lease: command.lease, isAttachedTo: (key) => key === command.key }];
  if (command.kind !== "transaction") return [];
  return command.branches
    .flatMap(({ operations }) => operations)
    .flatMap((put) => {
      if (!("lease" in put) || put.lease === undefined) return [];
      const isAttachedTo = (key: Key) => (put.kind === "put" ? key === put.key : key.startsWith(put.key));
      return { lease: put.lease, isAttachedTo };
    });
}

async function readLiveLeaseIds(snapshot: Snapshot): Promise<Set<number>> {
  const [start, end] = getRowPrefixRange(TABLE.leases);
  const liveLeaseIds = new Set<number>();
  let { timestamps } = EMPTY_SUMMARY;
  for await (const rows of snapshot.rows) {
    for (const [rowKey, row] of rows) {
      if (rowKey >= end) return liveLeaseIds;
      if (rowKey === TABLE.summary) ({ timestamps } = parseSummaryRow(verifyRowChecksum(rowKey, row)));
      if (rowKey < start) continue;
      const lease = parseLeaseRow(verifyRowChecksum(rowKey, row));
      if (!isLeaseExpired(lease, timestamps)) liveLeaseIds.add(lease.lease);
    }
  }
  return liveLeaseIds;
}
