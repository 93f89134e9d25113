import { verifyBackup, withBackup } from "./backup-file.ts";
import {
  validateNewCluster,
  checkTargetAvailable,
  createDirectoryFromSnapshot,
} from "../offline/directory-from-snapshot.ts";
import type { NewCluster, CreatedDirectory, TargetDirectory } from "../offline/directory-from-snapshot.ts";

/** Creates one node's directory for a new cluster. Verifies all of `file` before modifying `target`. */
export async function restoreBackup(
  file: string,
  target: TargetDirectory,
  cluster: NewCluster,
): Promise<CreatedDirectory> {
  validateNewCluster(cluster);
  await checkTargetAvailable(target);
  const verified = await verifyBackup(file, target.onProgress);
  return withBackup(file, ({ rows }) =>
    createDirectoryFromSnapshot(target, cluster, { ...verified, kind: "restore", rows }),
  );
}
