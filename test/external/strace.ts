import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export interface SystemCall {
  readonly name: string;
  /** The path of the first argument, if that is a file descriptor. */
  readonly file: string;
  /** The string arguments: paths, or the bytes written. */
  readonly strings: Buffer[];
  readonly createsFile: boolean;
  readonly result: number;
  readonly startSeconds: number;
  readonly endSeconds: number;
}

const TRACED_CALLS = "/^(writev?|f(data)?sync|openat|(rename|link|unlink|mkdir)(at2?)?|rmdir)$";
const LINE_PATTERN = /^([\d.]+) (\w+)\((?:\d+<(.*?)>)?(.*)\) += (\d+)(?:<.*>)?(?: \(DELAYED\))? <([\d.]+)>$/;

const decodeHexEscapes = (escaped = "") => Buffer.from(escaped.replaceAll("\\x", ""), "hex");

/** Returns a command prefix. `-D` keeps the program a direct child process, and `-ff` keeps each call on one line. */
export function createStracePrefix(traceDirectory: string, ...flags: string[]): string[] {
  const format = ["-ttt", "-T", "-y", "-xx", `-s${1 << 20}`];
  return [
    "strace",
    "-D",
    "-ff",
    ...format,
    `--trace=${TRACED_CALLS}`,
    ...flags,
    "-o",
    join(traceDirectory, "trace"),
  ];
}

/** Returns the successful calls, ordered by end time. */
export function readSystemCalls(traceDirectory: string): SystemCall[] {
  return readdirSync(traceDirectory)
    .filter((name) => name.startsWith("trace."))
    .flatMap((name) => readFileSync(join(traceDirectory, name), "latin1").split("\n"))
    .map((line) => LINE_PATTERN.exec(line))
    .filter((match) => match !== null)
    .map(([, start, name, file, rest, result, seconds]) => ({
      name,
      file: decodeHexEscapes(file).toString(),
      strings: rest.split('"').flatMap((part, index) => (index % 2 === 1 ? [decodeHexEscapes(part)] : [])),
      createsFile: rest.includes("O_CREAT"),
      result: +result,
      startSeconds: +start,
      endSeconds: +start + +seconds,
    }))
    .sort((a, b) => a.endSeconds - b.endSeconds);
}
