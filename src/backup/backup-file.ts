/** A backup is a snapshot stream, compressed with gzip. */
import { createReadStream } from "node:fs";
import { pipeline } from "node:stream";
import { constants, createGunzip, createGzip } from "node:zlib";
import { MetaError, getErrorMessage } from "../common/errors.ts";
import type { Snapshot } from "../node/interfaces/disk.ts";
import { getErrorCode, corruptionError } from "../storage/errors.ts";
import { decodeSnapshot, encodeSnapshot } from "../storage/snapshot/snapshot-format.ts";
import { withProgress, type ProgressCallback } from "../offline/progress.ts";
import { writeFileAtomically } from "../offline/atomic-write.ts";
import { verifySnapshot, type VerifiedSnapshot } from "../offline/verify-snapshot.ts";

const CHUNK_BYTES = 256 * 1024;

/** Renames the file to `path` only after it has passed the checks of a restore. The caller closes `snapshot`. */
export function writeBackup(
  path: string,
  snapshot: Snapshot,
  onProgress: ProgressCallback,
): Promise<VerifiedSnapshot> {
  async function* compressSnapshot(): AsyncGenerator<Buffer> {
    const gzip = createGzip({ level: constants.Z_BEST_SPEED, chunkSize: CHUNK_BYTES });
    const chunks = encodeSnapshot(withProgress(snapshot, "rows copied", onProgress));
    yield* pipeline(chunks, gzip, ignorePipelineResult) as AsyncIterable<Buffer>;
  }
  return writeFileAtomically(path, compressSnapshot(), (stagingPath) =>
    verifyBackup(stagingPath, onProgress),
  );
}

export function verifyBackup(path: string, onProgress: ProgressCallback): Promise<VerifiedSnapshot> {
  return withBackup(path, (snapshot) => verifySnapshot(snapshot, onProgress));
}

export async function withBackup<T>(path: string, callback: (snapshot: Snapshot) => Promise<T>): Promise<T> {
  const snapshot = await decodeSnapshot(decompressFile(path));
  try {
    return await callback(snapshot);
  } finally {
    await snapshot.close();
  }
}

async function* decompressFile(path: string): AsyncGenerator<Buffer> {
  const file = createReadStream(path, { highWaterMark: CHUNK_BYTES });
  try {
    yield* pipeline(
      file,
      createGunzip({ chunkSize: CHUNK_BYTES }),
      ignorePipelineResult,
    ) as AsyncIterable<Buffer>;
  } catch (cause) {
    const reason = getErrorMessage(cause);
    if (!String(getErrorCode(cause)).startsWith("Z_")) {
      throw new MetaError("INVALID_ARGUMENT", `cannot read ${path}: ${reason}`, { cause });
    }
    if (reason !== "incorrect header check")
      throw corruptionError(`${path} is damaged or truncated: ${reason}.`, cause);
    throw new MetaError(
      "UNKNOWN_FORMAT",
      `${path} is not a raft-meta backup. If "metactl export" wrote it, use "metactl import".`,
    );
  }
}

/** `pipeline` destroys its last stream with the error, so the consumer of that stream receives the error. */
function ignorePipelineResult(): void {}
