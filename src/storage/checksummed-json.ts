/** Small human-readable records: a line of JSON, then a line with its CRC-32 in hex. */
import { readFile } from "node:fs/promises";
import { crc32 } from "node:zlib";
import type { z } from "zod";
import { hasCode } from "../common/errors.ts";
import { decodeJson, stringifyJson } from "../common/json-codec.ts";
import { corruptionError, isNotFoundError } from "./errors.ts";
import { replaceFile } from "./files.ts";

const CHECKSUM_LINE_BYTES = 10;

const encodeChecksumLine = (json: Buffer) => Buffer.from(`\n${crc32(json).toString(16).padStart(8, "0")}\n`);

export function encodeWithChecksum<Value>(codec: z.ZodType<Value>, value: Value): Buffer {
  const json = Buffer.from(stringifyJson(codec, value));
  return Buffer.concat([json, encodeChecksumLine(json)]);
}

/** Throws DATA_DAMAGED with `description` in the message if `bytes` is missing or corrupt. */
export function decodeAndVerify<Value>(
  codec: z.ZodType<Value>,
  bytes: Buffer | undefined,
  description: string,
): Value {
  if (bytes === undefined) throw corruptionError(`${description} is missing`);
  const json = bytes.subarray(0, -CHECKSUM_LINE_BYTES);
  if (json.length === 0 || !encodeChecksumLine(json).equals(bytes.subarray(-CHECKSUM_LINE_BYTES))) {
    throw corruptionError(`${description} fails its checksum`);
  }
  return decodeJson(codec, JSON.parse(json.toString()), description);
}

export function writeChecksummedFile<Value>(
  path: string,
  codec: z.ZodType<Value>,
  value: Value,
): Promise<void> {
  return replaceFile(path, encodeWithChecksum(codec, value));
}

export async function readChecksummedFile<Value>(path: string, codec: z.ZodType<Value>): Promise<Value> {
  const bytes = await readFile(path).catch((error: unknown) => {
    if (isNotFoundError(error)) return undefined;
    throw error;
  });
  return decodeAndVerify(codec, bytes, path);
}

/** Resolves to `undefined` if `pendingRead` rejects with DATA_DAMAGED (missing or corrupt data). */
export async function ignoreCorruption<T>(pendingRead: Promise<T>): Promise<T | undefined> {
  try {
    return await pendingRead;
  } catch (error) {
    if (hasCode(error, "DATA_DAMAGED")) return undefined;
    throw error;
  }
}
