import { MetaError } from "../common/errors.ts";
import type { Branch, Comparison, Operation, Predicate, Transaction } from "../protocol/commands.ts";
import type { KvRecord } from "../protocol/results.ts";
import type { Upsert } from "./json-schemas.ts";
import type {
  BooleanExpression,
  ConditionalOperation,
  KvTransactionRequest,
  TxnCondition,
  TxnOp,
  TxnRequest,
} from "./requests.ts";

/** Indexed by the enum numbers in meta.proto. */
export const COMPARISONS: readonly Comparison[] = ["eq", "gt", "ge", "lt", "le", "ne"];
export const COMBINATIONS = ["all", "any"] as const;

/** The branches are the request's `operations`, then `if_then`, then `else_then` if it is reachable. */
export function commandFromTxnRequest(request: TxnRequest): Transaction {
  const branches = request.operations.map(toBranch);
  const thenOperations = request.if_then.map(toOperation);
  const elseOperations = request.else_then.map(toOperation);
  if (request.condition.length === 0) {
    branches.push({ predicate: undefined, operations: thenOperations });
  } else {
    branches.push(
      {
        predicate: { kind: "all", children: request.condition.map(toCondition) },
        operations: thenOperations,
      },
      { predicate: undefined, operations: elseOperations },
    );
  }
  return createDatabendTransaction(branches);
}

export function commandFromKvTransaction(request: KvTransactionRequest): Transaction {
  return createDatabendTransaction(request.branches.map(toBranch));
}

/**
 * The first branch makes the change; the second reads the record if the condition fails. `AsIs` writes the value of
 * `current` again, on the condition that the key's seq is still `current.seq`.
 */
export function commandFromUpsert(upsert: Upsert, current?: KvRecord): Transaction {
  const { key, seq, value, value_meta: lifetime } = upsert;
  const children: Predicate[] = seq ? [{ kind: "seq", key, ...seq }] : [];
  const read: Operation = { kind: "get", key };
  let change: Operation;
  if (value === "Delete") {
    change = { kind: "delete", key };
  } else if (value === "AsIs") {
    children.push({ kind: "seq", key, comparison: "eq", given: BigInt(current?.seq ?? 0) });
    change = current ? { kind: "put", key, value: current.value, ...lifetime } : read;
  } else {
    change = { kind: "put", key, value: value.Update, ...lifetime };
  }
  return createDatabendTransaction([
    { predicate: { kind: "all", children }, operations: [change] },
    { operations: [read] },
  ]);
}

/** Sets `withRecords`, because Databend's replies always include the previous and current records. */
export function createDatabendTransaction(branches: Branch[]): Transaction {
  return { kind: "transaction", branches, withRecords: true };
}

function toBranch({ predicate, operations }: ConditionalOperation): Branch {
  return { predicate: predicate && toPredicate(predicate), operations: operations.map(toOperation) };
}

function toPredicate({ operator, sub_expressions, conditions }: BooleanExpression): Predicate {
  const kind = COMBINATIONS[operator];
  if (!kind)
    throw createMalformedError(`an expression has the unknown operator ${operator}. Use AND (0) or OR (1).`);
  return { kind, children: [...sub_expressions.map(toPredicate), ...conditions.map(toCondition)] };
}

function toCondition({ key, expected, seq, value, keys_with_prefix }: TxnCondition): Predicate {
  const comparison = COMPARISONS[expected];
  if (!comparison) {
    throw createMalformedError(
      `a condition has the unknown comparison ${expected}. Use EQ, GT, GE, LT, LE or NE (0-5).`,
    );
  }
  if (seq !== undefined) return { kind: "seq", key, comparison, given: seq };
  if (value !== undefined) return { kind: "value", key, comparison, given: value };
  if (keys_with_prefix !== undefined)
    return { kind: "keysWithPrefix", key, comparison, given: keys_with_prefix };
  // A condition without a target is always false, and so is `seq < 0`.
  return { kind: "seq", key, comparison: "lt", given: 0n };
}

function toOperation(op: TxnOp): Operation {
  if (op.put) {
    const { key, value, match_seq, ttl_ms, expire_at } = op.put;
    return { kind: "put", key, value, ifSeq: match_seq, ttlMs: ttl_ms, expireAt: expire_at };
  }
  if (op.get) return { kind: "get", key: op.get.key };
  if (op.delete) return { kind: "delete", key: op.delete.key, ifSeq: op.delete.match_seq };
  if (op.delete_by_prefix) return { kind: "deletePrefix", key: op.delete_by_prefix.prefix };
  if (op.fetch_increase_u64) {
    const { key, delta, max_value, match_seq } = op.fetch_increase_u64;
    return { kind: "increment", key, delta, floor: max_value, ifSeq: match_seq };
  }
  if (op.put_sequential) {
    const { prefix, sequence_key, value, ttl_ms, expires_at_ms } = op.put_sequential;
    return {
      kind: "putSequential",
      key: prefix,
      counterKey: sequence_key,
      value,
      ttlMs: ttl_ms,
      expireAt: expires_at_ms,
    };
  }
  throw createMalformedError(
    "an operation is empty, or of a kind that this server does not know. Set its `request`.",
  );
}

function createMalformedError(problem: string): MetaError {
  return new MetaError("INVALID_ARGUMENT", `the transaction is malformed: ${problem}`);
}
