import { readdir } from "node:fs/promises";

/** Returns undefined on a system without /dev/fd. */
export async function countOpenFiles(): Promise<number | undefined> {
  const descriptors = await readdir("/dev/fd").catch(() => undefined);
  // Exclude the descriptor that `readdir` itself opened.
  return descriptors && descriptors.length - 1;
}
