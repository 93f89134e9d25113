import { isUtf8 } from "node:buffer";
import { readFileSync, statSync } from "node:fs";
import { configError, getErrorMessage } from "./errors.ts";

const MAX_FILE_BYTES = 4 * 2 ** 20;

/** `description` names the file in error messages. A byte order mark is removed. */
export function readTextFile(path: string, description: string): string {
  let content: Buffer;
  try {
    if (statSync(path).size > MAX_FILE_BYTES) throw new Error(`it is over ${MAX_FILE_BYTES} bytes long`);
    content = readFileSync(path);
  } catch (error) {
    throw configError(`cannot read ${description} ${path}: ${getErrorMessage(error)}`);
  }
  if (!isUtf8(content)) throw configError(`${description} ${path} is not UTF-8 text. Save it as UTF-8.`);
  return new TextDecoder().decode(content);
}

/**
 * Shared by the server and metactl, so that both parse a secret file identically. Rejects an empty file, which would
 * disable the secret.
 */
export function readSecretFile(path: string, description: string): string {
  const secret = readTextFile(path, description).trim();
  if (secret === "") throw configError(`${description} ${path} is empty. Put the secret in it.`);
  return secret;
}
