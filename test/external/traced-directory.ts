import { mkdirSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import type { SystemCall } from "./strace.ts";

interface File {
  readonly writes: Buffer[];
  syncedBytes: number;
}

/** Returns a file's contents after a crash, given that only its first `syncedBytes` bytes were synced. */
export type CrashModel = (bytes: Buffer, syncedBytes: number) => Buffer;

export const KEEP_UNSYNCED: CrashModel = (bytes) => bytes;
export const DROP_UNSYNCED: CrashModel = (bytes, syncedBytes) => bytes.subarray(0, syncedBytes);

/**
 * Models an initially empty directory by replaying a program's system calls, and tracks how much of each file is
 * synced. Assumes that files are append-only, and that directory operations reach the disk in order.
 */
export class TracedDirectory {
  readonly #root: string;
  #entries = new Map<string, File | "directory">();

  constructor(root: string) {
    this.#root = root;
  }

  /** Returns whether the call concerned this directory. */
  replay({ name, file, strings, createsFile, result }: SystemCall): boolean {
    const path = file || String(strings[0]);
    if (!`${path}/`.startsWith(`${this.#root}/`) || (name === "openat" && !createsFile)) return false;
    const entries = this.#entries;
    const entry = entries.get(path);
    if (name === "openat") entries.set(path, { writes: [], syncedBytes: 0 });
    else if (name.startsWith("mkdir")) entries.set(path, "directory");
    else if (name.startsWith("link")) entries.set(String(strings[1]), entry);
    else if (name.startsWith("unlink") || name === "rmdir") entries.delete(path);
    else if (name.startsWith("rename")) this.#rename(path, String(strings[1]));
    else if (typeof entry !== "object") return name.endsWith("sync");
    else if (name.startsWith("write")) entry.writes.push(Buffer.concat(strings, result));
    else entry.syncedBytes = entry.writes.reduce((sum, { length }) => sum + length, 0);
    return true;
  }

  /** Returns pairs of relative path and contents. The contents of a subdirectory are undefined. */
  getContents(crashModel: CrashModel): [string, Buffer | undefined][] {
    return [...this.#entries].map(([path, entry]) => [
      relative(this.#root, path),
      entry === "directory" ? undefined : crashModel(Buffer.concat(entry.writes), entry.syncedBytes),
    ]);
  }

  #rename(from: string, to: string): void {
    this.#entries.delete(to);
    const getRenamedPath = (path: string) =>
      `${path}/`.startsWith(`${from}/`) ? to + path.slice(from.length) : path;
    this.#entries = new Map([...this.#entries].map(([path, entry]) => [getRenamedPath(path), entry]));
  }
}

export function writeContents(directory: string, contents: ReturnType<TracedDirectory["getContents"]>): void {
  for (const [path, bytes] of contents) if (!bytes) mkdirSync(join(directory, path), { recursive: true });
  for (const [path, bytes] of contents) if (bytes) writeFileSync(join(directory, path), bytes);
}
