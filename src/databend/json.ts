import type { z } from "zod";
import { MetaError, getErrorMessage } from "../common/errors.ts";
import type { KvRecord } from "../protocol/results.ts";
import { parseJsonWithBigints } from "./exact-json.ts";
import { checkJsonSize, REQUEST_JSON_LIMITS } from "./json-size.ts";

/** Returns integers outside the safe range as bigint. */
export function parseJson(text: string, limits = REQUEST_JSON_LIMITS): unknown {
  checkJsonSize(text, limits);
  try {
    return parseJsonWithBigints(text);
  } catch (error) {
    throw new MetaError("INVALID_ARGUMENT", `not valid JSON: ${getErrorMessage(error).slice(0, 200)}`);
  }
}

/** Validates parsed JSON against `schema`. The error contains the path of the first mismatch. */
export function validateDatabendJson<T>(schema: z.ZodType<T>, json: unknown): T {
  const result = schema.safeParse(json);
  if (result.success) return result.data;
  const issue = result.error.issues[0];
  const location = issue?.path.length ? `at ${issue.path.join(".")}: ` : "";
  throw new MetaError("INVALID_ARGUMENT", `${location}${issue?.message ?? ""}`.slice(0, 400));
}

/** The JSON text of a record as Databend's SeqV. */
export function recordToJson(record: KvRecord | undefined): string {
  if (!record) return "null";
  const members: string[] = [];
  if (record.expireAt !== undefined) members.push(`"expire_at":${record.expireAt.toString()}`);
  if (record.proposedAtMs !== undefined) members.push(`"proposed_at_ms":${record.proposedAtMs}`);
  const meta = members.length === 0 ? "null" : `{${members.join(",")}}`;
  return `{"seq":${record.seq},"meta":${meta},"data":[${formatDecimalList(record.value)}]}`;
}

const DIGIT_ZERO = 0x30;
const COMMA = 0x2c;

/** Equivalent to `bytes.join(",")`, which would block the event loop for seconds on the largest value. */
function formatDecimalList(bytes: Buffer): string {
  const text = Buffer.allocUnsafe(bytes.length * 4);
  let length = 0;
  for (const byte of bytes) {
    if (length > 0) text[length++] = COMMA;
    if (byte >= 100) text[length++] = DIGIT_ZERO + Math.floor(byte / 100);
    if (byte >= 10) text[length++] = DIGIT_ZERO + (Math.floor(byte / 10) % 10);
    text[length++] = DIGIT_ZERO + (byte % 10);
  }
  return text.toString("latin1", 0, length);
}
