/**
 * Codecs for JSON that is stored or sent to another release. A codec maps each property to a literal JSON key, so
 * renaming a property changes no byte. `test/formats` compares every codec with a golden file.
 */
import { z } from "zod";
import { MetaError } from "./errors.ts";

export const nonNegativeIntegerSchema = z.int().nonnegative();

/** Holds the JSON fields that a codec does not map. Object spread copies it, so they survive `{ ...value, changes }`. */
const UNKNOWN_FIELDS = Symbol("unknown JSON fields");

type JsonObject = Record<string, unknown>;
type Field<Value = unknown> = readonly [jsonKey: string, schema: z.ZodType<Value>];

/** Requires an entry for every property of `Value`, optional ones included. */
export type FieldMap<Value> = { readonly [Property in keyof Required<Value>]: Field<Value[Property]> };

/** Encoding writes the keys in the order of `fields`, then the unknown fields that decoding found. */
export function defineJsonObject<Value extends object>(fields: FieldMap<Value>): z.ZodType<Value> {
  const entries = Object.entries<Field>(fields);
  const shape = Object.fromEntries(entries.map(([, field]) => field));
  return z.codec(z.looseObject(shape), z.custom<Value>(), {
    decode(json) {
      const value: JsonObject & { [UNKNOWN_FIELDS]?: JsonObject } = {};
      for (const [property, [jsonKey]] of entries) {
        if (json[jsonKey] !== undefined) value[property] = json[jsonKey];
      }
      const unknownKeys = Object.keys(json).filter((key) => !Object.hasOwn(shape, key));
      if (unknownKeys.length > 0) {
        value[UNKNOWN_FIELDS] = Object.fromEntries(unknownKeys.map((key) => [key, json[key]]));
      }
      return value as Value;
    },
    encode(value: Value & { [UNKNOWN_FIELDS]?: JsonObject }) {
      const json = { ...value[UNKNOWN_FIELDS] };
      for (const [property, [jsonKey]] of entries) json[jsonKey] = value[property as keyof Value];
      return json;
    },
  });
}

export function stringifyJson<Value>(codec: z.ZodType<Value>, value: Value): string {
  return JSON.stringify(codec.encode(value));
}

/**
 * Throws UNKNOWN_FORMAT with `subject` in the message. Callers verify a checksum or the sender first, so JSON that
 * does not match the codec comes from another release and is not corrupt.
 */
export function decodeJson<Value>(codec: z.ZodType<Value>, json: unknown, subject: string): Value {
  const result = codec.safeParse(json);
  if (result.success) return result.data;
  throw new MetaError(
    "UNKNOWN_FORMAT",
    `this release of raft-meta cannot decode ${subject} (${z.prettifyError(result.error)}). ` +
      "Upgrade to the release that wrote it.",
  );
}
