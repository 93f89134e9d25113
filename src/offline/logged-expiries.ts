import btree from "sorted-btree";
import { toExpiryMs } from "../protocol/expiry.ts";
import type { Operation, Predicate, Transaction } from "../protocol/commands.ts";
import { getPrefixRange, type Key } from "../protocol/key.ts";
import { compareKeys } from "../kv/mvcc/row-store.ts";
import { encodeSortableNumber } from "../kv/tables/row-keys.ts";

const BTree = btree.default;

export interface LoggedExpiry {
  readonly key: Key;
  readonly expiryMs: number;
  /** The index of the entry whose put set the expiry. */
  readonly setBy: number;
  /** False if that put, or a later write to the key, had a condition: the log does not record outcomes. */
  readonly certain: boolean;
}

/**
 * Tracks the puts in a log to determine when records expire. Expiry is not a command: the first entry with a time after
 * the expiry time removes the record.
 */
export class ExpiryTracker {
  readonly #byKey = new BTree<string, LoggedExpiry>(undefined, compareKeys);
  readonly #byTime = new BTree<string, LoggedExpiry>(undefined, compareKeys);

  /** Removes and returns the expiries that an entry with time `timeMs` applies before its commands. */
  takeDue(timeMs: number): LoggedExpiry[] {
    const due: LoggedExpiry[] = [];
    for (const expiry of this.#byTime.values()) {
      if (expiry.expiryMs >= timeMs) break;
      due.push(expiry);
    }
    for (const expiry of due) this.#untrack(expiry);
    return due;
  }

  trackTransaction({ branches }: Transaction, index: number, timeMs: number): void {
    for (const [branchIndex, { predicate, operations }] of branches.entries()) {
      const alwaysRuns = branchIndex === 0 && isAlwaysTrue(predicate);
      for (const operation of operations) {
        const certain = alwaysRuns && !("ifSeq" in operation && operation.ifSeq !== undefined);
        for (const previous of this.#findCancelledBy(operation)) {
          if (certain) this.#untrack(previous);
          else this.#track({ ...previous, certain });
        }
        const expiryMs = getPutExpiryMs(operation, timeMs);
        if (expiryMs !== undefined) this.#track({ key: operation.key, expiryMs, setBy: index, certain });
      }
      if (isAlwaysTrue(predicate)) return;
    }
  }

  #findCancelledBy({ kind, key }: Operation): LoggedExpiry[] {
    if (kind === "get" || kind === "putSequential" || this.#byKey.size === 0) return [];
    const end = kind === "deletePrefix" ? getPrefixRange(key).end : key;
    return this.#byKey.getRange(key, end, true).map(([, expiry]) => expiry);
  }

  #track(expiry: LoggedExpiry): void {
    const previous = this.#byKey.get(expiry.key);
    if (previous) this.#untrack(previous);
    this.#byKey.set(expiry.key, expiry);
    this.#byTime.set(getTimeOrderKey(expiry), expiry);
  }

  #untrack(expiry: LoggedExpiry): void {
    this.#byKey.delete(expiry.key);
    this.#byTime.delete(getTimeOrderKey(expiry));
  }
}

const getTimeOrderKey = (expiry: LoggedExpiry) => encodeSortableNumber(expiry.expiryMs) + expiry.key;

export function isAlwaysTrue(predicate: Predicate | undefined): boolean {
  return predicate === undefined || ("children" in predicate && predicate.children.length === 0);
}

function getPutExpiryMs(operation: Operation, timeMs: number): number | undefined {
  if (operation.kind !== "put") return undefined;
  const { ttlMs, expireAt } = operation;
  const expiryMs =
    ttlMs === undefined ? expireAt && toExpiryMs(expireAt) : BigInt(Math.floor(timeMs)) + ttlMs;
  return expiryMs === undefined ? undefined : Math.min(Number(expiryMs), Number.MAX_SAFE_INTEGER);
}
