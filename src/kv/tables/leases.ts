import btree from "sorted-btree";
import { z } from "zod";
import { assertDefined } from "../../common/assert.ts";
import { defineJsonObject } from "../../common/json-codec.ts";
import { NO_BYTES } from "../../protocol/codec/wire.ts";
import { checkStateLimit, CommandError } from "../command-errors.ts";
import type { LeaseState, EntryTimestamps } from "../interfaces.ts";
import { CopyOnWriteMap, type ReadonlySortedMap } from "../mvcc/copy-on-write-map.ts";
import type { LayeredRows } from "../mvcc/layered-rows.ts";
import { encodeJsonRow, parseJsonRow, createRow } from "../mvcc/row-format.ts";
import { readNumberFromRowKey, getRowPrefixRange, encodeSortableNumber, TABLE } from "./row-keys.ts";
import type { StateCounters } from "./summary.ts";

export interface Lease extends LeaseState {
  /** Whether a key was ever attached to the lease. If false, ending the lease needs no scan. */
  readonly hasKeys: boolean;
}

export interface LeaseLookup {
  get(lease: number): Lease | undefined;
}

export const isLeaseExpired = (lease: Lease, timestamps: EntryTimestamps): boolean =>
  lease.endsAtMs <= timestamps.leaseClockMs;

export const leaseCodec = defineJsonObject<Lease>({
  lease: ["lease", z.number()],
  user: ["user", z.string()],
  ttlMs: ["ttlMs", z.number()],
  endsAtMs: ["endsAtMs", z.number()],
  hasKeys: ["hasKeys", z.boolean()],
});

export const parseLeaseRow = (row: Buffer): Lease => parseJsonRow(leaseCodec, row);

const encodeLeaseRowKey = (lease: number): string => TABLE.leases + encodeSortableNumber(lease);
const encodeEndedLeaseRowKey = (lease: number): string => TABLE.endedLeases + encodeSortableNumber(lease);

export class LeaseTable implements LeaseLookup {
  readonly #rows: LayeredRows;
  readonly #counters: StateCounters;
  readonly #byId = new CopyOnWriteMap<number, Lease>();
  readonly #byExpiry = new btree.default<Lease, undefined>(
    undefined,
    (a, b) => a.endsAtMs - b.endsAtMs || a.lease - b.lease,
  );
  readonly #endedWithKeys = new btree.default<number, undefined>();

  constructor(rows: LayeredRows, counters: StateCounters) {
    this.#rows = rows;
    this.#counters = counters;
  }

  async load(): Promise<void> {
    await this.#rows.forEach(getRowPrefixRange(TABLE.leases), (_, row) =>
      this.#addToIndexes(parseLeaseRow(row)),
    );
    await this.#rows.forEach(getRowPrefixRange(TABLE.endedLeases), (key) =>
      this.#endedWithKeys.set(readNumberFromRowKey(key), undefined),
    );
  }

  publish(): ReadonlySortedMap<number, Lease> {
    return this.#byId.publish();
  }

  get(id: number): Lease | undefined {
    return this.#byId.get(id);
  }

  get nextToExpire(): Lease | undefined {
    return this.#byExpiry.minKey();
  }

  /** The id of an ended lease that still has stored keys. */
  get nextToCollect(): number | undefined {
    return this.#endedWithKeys.minKey();
  }

  /** One entry ends a bounded number of leases, so an expired lease can still be in the table. It is not live. */
  isLive(id: number): boolean {
    const lease = this.#byId.get(id);
    return lease !== undefined && !isLeaseExpired(lease, this.#counters.timestamps);
  }

  /** Throws `CommandError` unless lease `id` is live and belongs to `user`. */
  getOwnedLease(id: number, user: string): Lease {
    const lease = this.#byId.get(id);
    if (lease === undefined || isLeaseExpired(lease, this.#counters.timestamps))
      throw new CommandError("lease_not_found", id);
    if (lease.user !== user) throw new CommandError("lease_not_owned", id);
    return lease;
  }

  grant(ttlMs: number, user: string): Lease {
    checkStateLimit(this.#byId.size + 1, "leases");
    const endsAtMs = this.#counters.timestamps.leaseClockMs + ttlMs;
    return this.#store({ lease: ++this.#counters.lastId, user, ttlMs, endsAtMs, hasKeys: false });
  }

  renew(lease: Lease): Lease {
    return this.#store({ ...lease, endsAtMs: this.#counters.timestamps.leaseClockMs + lease.ttlMs });
  }

  markHasKeys(id: number): void {
    const lease = assertDefined(this.#byId.get(id), "the lease of a new key");
    if (!lease.hasKeys) this.#store({ ...lease, hasKeys: true });
  }

  /** Reads skip the lease's keys from now on. `ExpiryCollector` deletes them. */
  end(lease: Lease): void {
    this.#byId.delete(lease.lease);
    this.#byExpiry.delete(lease);
    this.#rows.set(encodeLeaseRowKey(lease.lease), undefined);
    if (!lease.hasKeys) return;
    const rowKey = encodeEndedLeaseRowKey(lease.lease);
    this.#rows.replace(rowKey, undefined, createRow(rowKey, NO_BYTES));
    this.#endedWithKeys.set(lease.lease, undefined);
  }

  markKeysCollected(id: number): void {
    this.#rows.set(encodeEndedLeaseRowKey(id), undefined);
    this.#endedWithKeys.delete(id);
  }

  #store(lease: Lease): Lease {
    const rowKey = encodeLeaseRowKey(lease.lease);
    const row = encodeJsonRow(rowKey, leaseCodec, lease);
    const oldLease = this.#byId.get(lease.lease);
    if (oldLease !== undefined) this.#byExpiry.delete(oldLease);
    this.#rows.replace(rowKey, oldLease && this.#rows.get(rowKey), row);
    this.#addToIndexes(lease);
    return lease;
  }

  #addToIndexes(lease: Lease): void {
    this.#byId.set(lease.lease, lease);
    this.#byExpiry.set(lease, undefined);
  }
}
