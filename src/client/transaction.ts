import { MetaError } from "../common/errors.ts";
import { copyToUnpooledBuffer } from "../common/unpooled-buffer.ts";
import type { Branch, Command, Comparison, Operation, Predicate } from "../protocol/commands.ts";
import { keyToText } from "../protocol/key.ts";
import type { CommandResult, OperationResult } from "../protocol/results.ts";
import type { Lease } from "./coordination/lease.ts";
import {
  invalidArgumentError,
  type MetaRecord,
  toBytes,
  toKey,
  type Value,
  checkInteger,
} from "./options.ts";
import { expectKind } from "./requests/unary-request.ts";

export interface LifetimeOptions {
  /** The record expires this long after the write. */
  readonly ttlMs?: number | undefined;
  /** The record is deleted when this lease expires or is revoked. */
  readonly lease?: Lease | undefined;
}

export interface SequentialOptions extends LifetimeOptions {
  /** The key of the counter that numbers the new keys. Keep it outside the prefix that you list. */
  readonly counterKey: string;
}

/** One step of a transaction, created by `op`. */
export interface Step<Result> {
  readonly operation: Operation;
  readonly interpret: (result: OperationResult | undefined) => Result;
}

/** A condition of a transaction, created by `when`. */
export type Condition = Predicate;

export type Steps = readonly Step<unknown>[];
type StepResults<List extends Steps> = {
  -readonly [Index in keyof List]: ReturnType<List[Index]["interpret"]>;
};

export interface Transaction<Then extends Steps, Else extends Steps> {
  /** `then` runs only if all conditions are true. */
  readonly if?: readonly Condition[] | undefined;
  readonly then?: Then | undefined;
  readonly else?: Else | undefined;
}

export type TransactionResult<Then extends Steps, Else extends Steps> =
  | { readonly succeeded: true; readonly results: StepResults<Then> }
  | { readonly succeeded: false; readonly results: StepResults<Else> };

const COMPARISONS = new Map<string, Comparison>([
  ["==", "eq"],
  ["!=", "ne"],
  ["<", "lt"],
  ["<=", "le"],
  [">", "gt"],
  [">=", "ge"],
]);

export type Operator = "==" | "!=" | "<" | "<=" | ">" | ">=";

/** The conditions of a transaction. */
export const when = {
  /** An absent key has seq 0. */
  seq(key: string, operator: Operator, seq: number): Condition {
    const given = BigInt(checkInteger(seq, "a seq"));
    return { kind: "seq", key: toKey(key), comparison: parseComparison(operator), given };
  },
  /** Compares bytes. Every comparison is false for an absent key. */
  value(key: string, operator: Operator, value: Value): Condition {
    return { kind: "value", key: toKey(key), comparison: parseComparison(operator), given: toBytes(value) };
  },
  /** Compares the number of keys that start with `prefix`. */
  count(prefix: string, operator: Operator, count: number): Condition {
    const given = BigInt(checkInteger(count, "a count"));
    return { kind: "keysWithPrefix", key: toKey(prefix), comparison: parseComparison(operator), given };
  },
  exists: (key: string): Condition => when.seq(key, ">", 0),
  absent: (key: string): Condition => when.seq(key, "==", 0),
  /** True while the grant with this `token` still holds the lock. */
  holds({ name, token }: { readonly name: string; readonly token: number }): Condition {
    return { kind: "holdsLock", key: toKey(name), token: checkInteger(token, "a token") };
  },
  all: (...children: Condition[]): Condition => ({ kind: "all", children }),
  any(...children: Condition[]): Condition {
    // The state machine evaluates an empty `any` as true, as Databend does, which would surprise a caller.
    if (children.length === 0) throw invalidArgumentError("when.any needs at least one condition.");
    return { kind: "any", children };
  },
};

/** The steps of a transaction. Each has the same result as the `MetaClient` method of the same name. */
export const op = {
  get(key: string): Step<MetaRecord | undefined> {
    return { operation: { kind: "get", key: toKey(key) }, interpret: getRecord };
  },
  put(key: string, value: Value, options?: LifetimeOptions): Step<{ seq: number }> {
    // `MetaClient.put` accepts `ifSeq`, and silently ignoring it here would cause lost updates.
    if (options && "ifSeq" in options && options.ifSeq !== undefined) {
      throw invalidArgumentError('ifSeq has no effect here. In a transaction, use when.seq(key, "==", seq).');
    }
    return { operation: createPutOperation(key, value, options, undefined), interpret: getSeq };
  },
  putSequential(
    prefix: string,
    value: Value,
    options: SequentialOptions,
  ): Step<{ key: string; seq: number }> {
    const counterKey = (options as SequentialOptions | undefined)?.counterKey;
    if (counterKey === undefined) throw invalidArgumentError("putSequential needs the option counterKey.");
    const operation = {
      ...createPutOperation(prefix, value, options, undefined),
      kind: "putSequential",
      counterKey: toKey(counterKey),
    } as const;
    return { operation, interpret: getGeneratedKey };
  },
  delete(key: string): Step<boolean> {
    return { operation: { kind: "delete", key: toKey(key) }, interpret: wasDeleted };
  },
  deletePrefix(prefix: string): Step<number> {
    return { operation: { kind: "deletePrefix", key: toKey(prefix) }, interpret: getDeletedCount };
  },
  increment(key: string, by: number | bigint = 1): Step<bigint> {
    const delta =
      typeof by === "bigint" ? by : BigInt(checkInteger(by, "an increment", Number.MIN_SAFE_INTEGER));
    return {
      operation: { kind: "increment", key: toKey(key), delta, floor: 0n },
      interpret: getCounterValue,
    };
  },
};

export function createPutOperation(
  key: string,
  value: Value,
  options: LifetimeOptions | undefined,
  ifSeq: bigint | undefined,
): Extract<Operation, { kind: "put" }> {
  const ttlMs = options?.ttlMs === undefined ? undefined : BigInt(checkInteger(options.ttlMs, "ttlMs", 1));
  return {
    kind: "put",
    key: toKey(key),
    value: toBytes(value),
    ifSeq,
    ttlMs,
    lease: getActiveLeaseId(options?.lease),
  };
}

export function compileTransaction<Then extends Steps, Else extends Steps>(
  transaction: Transaction<Then, Else>,
) {
  // A misspelt `if` would otherwise make the write unconditional.
  const unknownProperty = Object.keys(transaction).find(
    (property) => !["if", "then", "else"].includes(property),
  );
  if (unknownProperty !== undefined)
    throw invalidArgumentError(
      `a transaction has if, then and else, but no ${JSON.stringify(unknownProperty)}.`,
    );
  // Copy the arrays, because the caller may modify them before the response arrives.
  const then: Steps = [...(transaction.then ?? [])];
  const elseSteps: Steps = [...(transaction.else ?? [])];
  const predicate: Predicate = { kind: "all", children: [...(transaction.if ?? [])] };
  const branches: Branch[] = [{ predicate, operations: then.map(getOperation) }];
  if (elseSteps.length > 0) branches.push({ operations: elseSteps.map(getOperation) });
  const command: Command = { kind: "transaction", branches, withRecords: false };
  const interpret = (result: CommandResult) => {
    const { branch, results } = expectKind(result, "transaction");
    const succeeded = branch === 0;
    const stepResults = (succeeded ? then : elseSteps).map((step, index) => step.interpret(results[index]));
    return { succeeded, results: stepResults } as TransactionResult<Then, Else>;
  };
  return { command, interpret };
}

function getActiveLeaseId(lease: Lease | undefined): number | undefined {
  if (lease === undefined) return undefined;
  if (typeof lease !== "object")
    throw invalidArgumentError("the option lease takes the result of meta.lease(), not its id.");
  // After a restore or a recovery, the id of a lost lease may belong to another lease.
  const { signal, id } = lease;
  if (!signal.aborted) return id;
  throw new MetaError("LEASE_NOT_FOUND", `lease ${id} was lost or revoked. Create a new lease.`, {
    cause: signal.reason,
  });
}

function getOperation(step: Step<unknown>): Operation {
  if ("operation" in step) return step.operation;
  throw invalidArgumentError("the steps of a transaction come from `op`, as in op.put(key, value).");
}

function parseComparison(operator: Operator): Comparison {
  const comparison = COMPARISONS.get(operator);
  if (comparison) return comparison;
  throw invalidArgumentError(
    `${JSON.stringify(operator)} is not a comparison. Use one of ${[...COMPARISONS.keys()].join(" ")}.`,
  );
}

function getRecord(result: OperationResult | undefined): MetaRecord | undefined {
  const { record } = expectKind(result, "get");
  return record && { value: copyToUnpooledBuffer(record.value), seq: record.seq };
}

function getSeq(result: OperationResult | undefined): { seq: number } {
  return { seq: expectKind(result, "put").seq };
}

function getGeneratedKey(result: OperationResult | undefined): { key: string; seq: number } {
  const { key, seq } = expectKind(result, "put");
  return { key: key === undefined ? "" : keyToText(key), seq };
}

function wasDeleted(result: OperationResult | undefined): boolean {
  return expectKind(result, "delete").applied;
}

function getDeletedCount(result: OperationResult | undefined): number {
  return expectKind(result, "deletePrefix").count;
}

function getCounterValue(result: OperationResult | undefined): bigint {
  return expectKind(result, "increment").after;
}
