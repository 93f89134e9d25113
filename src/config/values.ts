import { closest } from "fastest-levenshtein";
import type { z } from "zod";
import { configError } from "../common/errors.ts";
import { userSchema } from "./schema.ts";
import type { Setting } from "./setting.ts";

/** The validated values from one source (config file, environment or flags), keyed by dotted path. */
export type ConfigValues = Map<string, unknown>;

/** Formats user input for an error message: quoted, on one line, and truncated to 100 characters. */
export function quoteValue(value: unknown): string {
  const text =
    typeof value === "bigint"
      ? String(value)
      : JSON.stringify(value, (_, part: unknown) => (typeof part === "bigint" ? String(part) : part));
  return text.length > 100 ? `${text.slice(0, 100)}...` : text;
}

function describeUsersEntryIssue(issue: z.core.$ZodIssue): string {
  const [entryIndex, key] = issue.path;
  const entryLabel = `entry ${Number(entryIndex) + 1}`;
  if (issue.code !== "unrecognized_keys") return `${entryLabel}, key ${String(key)}: ${issue.message}.`;
  const unknownKey = issue.keys[0] ?? "";
  const nearest = closest(unknownKey, Object.keys(userSchema.shape));
  return `${entryLabel} has the unknown key ${quoteValue(unknownKey)}. Did you mean ${nearest}?`;
}

/** Returns the parsed `value`, or throws. `location` names the flag, or the file and the key, for the error message. */
export function parseSettingValue({ kind, traits }: Setting, value: unknown, location: string): unknown {
  const result = kind.schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  if (issue && (issue.path.length > 1 || issue.code === "unrecognized_keys")) {
    throw configError(`${location}: ${describeUsersEntryIssue(issue)}`);
  }
  throw configError(
    `${location} must be ${kind.expected}${traits.secret ? "" : `, not ${quoteValue(value)}`}.`,
  );
}
