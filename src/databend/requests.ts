import type { Key } from "../protocol/key.ts";

// The transaction requests of proto/meta.proto. Databend's dumps contain the same messages as JSON.

export interface TxnRequest {
  condition: readonly TxnCondition[];
  if_then: readonly TxnOp[];
  else_then: readonly TxnOp[];
  operations: readonly ConditionalOperation[];
}

export interface KvTransactionRequest {
  branches: readonly ConditionalOperation[];
}

export interface ConditionalOperation {
  predicate?: BooleanExpression;
  operations: readonly TxnOp[];
}

export interface BooleanExpression {
  operator: number;
  sub_expressions: readonly BooleanExpression[];
  conditions: readonly TxnCondition[];
}

export interface TxnCondition {
  key: Key;
  expected: number;
  value?: Buffer;
  seq?: bigint;
  keys_with_prefix?: bigint;
}

export interface TxnOp {
  get?: { key: Key };
  put?: { key: Key; value: Buffer; expire_at?: bigint; ttl_ms?: bigint; match_seq?: bigint };
  delete?: { key: Key; match_seq?: bigint };
  delete_by_prefix?: { prefix: Key };
  fetch_increase_u64?: { key: Key; delta: bigint; match_seq?: bigint; max_value: bigint };
  put_sequential?: { prefix: Key; sequence_key: Key; value: Buffer; expires_at_ms?: bigint; ttl_ms?: bigint };
}
