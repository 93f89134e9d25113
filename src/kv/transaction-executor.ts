import type { Branch, Lifetime, Operation, Predicate, Transaction } from "../protocol/commands.ts";
import type { Key } from "../protocol/key.ts";
import { MAX_UINT64 } from "../protocol/limits.ts";
import type { CommandResult, KvRecord, OperationResult } from "../protocol/results.ts";
import { TransactionBudget } from "./transaction-budget.ts";
import { checkStateLimit } from "./command-errors.ts";
import { countKeys, evaluatePredicate, findPrefixConditions, type PrefixCounts } from "./predicates.ts";
import type { RecordLookup } from "./tables/records.ts";
import type { Tables } from "./tables/tables.ts";

export const OPERATIONS_PER_YIELD = 4096;
const NO_COUNTS: PrefixCounts = new Map();
const JSON_UNSIGNED = /^[ \t\r\n]*(0|[1-9]\d{0,19})[ \t\r\n]*$/;

type OperationOf<Kind> = Extract<Operation, { kind: Kind }>;
type PointOperation = Exclude<Operation, { kind: "deletePrefix" }>;

/** Executes one transaction. If `execute` throws, the caller rolls back the record changes. */
export class TransactionExecutor {
  readonly budget = new TransactionBudget();
  readonly #tables: Tables;
  readonly #transaction: Transaction;
  readonly #user: string;

  constructor(tables: Tables, transaction: Transaction, user: string) {
    this.#tables = tables;
    this.#transaction = transaction;
    this.#user = user;
  }

  /** Returns a promise only if the transaction needs a scan or is long enough to yield to the event loop. */
  execute(): CommandResult | Promise<CommandResult> {
    const { branches } = this.#transaction;
    if (branches.some(hasPredicate) && findPrefixConditions(branches).length > 0)
      return this.#countPrefixesAndRun();
    return this.#runBranch(NO_COUNTS);
  }

  async #countPrefixesAndRun(): Promise<CommandResult> {
    const counts = new Map<Predicate, number>();
    for (const condition of findPrefixConditions(this.#transaction.branches)) {
      counts.set(condition, await countKeys(condition, this.#tables, this.budget));
    }
    return this.#runBranch(counts);
  }

  #runBranch(counts: PrefixCounts): CommandResult | Promise<CommandResult> {
    let branch = 0;
    for (const { predicate, operations } of this.#transaction.branches) {
      if (predicate === undefined || evaluatePredicate(predicate, this.#tables, this.budget, counts)) {
        if (operations.length > OPERATIONS_PER_YIELD || !operations.every(isPointOperation)) {
          return this.#runOperationsAsync(branch, operations);
        }
        return {
          kind: "transaction",
          branch,
          results: operations.map((operation) => this.#runOperation(operation)),
        };
      }
      branch++;
    }
    return { kind: "transaction", branch: undefined, results: [] };
  }

  async #runOperationsAsync(branch: number, operations: readonly Operation[]): Promise<CommandResult> {
    const results: OperationResult[] = [];
    for (const operation of operations) {
      results.push(
        isPointOperation(operation) ? this.#runOperation(operation) : await this.#deletePrefix(operation.key),
      );
      if (results.length % OPERATIONS_PER_YIELD === 0) await this.#tables.rows.yieldToEventLoop();
    }
    return { kind: "transaction", branch, results };
  }

  #runOperation(operation: PointOperation): OperationResult {
    switch (operation.kind) {
      case "get":
        return { kind: "get", record: this.budget.chargeReturnedRecord(this.#find(operation.key).live) };
      case "put":
        return this.#put(operation.key, operation, undefined);
      case "delete":
        return this.#delete(operation);
      case "increment":
        return this.#increment(operation);
      case "putSequential":
        return this.#putSequential(operation);
    }
  }

  #put(
    key: Key,
    put: Lifetime & { value: Buffer; ifSeq?: bigint | undefined },
    generatedKey: Key | undefined,
  ): OperationResult {
    const { records, leases, counters } = this.#tables;
    if (put.lease !== undefined) leases.getOwnedLease(put.lease, this.#user);
    const lookup = this.#find(key);
    const applied = matchesSeq(lookup, put.ifSeq);
    const expireAt =
      put.ttlMs === undefined ? put.expireAt : clampToUint64(BigInt(counters.timestamps.timeMs) + put.ttlMs);
    const current = applied ? records.put(lookup, put.value, expireAt, put.lease) : lookup.live;
    const seq = current?.seq ?? 0;
    return {
      kind: "put",
      applied,
      seq,
      key: generatedKey,
      previous: this.#returnIfRequested(lookup.live),
      current: this.#returnIfRequested(current),
    };
  }

  #delete({ key, ifSeq }: OperationOf<"delete">): OperationResult {
    const lookup = this.#find(key);
    const applied = lookup.live !== undefined && matchesSeq(lookup, ifSeq);
    if (applied) this.#tables.records.remove(lookup);
    return { kind: "delete", applied, previous: this.#returnIfRequested(lookup.live) };
  }

  async #deletePrefix(prefix: Key): Promise<OperationResult> {
    const { records } = this.#tables;
    this.budget.chargeScan();
    let count = 0;
    for await (const lookups of records.scanPrefix(prefix)) {
      for (const lookup of lookups) {
        if (this.budget.chargeRecord(lookup).live === undefined) continue;
        records.remove(lookup);
        count++;
      }
    }
    return { kind: "deletePrefix", count };
  }

  #increment({
    key,
    delta,
    floor,
    ifSeq,
  }: Omit<OperationOf<"increment">, "kind">): OperationResult & { kind: "increment" } {
    const lookup = this.#find(key);
    const beforeSeq = lookup.live?.seq ?? 0;
    const before = parseCounter(lookup.live);
    if (!matchesSeq(lookup, ifSeq))
      return { kind: "increment", beforeSeq, before, afterSeq: beforeSeq, after: before };
    const after = clampToUint64((before > floor ? before : floor) + delta);
    this.#tables.records.put(lookup, Buffer.from(after.toString()), undefined, undefined);
    return { kind: "increment", beforeSeq, before, afterSeq: this.#tables.counters.lastSeq, after };
  }

  #putSequential(operation: OperationOf<"putSequential">): OperationResult {
    const { before } = this.#increment({ key: operation.counterKey, delta: 1n, floor: 0n });
    const digits = before.toString().padStart(21, "0");
    const key = (operation.key + digits.replace(/\d{3}(?!$)/g, "$&_")) as Key;
    checkStateLimit(key.length, "keyBytes");
    this.budget.chargeResultBytes(key.length);
    return this.#put(key, operation, key);
  }

  #find(key: Key): RecordLookup {
    return this.budget.chargeRecord(this.#tables.records.find(key));
  }

  #returnIfRequested(record: KvRecord | undefined): KvRecord | undefined {
    return this.#transaction.withRecords ? this.budget.chargeReturnedRecord(record) : undefined;
  }
}

const hasPredicate = ({ predicate }: Branch): boolean => predicate !== undefined;
const isPointOperation = (operation: Operation): operation is PointOperation =>
  operation.kind !== "deletePrefix";

function matchesSeq({ live }: RecordLookup, ifSeq: bigint | undefined): boolean {
  return ifSeq === undefined || Number(ifSeq) === (live?.seq ?? 0);
}

function clampToUint64(value: bigint): bigint {
  return value < 0n ? 0n : value > MAX_UINT64 ? MAX_UINT64 : value;
}

/** A value that is not an unsigned 64-bit JSON integer is treated as 0. */
function parseCounter(record: KvRecord | undefined): bigint {
  const value = BigInt(JSON_UNSIGNED.exec(record?.value.toString("latin1") ?? "")?.[1] ?? 0);
  return value > MAX_UINT64 ? 0n : value;
}
