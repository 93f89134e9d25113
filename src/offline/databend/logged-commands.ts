import { z } from "zod";
import type { Operation, Predicate } from "../../protocol/commands.ts";
import type { Key } from "../../protocol/key.ts";
import { bytesSchema, int64Schema, keySchema, optional, uint64Schema } from "../../databend/json-schemas.ts";
import type { BooleanExpression, TxnCondition, TxnOp } from "../../databend/requests.ts";
import {
  COMBINATIONS,
  COMPARISONS,
  commandFromTxnRequest,
  createDatabendTransaction,
} from "../../databend/to-command.ts";

// The transactions in a dump's log lines. databend-meta also executed malformed transactions, so a replay must parse
// them the same way: an unknown enum number as 0, and an empty operation as a get.

const optionalUint64 = optional(uint64Schema);
const createEnumSchema = (values: readonly string[]) =>
  z.int().transform((number) => (values[number] ? number : 0));

const targetSchema = z.union([
  z.object({ Seq: uint64Schema }),
  z.object({ Value: bytesSchema }),
  z.object({ KeysWithPrefix: uint64Schema }),
]);

const conditionSchema = z
  .object({ key: keySchema, expected: createEnumSchema(COMPARISONS), target: optional(targetSchema) })
  .transform(({ key, expected, target }): TxnCondition => {
    if (!target) return { key, expected };
    if ("Seq" in target) return { key, expected, seq: target.Seq };
    if ("Value" in target) return { key, expected, value: target.Value };
    return { key, expected, keys_with_prefix: target.KeysWithPrefix };
  });

const expressionSchema: z.ZodType<BooleanExpression> = z.object({
  operator: createEnumSchema(COMBINATIONS),
  sub_expressions: z.array(z.lazy(() => expressionSchema)),
  conditions: z.array(conditionSchema),
});

const fetchIncreaseSchema = z.object({
  key: keySchema,
  delta: int64Schema,
  match_seq: optionalUint64,
  max_value: uint64Schema.default(0n),
});

// Strict, because skipping an unknown operation would lose its effect.
const requestSchema = z
  .strictObject({
    Get: z.object({ key: keySchema }),
    Put: z.object({
      key: keySchema,
      value: bytesSchema,
      expire_at: optionalUint64,
      ttl_ms: optionalUint64,
      match_seq: optionalUint64,
    }),
    Delete: z.object({ key: keySchema, match_seq: optionalUint64 }),
    DeleteByPrefix: z.object({ prefix: keySchema }),
    FetchIncreaseU64: fetchIncreaseSchema,
    FetchAddU64: fetchIncreaseSchema,
    PutSequential: z.object({
      prefix: keySchema,
      sequence_key: keySchema,
      value: bytesSchema,
      expires_at_ms: optionalUint64,
      ttl_ms: optionalUint64,
    }),
  })
  .partial();

const opSchema = z.object({ request: optional(requestSchema) }).transform(({ request }): TxnOp => {
  if (!request) return { get: { key: "" as Key } };
  return {
    get: request.Get,
    put: request.Put,
    delete: request.Delete,
    delete_by_prefix: request.DeleteByPrefix,
    fetch_increase_u64: request.FetchIncreaseU64 ?? request.FetchAddU64,
    put_sequential: request.PutSequential,
  };
});

export const loggedTransactionSchema = z
  .object({
    condition: z.array(conditionSchema),
    if_then: z.array(opSchema),
    else_then: z.array(opSchema),
    operations: z
      .array(z.object({ predicate: optional(expressionSchema), operations: z.array(opSchema) }))
      .default([]),
  })
  .transform(commandFromTxnRequest);

const COMPARISON_NAMES = { Eq: "eq", Ne: "ne", Lt: "lt", Le: "le", Gt: "gt", Ge: "ge" } as const;

const leafSchema = z
  .object({ key: keySchema, target: targetSchema, op: z.enum(["Eq", "Ne", "Lt", "Le", "Gt", "Ge"]) })
  .transform(({ key, target, op }): Predicate => {
    const comparison = COMPARISON_NAMES[op];
    if ("Seq" in target) return { kind: "seq", key, comparison, given: target.Seq };
    if ("Value" in target) return { kind: "value", key, comparison, given: target.Value };
    return { kind: "keysWithPrefix", key, comparison, given: target.KeysWithPrefix };
  });

/** Parses a variant of a Rust enum: an object with the single property `name`. */
function createVariantSchema<Body, Result>(
  name: string,
  body: z.ZodType<Body>,
  convert: (body: Body) => Result,
) {
  return z.object({ [name]: body }).transform((object) => convert(object[name] as Body));
}

const childrenSchema = z.array(z.lazy(() => predicateSchema));
const predicateSchema: z.ZodType<Predicate> = z.union([
  createVariantSchema("And", childrenSchema, (children): Predicate => ({ kind: "all", children })),
  createVariantSchema("Or", childrenSchema, (children): Predicate => ({ kind: "any", children })),
  createVariantSchema("Leaf", leafSchema, (leaf) => leaf),
]);

const operationTargetSchema = z
  .object({ key: keySchema, match_seq: optionalUint64 })
  .transform(({ key, match_seq }) => ({ key, ifSeq: match_seq }));

const payloadSchema = z
  .object({ value: bytesSchema, expire_at_ms: optionalUint64, ttl_ms: optionalUint64 })
  .transform(({ value, expire_at_ms, ttl_ms }) => ({ value, expireAt: expire_at_ms, ttlMs: ttl_ms }));

function createOperationSchema<Shape extends z.ZodRawShape>(
  name: string,
  shape: Shape,
  convert: (body: z.output<z.ZodObject<Shape>>) => Operation,
) {
  return createVariantSchema(name, z.object(shape), convert);
}

const operationSchema = z.union([
  createOperationSchema("Get", { key: keySchema }, ({ key }) => ({ kind: "get", key })),
  createOperationSchema("Put", { target: operationTargetSchema, payload: payloadSchema }, (put) => ({
    kind: "put",
    ...put.target,
    ...put.payload,
  })),
  createOperationSchema("Delete", { target: operationTargetSchema }, (body) => ({
    kind: "delete",
    ...body.target,
  })),
  createOperationSchema("DeleteByPrefix", { prefix: keySchema }, ({ prefix }) => ({
    kind: "deletePrefix",
    key: prefix,
  })),
  createOperationSchema(
    "FetchIncreaseU64",
    { target: operationTargetSchema, delta: int64Schema, floor: uint64Schema },
    (body) => ({
      kind: "increment",
      ...body.target,
      delta: body.delta,
      floor: body.floor,
    }),
  ),
  createOperationSchema(
    "PutSequential",
    { prefix: keySchema, sequence_key: keySchema, payload: payloadSchema },
    (body) => ({
      kind: "putSequential",
      key: body.prefix,
      counterKey: body.sequence_key,
      ...body.payload,
    }),
  ),
]);

export const loggedKvTransactionSchema = z
  .object({
    branches: z.array(
      z.object({ predicate: optional(predicateSchema), operations: z.array(operationSchema) }),
    ),
  })
  .transform(({ branches }) => createDatabendTransaction(branches));
