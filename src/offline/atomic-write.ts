import { randomBytes } from "node:crypto";
import { existsSync, realpathSync, statSync } from "node:fs";
import { open, type FileHandle } from "node:fs/promises";
import { MetaError } from "../common/errors.ts";
import { toWriteError } from "../storage/errors.ts";
import { PRIVATE_FILE_MODE, renameDurably } from "../storage/files.ts";
import { withTemporaryPath } from "./scratch.ts";

export const PARTIAL_SUFFIX_PATTERN = /\.[\da-f]{8}\.partial$/;

/** Writes a private staging file, and renames it to `path` once it is durable and `verify` has accepted it. */
export async function writeFileAtomically<T>(
  path: string,
  chunks: AsyncIterable<Buffer | string>,
  verify: (stagingPath: string) => Promise<T>,
): Promise<T> {
  const exists = existsSync(path);
  if (exists && !statSync(path).isFile()) {
    throw new MetaError("INVALID_ARGUMENT", `${path} is not a regular file. Name a file to write.`);
  }
  const target = exists ? realpathSync(path) : path;
  const stagingPath = `${target}.${randomBytes(4).toString("hex")}.partial`;
  const rejectWithWriteError = (error: unknown) => Promise.reject(toWriteError(path, error));
  const file: FileHandle = await open(stagingPath, "wx", PRIVATE_FILE_MODE).catch(rejectWithWriteError);
  return withTemporaryPath(stagingPath, async () => {
    try {
      for await (const chunk of chunks) await file.appendFile(chunk).catch(rejectWithWriteError);
      await file.sync().catch(rejectWithWriteError);
    } finally {
      await file.close();
    }
    const result = await verify(stagingPath);
    await renameDurably(stagingPath, target).catch(rejectWithWriteError);
    return result;
  });
}
