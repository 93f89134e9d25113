import { z } from "zod";
import type { Lifetime } from "../protocol/commands.ts";
import { keyFromText } from "../protocol/key.ts";
import type { KvRecord } from "../protocol/results.ts";

// Schemas for Databend's JSON, applied to the output of `parseJson`. Nullable members may be missing, and unknown
// members are ignored.

const integerSchema = z
  .union([z.int(), z.bigint()], { error: "expected a 64-bit integer" })
  .transform((integer) => BigInt(integer));

export const uint64Schema = integerSchema.pipe(z.uint64());
export const int64Schema = integerSchema.pipe(z.int64());

export function optional<T>(schema: z.ZodType<T>) {
  return schema.nullish().transform((value) => value ?? undefined);
}

export const keySchema = z
  .string()
  .refine((text) => text.isWellFormed(), "a key contains a lone surrogate. Keys must be valid Unicode text.")
  .transform(keyFromText);

// One function validates a whole array: a schema per element would cost far more than parsing the JSON.
const isKey = (item: unknown) => typeof item === "string" && item.isWellFormed();
const keysSchema = z
  .custom<string[]>((json) => Array.isArray(json) && json.every(isKey))
  .transform((keys) => keys.map(keyFromText));

const isByte = (item: unknown) => typeof item === "number" && (item & 0xff) === item;

export const bytesSchema = z
  .custom<number[]>((json) => Array.isArray(json) && json.every(isByte), "expected an array of bytes (0-255)")
  .transform((bytes): Buffer => Buffer.from(bytes));

export const seqVSchema = z
  .object({
    seq: z.int().nonnegative(),
    meta: optional(
      z.object({ expire_at: optional(uint64Schema), proposed_at_ms: optional(z.int().nonnegative()) }),
    ),
    data: bytesSchema,
  })
  .transform(({ seq, meta, data }): KvRecord => ({
    seq,
    value: data,
    expireAt: meta?.expire_at,
    proposedAtMs: meta?.proposed_at_ms,
  }));

const matchSeqSchema = z.union(
  [
    z.literal("Any").transform(() => undefined),
    z.object({ Exact: uint64Schema }).transform(({ Exact }) => ({ comparison: "eq" as const, given: Exact })),
    z.object({ GE: uint64Schema }).transform(({ GE }) => ({ comparison: "ge" as const, given: GE })),
  ],
  { error: 'expected "Any", {"Exact":n} or {"GE":n}' },
);

const metaSpecSchema = z
  .object({ expire_at: optional(uint64Schema), ttl: optional(z.object({ millis: uint64Schema })) })
  .transform(({ expire_at, ttl }): Lifetime => ({ expireAt: expire_at, ttlMs: ttl?.millis }));

export const upsertSchema = z.object({
  key: keySchema,
  seq: matchSeqSchema,
  value: z.union([z.object({ Update: bytesSchema }), z.literal(["Delete", "AsIs"])], {
    error: 'expected {"Update":[bytes]}, "Delete" or "AsIs"',
  }),
  value_meta: optional(metaSpecSchema),
});

export type Upsert = z.output<typeof upsertSchema>;

export const kvApiRequestSchema = z.object({ UpsertKV: upsertSchema });

export const kvReadRequestSchema = z.union(
  [
    z.object({ GetKV: z.object({ key: keySchema }) }),
    z.object({ MGetKV: z.object({ keys: keysSchema }) }),
    z.object({ ListKV: z.object({ prefix: keySchema }) }),
  ],
  { error: 'expected {"GetKV":{"key":s}}, {"MGetKV":{"keys":[s]}} or {"ListKV":{"prefix":s}}' },
);
