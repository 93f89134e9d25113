import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { MetaError } from "../common/errors.ts";
import { type StoredSummary, summaryCodec } from "../kv/tables/summary.ts";
import { verifyRows } from "../kv/verify-rows.ts";
import type { Checkpoint, Identity, Snapshot } from "../node/interfaces/disk.ts";
import { NO_MEMBERSHIP, type NodeId } from "../raft/membership.ts";
import { directoryInUseError, lockForReading, lockForWriting } from "../storage/directory/directory-lock.ts";
import {
  getDistinctRoots,
  resolvePaths,
  rejectUnsupportedFormats,
  resolveRoots,
} from "../storage/directory/layout.ts";
import type { DirectoryLocation } from "../storage/directory/layout.ts";
import {
  createDirectory,
  finishDirectorySwitch,
  generateIncarnation,
} from "../storage/directory/create-directory.ts";
import { checkpointCodec } from "../storage/snapshot/snapshot-format.ts";
import { removeLaterVersionMarkers, writeVersionMarker } from "../storage/directory/version-marker.ts";
import { withProgress, type ProgressCallback } from "./progress.ts";
import { SILENT_LOGGER } from "./scratch.ts";
import type { VerifiedSnapshot } from "./verify-snapshot.ts";

/** The directory that an import or a restore creates. */
export interface TargetDirectory extends DirectoryLocation {
  /** Whether existing data may be moved to a quarantine directory. */
  readonly force: boolean;
  readonly onProgress: ProgressCallback;
}

export interface InitialMember {
  readonly id: NodeId;
  /** The node's Raft address. */
  readonly endpoint: string;
  readonly learner?: boolean;
}

/** The members of the cluster that the directory will bootstrap, and this node's id. */
export interface NewCluster {
  readonly id: NodeId;
  readonly nodes: readonly InitialMember[];
}

export interface CreatedDirectory extends VerifiedSnapshot {
  readonly id: NodeId;
  /** The directories that now hold the previous data, if there was any. */
  readonly quarantineDirectories: readonly string[];
}

/** Runs the target checks of `createDirectoryFromSnapshot` before a large input is read. Read-only. */
export async function checkTargetAvailable(target: TargetDirectory): Promise<void> {
  const roots = resolveRoots(target);
  await rejectUnsupportedFormats(roots);
  for (const root of getDistinctRoots(roots)) {
    using lock = lockForReading(root);
    if (!lock) throw directoryInUseError(root);
  }
  checkOverwriteAllowed(target);
}

export function validateNewCluster({ id, nodes }: NewCluster): void {
  const invalidArgumentError = (message: string) => new MetaError("INVALID_ARGUMENT", message);
  for (const node of nodes) {
    const firstMatch = nodes.find((other) => other.id === node.id || other.endpoint === node.endpoint);
    if (firstMatch !== node) {
      const duplicate = firstMatch?.id === node.id ? `node ${node.id}` : node.endpoint;
      throw invalidArgumentError(
        `the new cluster lists ${duplicate} twice. Give each node its own id and address.`,
      );
    }
  }
  if (!nodes.some((node) => node.id === id)) {
    const ids = nodes.map((node) => node.id).join(", ");
    throw invalidArgumentError(
      `node ${id} is not in the new cluster, which has the nodes ${ids}. Give --id one of them.`,
    );
  }
}

/** Creates the directory from a verified state. Verifies `source.rows` again while copying them. */
export async function createDirectoryFromSnapshot(
  target: TargetDirectory,
  cluster: NewCluster,
  source: VerifiedSnapshot & { readonly kind: "import" | "restore"; readonly rows: Snapshot["rows"] },
): Promise<CreatedDirectory> {
  validateNewCluster(cluster);
  const { kind, summary } = source;
  const checkpoint = createInitialCheckpoint(source.checkpoint, cluster);
  const fingerprint = computeFingerprint(kind, summary, checkpoint);
  const identity: Identity = {
    id: cluster.id,
    incarnation: generateIncarnation(),
    clusterId: "",
    bootstrapSource: { kind, fingerprint },
  };
  const sourceSnapshot = { checkpoint, rows: verifyRows(source.rows), close: () => Promise.resolve() };
  const snapshot = withProgress(sourceSnapshot, "rows written", target.onProgress);

  const roots = resolveRoots(target);
  using lock = new DisposableStack();
  lock.use(await lockForWriting(roots));
  await finishDirectorySwitch(roots);
  checkOverwriteAllowed(target);
  // A marker is created before the data that it protects, and removed only after that data is replaced.
  await writeVersionMarker(roots.root, summary.clusterVersion);
  const quarantineDirectories = await createDirectory(
    roots,
    { identity, localMetadata: "", snapshot },
    SILENT_LOGGER,
  );
  await removeLaterVersionMarkers(roots.root, summary.clusterVersion);
  return { id: cluster.id, checkpoint, summary, quarantineDirectories };
}

/** Identifies the source file and the member list, identically in all releases. `summary` has a digest of all rows. */
export function computeFingerprint(kind: string, summary: StoredSummary, checkpoint: Checkpoint): string {
  const json = {
    kind,
    summary: summaryCodec.encode(summary),
    checkpoint: checkpointCodec.encode(checkpoint),
  };
  return createHash("sha256").update(JSON.stringify(json)).digest("hex");
}

/** Keeps only the epoch of the old membership, so the node never connects to an address of the old cluster. */
function createInitialCheckpoint({ applied, membership }: Checkpoint, { nodes }: NewCluster): Checkpoint {
  const start = { term: Math.max(applied.term, 1), index: Math.max(applied.index, 1) };
  const members = nodes
    .toSorted((a, b) => a.id - b.id)
    .map(({ id, endpoint, learner }) => ({
      id,
      incarnation: "",
      addresses: { raft: endpoint },
      role: learner ? ("learner" as const) : ("voter" as const),
      weight: 1,
      group: "",
    }));
  return {
    applied: start,
    membership: { ...NO_MEMBERSHIP, version: start.index, epoch: membership.epoch, members },
  };
}

function checkOverwriteAllowed(target: TargetDirectory): void {
  const paths = resolvePaths(resolveRoots(target));
  const existingPath = [paths.versionDirectory, paths.log].find(existsSync);
  if (existingPath === undefined || target.force) return;
  throw new MetaError(
    "WRONG_FOLDER",
    `${existingPath} holds a node's data already. Use an empty directory, or add --force to set that data aside.`,
  );
}
