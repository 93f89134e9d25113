import { mkdir, open, readdir, rename, rm, statfs } from "node:fs/promises";
import { dirname } from "node:path";
import { isNotFoundError } from "./errors.ts";

export const PRIVATE_FILE_MODE = 0o600;
const PRIVATE_DIRECTORY_MODE = 0o700;

/** Makes the creation, renaming and removal of the directory's entries durable. */
export async function syncDirectory(path: string): Promise<void> {
  const directory = await open(path, "r");
  try {
    await directory.sync();
  } finally {
    await directory.close();
  }
}

/** Creates the directory and any missing parents, durably. `path` is absolute. */
export async function makePrivateDirectory(path: string): Promise<void> {
  const firstCreated = await mkdir(path, { recursive: true, mode: PRIVATE_DIRECTORY_MODE });
  if (firstCreated === undefined) return;
  for (let created = path; created.length >= firstCreated.length; created = dirname(created))
    await syncDirectory(dirname(created));
}

export async function renameDurably(from: string, to: string): Promise<void> {
  await rename(from, to);
  await syncDirectory(dirname(to));
}

/** Replaces the file atomically: after a crash, `path` holds either the old content or all of `content`. */
export async function replaceFile(path: string, content: Buffer): Promise<void> {
  const stagingPath = `${path}.next`;
  const file = await open(stagingPath, "w", PRIVATE_FILE_MODE);
  try {
    await file.writeFile(content);
    await file.sync();
  } finally {
    await file.close();
  }
  await renameDurably(stagingPath, path);
}

export async function getDiskSpace(path: string): Promise<{ freeBytes: number; totalBytes: number }> {
  const { bavail, blocks, bsize } = await statfs(path);
  return { freeBytes: bavail * bsize, totalBytes: blocks * bsize };
}

export function removeTree(path: string): Promise<void> {
  return rm(path, { recursive: true, force: true });
}

/** Returns the names of the entries in `directory`, or an empty array if it does not exist. */
export async function listDirectory(directory: string): Promise<string[]> {
  try {
    return await readdir(directory);
  } catch (error) {
    if (isNotFoundError(error)) return [];
    throw error;
  }
}
