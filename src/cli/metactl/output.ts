import { isUtf8 } from "node:buffer";
import { once } from "node:events";
import { stringifyExactJson } from "../../common/exact-json-text.ts";
import { escapeControlCharacters } from "../../common/printable.ts";

/** Formats a value as quoted text, or in hexadecimal if it is not valid UTF-8. */
export function formatBytes(bytes: Buffer): string {
  return isUtf8(bytes) ? `'${escapeControlCharacters(bytes.toString())}'` : `0x${bytes.toString("hex")}`;
}

/** Writes `output` to stdout without escaping, and waits for `drain` if the buffer is full. */
export async function writeOutput(output: string | Buffer): Promise<void> {
  if (!process.stdout.write(output)) await once(process.stdout, "drain");
}

/** Writes each element as one line, with its control characters escaped. */
export function printLines(lines: readonly string[]): Promise<void> {
  return writeOutput(lines.map((line) => `${escapeControlCharacters(line)}\n`).join(""));
}

/** Use only for a few lines, because the number of arguments of a call is limited. */
export const print = (...lines: string[]): Promise<void> => printLines(lines);

/** Prints one line unless `indent` is given. A bigint is printed as an exact number. */
export function printJson(value: unknown, indent?: number): Promise<void> {
  return printLines(stringifyExactJson(value, indent).split("\n"));
}

export const NO_QUORUM_WARNING =
  "the member reaches no quorum, so this may lack writes that other members have.";

export function printWarning(text: string): void {
  process.stderr.write(`warning: ${escapeControlCharacters(text)}\n`);
}

/** Returns one line per row, with aligned columns. */
export function formatTable(rows: readonly (readonly (string | number)[])[]): string[] {
  const cells = rows.map((row) => row.map((cell) => escapeControlCharacters(String(cell))));
  const getColumnWidth = (column: number) => Math.max(...cells.map((row) => row[column]?.length ?? 0));
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(getColumnWidth(column)))
      .join("  ")
      .trimEnd(),
  );
}

/** Exits with 0 if the reader closed the pipe, as in `metactl list | head`, and with 1 on any other write error. */
export function exitOnOutputError(): void {
  process.stdout.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code === "EPIPE") process.exit(0);
    process.stderr.write(`error: cannot write the output: ${error.message}\n`);
    process.exit(1);
  });
}
