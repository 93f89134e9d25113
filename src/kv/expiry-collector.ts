import type { Key } from "../protocol/key.ts";
import { computeRecordCost } from "./transaction-budget.ts";
import type { EntryTimestamps } from "./interfaces.ts";
import { isLeaseExpired } from "./tables/leases.ts";
import { createCorruptionError } from "./mvcc/row-format.ts";
import { parseLeasedKeyRowKey, getLeasedKeysPrefix, getRowPrefixRange } from "./tables/row-keys.ts";
import { endLease, type Tables } from "./tables/tables.ts";
import { awaitPromise, type Coroutine } from "./coroutine.ts";

// Limits on what one entry collects. They determine the state after the entry, so all members must use equal values.
const MAX_BYTES_PER_ENTRY = 1024 * 1024;
const MAX_LEASES_PER_ENTRY = 2048;
const LEASE_SCAN_BYTES = 8 * 1024;

/** Deletes expired records and leases, a bounded amount per log entry. Reads skip expired data that is still stored. */
export class ExpiryCollector {
  readonly #tables: Tables;
  /** The last leased-key row deleted. The next scan starts there, so that it does not iterate over tombstones. */
  #lastLeasedRowKey = "";

  constructor(tables: Tables) {
    this.#tables = tables;
  }

  getNextExpiry(): EntryTimestamps {
    const { records, leases, counters } = this.#tables;
    const leaseDueMs =
      leases.nextToCollect === undefined ? leases.nextToExpire?.endsAtMs : counters.timestamps.leaseClockMs;
    return { timeMs: records.expiries.getFirst()?.dueMs ?? Infinity, leaseClockMs: leaseDueMs ?? Infinity };
  }

  *collectExpired(): Coroutine<void> {
    const { records, leases, counters } = this.#tables;
    for (let bytes = 0; bytes < MAX_BYTES_PER_ENTRY;) {
      if (records.expiries.needsRefill) yield* awaitPromise(records.expiries.refill());
      const first = records.expiries.getFirst();
      if (first === undefined || first.dueMs > counters.timestamps.timeMs) break;
      bytes += this.#remove(first.key);
    }
    for (let count = 0; count < MAX_LEASES_PER_ENTRY; count++) {
      const lease = leases.nextToExpire;
      if (lease === undefined || !isLeaseExpired(lease, counters.timestamps)) break;
      endLease(this.#tables, lease);
    }
  }

  /** Runs after the commands, so that deleting a lease's keys starts in the entry that revokes the lease. */
  *collectLeasedKeys(): Coroutine<void> {
    const { records, leases } = this.#tables;
    for (let budgetBytes = MAX_BYTES_PER_ENTRY; budgetBytes > 0 && leases.nextToCollect !== undefined;) {
      budgetBytes =
        (yield* awaitPromise(this.#removeLeasedKeys(leases.nextToCollect, budgetBytes))) - LEASE_SCAN_BYTES;
    }
    if (records.expiries.needsRefill) yield* awaitPromise(records.expiries.refill());
  }

  /** Returns the unused part of `budgetBytes`. */
  async #removeLeasedKeys(lease: number, budgetBytes: number): Promise<number> {
    const [prefix, end] = getRowPrefixRange(getLeasedKeysPrefix(lease));
    const start = this.#lastLeasedRowKey.startsWith(prefix) ? this.#lastLeasedRowKey : prefix;
    for await (const chunk of this.#tables.rows.scan([start, end])) {
      for (const [rowKey] of chunk) {
        if (budgetBytes <= 0) return budgetBytes;
        budgetBytes -= this.#remove(parseLeasedKeyRowKey(rowKey));
        this.#lastLeasedRowKey = rowKey;
      }
    }
    this.#tables.leases.markKeysCollected(lease);
    return budgetBytes;
  }

  #remove(key: Key): number {
    const { records } = this.#tables;
    const lookup = records.find(key);
    if (lookup.stored === undefined || lookup.live !== undefined)
      throw createCorruptionError(
        "an expiry or lease index row refers to a record that is missing or still live",
      );
    records.begin();
    records.remove(lookup);
    records.commit();
    return computeRecordCost(lookup);
  }
}
