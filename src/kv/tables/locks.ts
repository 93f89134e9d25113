import { z } from "zod";
import { assertDefined } from "../../common/assert.ts";
import { defineJsonObject } from "../../common/json-codec.ts";
import type { Command } from "../../protocol/commands.ts";
import type { Key } from "../../protocol/key.ts";
import { LIMITS } from "../../protocol/limits.ts";
import type { CommandResult } from "../../protocol/results.ts";
import { checkStateLimit, CommandError } from "../command-errors.ts";
import type { LeaseTable } from "./leases.ts";
import { CopyOnWriteMap, type ReadonlySortedMap } from "../mvcc/copy-on-write-map.ts";
import type { LayeredRows } from "../mvcc/layered-rows.ts";
import { encodeJsonRow, parseJsonRow } from "../mvcc/row-format.ts";
import { getRowPrefixRange, encodeSortableNumber, TABLE } from "./row-keys.ts";
import type { StateCounters } from "./summary.ts";

/** A holder of a lock, or a waiter for it. */
export interface StoredLockRequest {
  readonly key: Key;
  readonly ticket: number;
  readonly lease: number;
  readonly permits: number;
  /** One character per byte. */
  readonly value: string;
  readonly token: number | undefined;
}

export const lockRequestCodec = defineJsonObject<StoredLockRequest>({
  key: ["key", z.custom<Key>((key) => typeof key === "string")],
  ticket: ["ticket", z.number()],
  lease: ["lease", z.number()],
  permits: ["permits", z.number()],
  value: ["value", z.string()],
  token: ["token", z.number().optional()],
});

/** Grants follow ticket order, so a request is waiting if and only if its ticket exceeds `lastGrantedTicket`. */
interface LockQueue {
  readonly permits: number;
  requestCount: number;
  holderCount: number;
  lastGrantedTicket: number;
}

/** No key contains 0xff, so the requests of one lock are adjacent and sorted by ticket. */
export const encodeLockRequestKey = (key: Key, ticket: number): string =>
  `${key}\xff${encodeSortableNumber(ticket)}`;

const encodeLockRowKey = (ticket: number): string => TABLE.lockRequests + encodeSortableNumber(ticket);
const computeRequestBytes = (key: Key, valueBytes: number): number =>
  key.length + valueBytes + LIMITS.recordOverheadBytes;

export class LockTable {
  readonly #rows: LayeredRows;
  readonly #counters: StateCounters;
  readonly #leases: LeaseTable;
  readonly #requests = new CopyOnWriteMap<string, StoredLockRequest>();
  readonly #queues = new Map<Key, LockQueue>();
  readonly #holdersByToken = new Map<number, StoredLockRequest>();
  /** Each set is in ticket order, also after a restart. */
  readonly #requestKeysByLease = new Map<number, Set<string>>();
  readonly #changedKeys = new Set<Key>();
  #requestBytes = 0;

  constructor(rows: LayeredRows, counters: StateCounters, leases: LeaseTable) {
    this.#rows = rows;
    this.#counters = counters;
    this.#leases = leases;
  }

  async load(): Promise<void> {
    await this.#rows.forEach(getRowPrefixRange(TABLE.lockRequests), (_, row) => {
      const request = parseJsonRow(lockRequestCodec, row);
      const queue = this.#enqueue(request);
      if (request.token !== undefined) this.#addHolder(queue, request, request.token);
    });
  }

  get count(): number {
    return this.#queues.size;
  }

  publish(): ReadonlySortedMap<string, StoredLockRequest> {
    return this.#requests.publish();
  }

  takeChangedKeys(): Key[] {
    if (this.#changedKeys.size === 0) return [];
    const changed = [...this.#changedKeys];
    this.#changedKeys.clear();
    return changed;
  }

  isHeld(key: Key, token: number): boolean {
    const request = this.#holdersByToken.get(token);
    return request?.key === key && this.#leases.isLive(request.lease);
  }

  acquire(
    { key, lease, permits, value, wait }: Extract<Command, { kind: "acquire" }>,
    user: string,
  ): CommandResult {
    this.#leases.getOwnedLease(lease, user);
    const queue = this.#queues.get(key);
    if (queue !== undefined && queue.permits !== permits) {
      throw new CommandError("permits_mismatch", queue.permits, permits);
    }
    if (!wait && queue?.holderCount === permits)
      return { kind: "acquire", ticket: undefined, token: undefined };
    checkStateLimit(this.#requestBytes + computeRequestBytes(key, value.length), "lockBytes");
    const ticket = ++this.#counters.lastId;
    const request = { key, ticket, lease, permits, value: value.toString("latin1"), token: undefined };
    this.#writeRow(request, undefined);
    this.#grantFreePermits(key, this.#enqueue(request));
    return { kind: "acquire", ticket, token: this.#requests.get(encodeLockRequestKey(key, ticket))?.token };
  }

  /** Succeeds if the ticket does not exist, so that a release is idempotent. */
  release(key: Key, ticket: number, user: string): void {
    const request = this.#requests.get(encodeLockRequestKey(key, ticket));
    if (request === undefined) return;
    if (this.#leases.get(request.lease)?.user !== user) throw new CommandError("ticket_not_owned", ticket);
    this.#grantFreePermits(key, this.#remove(request));
  }

  /** Releases every lock request of `lease`, which must have ended. */
  releaseByLease(lease: number): void {
    for (const requestKey of this.#requestKeysByLease.get(lease) ?? []) {
      const request = assertDefined(this.#requests.get(requestKey), "a lock request of a lease");
      this.#grantFreePermits(request.key, this.#remove(request));
    }
  }

  clear(): void {
    for (let request; (request = this.#requests.getNextHigher(undefined));) this.#remove(request);
  }

  #grantFreePermits(key: Key, queue: LockQueue): void {
    while (queue.holderCount < Math.min(queue.permits, queue.requestCount)) {
      const waiter = assertDefined(
        this.#requests.getNextHigher(encodeLockRequestKey(key, queue.lastGrantedTicket)),
        "the next waiter",
      );
      if (!this.#leases.isLive(waiter.lease)) {
        this.#remove(waiter);
        continue;
      }
      const holder = { ...waiter, token: ++this.#counters.lastId };
      this.#writeRow(holder, this.#rows.get(encodeLockRowKey(holder.ticket)));
      this.#requests.set(encodeLockRequestKey(key, holder.ticket), holder);
      this.#addHolder(queue, holder, holder.token);
    }
  }

  #writeRow(request: StoredLockRequest, oldRow: Buffer | undefined): void {
    const rowKey = encodeLockRowKey(request.ticket);
    this.#rows.replace(rowKey, oldRow, encodeJsonRow(rowKey, lockRequestCodec, request));
    this.#changedKeys.add(request.key);
  }

  #enqueue(request: StoredLockRequest): LockQueue {
    const { key, lease, permits } = request;
    const requestKey = encodeLockRequestKey(key, request.ticket);
    const queue = this.#queues.get(key) ?? { permits, requestCount: 0, holderCount: 0, lastGrantedTicket: 0 };
    queue.requestCount++;
    this.#queues.set(key, queue);
    this.#requests.set(requestKey, request);
    this.#requestKeysByLease.getOrInsertComputed(lease, () => new Set()).add(requestKey);
    this.#requestBytes += computeRequestBytes(key, request.value.length);
    return queue;
  }

  #addHolder(queue: LockQueue, holder: StoredLockRequest, token: number): void {
    queue.holderCount++;
    queue.lastGrantedTicket = holder.ticket;
    this.#holdersByToken.set(token, holder);
  }

  #remove({ key, ticket, lease, value, token }: StoredLockRequest): LockQueue {
    const requestKey = encodeLockRequestKey(key, ticket);
    const queue = assertDefined(this.#queues.get(key), "the queue of a lock request");
    if (--queue.requestCount === 0) this.#queues.delete(key);
    if (token !== undefined) {
      queue.holderCount--;
      this.#holdersByToken.delete(token);
    }
    const requestKeys = assertDefined(this.#requestKeysByLease.get(lease), "the lock requests of a lease");
    requestKeys.delete(requestKey);
    if (requestKeys.size === 0) this.#requestKeysByLease.delete(lease);
    this.#requests.delete(requestKey);
    this.#requestBytes -= computeRequestBytes(key, value.length);
    this.#rows.set(encodeLockRowKey(ticket), undefined);
    this.#changedKeys.add(key);
    return queue;
  }
}
