/**
 * From cluster version 2, `raft_dir` holds a file named after the version, such as `v2`. Every release looks for such
 * names before it locks or opens anything, so an older release rejects the directory without changing it.
 */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { FIRST_CLUSTER_VERSION, MAX_CLUSTER_VERSION } from "../../protocol/cluster-version.ts";
import { removeTree, replaceFile } from "../files.ts";

/** Writes nothing if the marker exists, or if `version` needs none. */
export async function writeVersionMarker(root: string, version: number): Promise<void> {
  const path = join(root, `v${version}`);
  if (version === FIRST_CLUSTER_VERSION || existsSync(path)) return;
  await replaceFile(
    path,
    Buffer.from(`The data in this directory has cluster version ${version}. Do not delete this file.\n`),
  );
}

/** Call it after the data in `root` was replaced by data of `version`. */
export async function removeLaterVersionMarkers(root: string, version: number): Promise<void> {
  for (let later = version + 1; later <= MAX_CLUSTER_VERSION; later++)
    await removeTree(join(root, `v${later}`));
}
