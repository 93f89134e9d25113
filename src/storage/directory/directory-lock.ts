/** Operating-system file locks: they are released when the process exits, and acquiring one writes no data. */
import { closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { tryLock } from "fs-native-extensions";
import { MetaError } from "../../common/errors.ts";
import { isNotFoundError } from "../errors.ts";
import { makePrivateDirectory, PRIVATE_FILE_MODE } from "../files.ts";
import { getDistinctRoots, type Roots } from "./layout.ts";

const LOCK_FILE = "lock";

export function directoryInUseError(root: string): MetaError {
  return new MetaError(
    "FOLDER_IN_USE",
    `${root} is in use by another process. Stop that process first, or use another directory.`,
  );
}

/** Creates any missing root and takes an exclusive lock on each root. Throws FOLDER_IN_USE. */
export async function lockForWriting(roots: Roots): Promise<Disposable> {
  using locks = new DisposableStack();
  for (const root of getDistinctRoots(roots)) {
    await makePrivateDirectory(root);
    const descriptor = locks.adopt(openSync(join(root, LOCK_FILE), "a", PRIVATE_FILE_MODE), closeSync);
    if (!tryLock(descriptor, { shared: false })) throw directoryInUseError(root);
  }
  return locks.move();
}

/** Takes a shared lock, which excludes writers. Returns `undefined` if a writer holds the lock. */
export function lockForReading(root: string): Disposable | undefined {
  using lock = new DisposableStack();
  let descriptor: number;
  try {
    descriptor = lock.adopt(openSync(join(root, LOCK_FILE), "r"), closeSync);
  } catch (error) {
    // A copied directory may lack the lock file. In that case no node is running on it.
    if (isNotFoundError(error)) return lock.move();
    throw error;
  }
  return tryLock(descriptor, { shared: true }) ? lock.move() : undefined;
}
