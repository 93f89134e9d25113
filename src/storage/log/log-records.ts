/**
 * The log's LevelDB records. The key is 'l' index:u64, so new tables never overlap old ones and need no merging.
 *
 *     index 0        the last purged log id, as checksummed JSON
 *     entry          crc:u32 commit:f64 term:f64 membershipLength:u32 membership payload
 *     commit record  crc:u32 commit:f64, stored at the index of the next entry, which overwrites it
 *
 * The CRC covers the key too.
 */
import { crc32 } from "node:zlib";
import { decodeJson, stringifyJson } from "../../common/json-codec.ts";
import type { Entry } from "../../raft/entry.ts";
import { membershipCodec } from "../../raft/membership-codec.ts";
import { corruptionError } from "../errors.ts";

const KEY_PREFIX = 0x6c;
const KEY_BYTES = 9;
const [COMMIT_OFFSET, TERM_OFFSET, MEMBERSHIP_LENGTH_OFFSET, BODY_OFFSET] = [4, 12, 20, 24];
const EMPTY_BUFFER = Buffer.alloc(0);

export interface LogRecord {
  readonly commit: number;
  /** Undefined in a commit record. */
  readonly entry: Entry | undefined;
}

export function encodeLogKey(index: number): Buffer {
  const key = Buffer.allocUnsafe(KEY_BYTES);
  key[0] = KEY_PREFIX;
  key.writeUInt32BE(Math.floor(index / 2 ** 32), 1);
  key.writeUInt32BE(index % 2 ** 32, 5);
  return key;
}

export const PURGED_KEY = encodeLogKey(0);
export const ABOVE_LOG_KEYS = Buffer.from([KEY_PREFIX + 1]);

export function decodeLogKey(key: Buffer): number {
  return key.length === KEY_BYTES ? key.readUInt32BE(1) * 2 ** 32 + key.readUInt32BE(5) : NaN;
}

export function encodeEntry(key: Buffer, entry: Entry, commit: number): Buffer {
  const membership = entry.membership
    ? Buffer.from(stringifyJson(membershipCodec, entry.membership))
    : EMPTY_BUFFER;
  const record = Buffer.allocUnsafe(BODY_OFFSET + membership.length + entry.payload.length);
  record.writeDoubleBE(entry.term, TERM_OFFSET);
  record.writeUInt32BE(membership.length, MEMBERSHIP_LENGTH_OFFSET);
  record.set(membership, BODY_OFFSET);
  record.set(entry.payload, BODY_OFFSET + membership.length);
  return finishRecord(key, record, commit);
}

export function encodeCommitRecord(key: Buffer, commit: number): Buffer {
  return finishRecord(key, Buffer.allocUnsafe(TERM_OFFSET), commit);
}

/** Throws DATA_DAMAGED. */
export function decodeLogRecord(key: Buffer, record: Buffer): LogRecord {
  const index = decodeLogKey(key);
  if (record.length < TERM_OFFSET || record.readUInt32BE() !== computeChecksum(key, record)) {
    throw corruptionError(`log entry ${index} fails its checksum`);
  }
  const commit = record.readDoubleBE(COMMIT_OFFSET);
  if (record.length === TERM_OFFSET) return { commit, entry: undefined };
  const term = record.readDoubleBE(TERM_OFFSET);
  const payloadOffset = BODY_OFFSET + record.readUInt32BE(MEMBERSHIP_LENGTH_OFFSET);
  const payload = record.subarray(payloadOffset);
  if (payloadOffset === BODY_OFFSET) return { commit, entry: { term, index, payload } };
  const json: unknown = JSON.parse(record.toString("utf8", BODY_OFFSET, payloadOffset));
  const membership = decodeJson(membershipCodec, json, `the membership in log entry ${index}`);
  return { commit, entry: { term, index, payload, membership } };
}

function finishRecord(key: Buffer, record: Buffer, commit: number): Buffer {
  record.writeDoubleBE(commit, COMMIT_OFFSET);
  record.writeUInt32BE(computeChecksum(key, record));
  return record;
}

function computeChecksum(key: Buffer, record: Buffer): number {
  return crc32(record.subarray(COMMIT_OFFSET), crc32(key));
}
