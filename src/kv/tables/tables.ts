import { type Lease, LeaseTable } from "./leases.ts";
import { LockTable } from "./locks.ts";
import { RecordTable } from "./records.ts";
import type { RowStore } from "../mvcc/row-store.ts";
import { LayeredRows, type RowOptions } from "../mvcc/layered-rows.ts";
import { verifyRowChecksum, createCorruptionError, RowDigest } from "../mvcc/row-format.ts";
import { TABLE } from "./row-keys.ts";
import { SessionTable } from "./sessions.ts";
import { EMPTY_SUMMARY, parseSummaryRow, type StateCounters } from "./summary.ts";

/** The tables of the state, including changes that are not yet published to readers. */
export interface Tables {
  readonly rows: LayeredRows;
  readonly counters: StateCounters;
  readonly records: RecordTable;
  readonly leases: LeaseTable;
  readonly locks: LockTable;
  readonly sessions: SessionTable;
}

/** Loads the tables of bounded size into memory. Reads no records. */
export async function openTables(store: RowStore, options: RowOptions): Promise<Tables> {
  const summaryRow = store.get(TABLE.summary);
  const summary = summaryRow ? parseSummaryRow(verifyRowChecksum(TABLE.summary, summaryRow)) : EMPTY_SUMMARY;
  const { rowCount, checksumSum, ...counters } = summary;
  const rows = new LayeredRows(store, new RowDigest(rowCount, checksumSum), options);
  if (summaryRow === undefined) {
    await rows.forEach([TABLE.summary, "\xff"], () => {
      throw createCorruptionError("the store has rows but no summary row");
    });
  }
  const leases = new LeaseTable(rows, counters);
  const locks = new LockTable(rows, counters, leases);
  const sessions = new SessionTable(rows, counters);
  const records = new RecordTable(rows, counters, leases);
  await leases.load();
  await locks.load();
  await sessions.load();
  await records.expiries.refill();
  return { rows, counters, records, leases, locks, sessions };
}

export function endLease({ leases, locks }: Tables, lease: Lease): void {
  leases.end(lease);
  locks.releaseByLease(lease.lease);
}
