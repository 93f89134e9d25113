import { escapeControlCharacters } from "../../common/printable.ts";
import { MAX_ROWS } from "../bounded-list.ts";

/**
 * Formats one line per row, skipping undefined rows. Escapes control characters other than tabs, so that user data
 * cannot inject a line or a terminal escape sequence.
 */
export function formatLines(...rows: readonly (string | undefined)[]): string {
  return rows
    .map((row) => (row === undefined ? "" : `${row.split("\t").map(escapeControlCharacters).join("\t")}\n`))
    .join("");
}

/** Formats one line for each property of `fields` that is not undefined. */
export function formatFields(fields: object, format: (name: string, value: string) => string): string {
  const definedFields = Object.entries(fields).filter(([, value]) => value !== undefined);
  return formatLines(...definedFields.map(([name, value]) => format(name, String(value))));
}

/** Returns each heading of `groups`, followed by its items indented with a tab. */
export function formatGroups(groups: Record<string, readonly string[]>): string[] {
  return Object.entries(groups).flatMap(([heading, items]) => [
    escapeControlCharacters(heading),
    ...items.map((item) => `\t${item}`),
  ]);
}

export function formatTruncationNotice(truncated: boolean): string | undefined {
  return truncated ? `... only the first ${MAX_ROWS} are shown` : undefined;
}

export function formatHex(number: number): string {
  return `0x${number.toString(16)}`;
}
