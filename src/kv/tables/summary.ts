import { crc32 } from "node:zlib";
import { z } from "zod";
import { decodeJson, defineJsonObject } from "../../common/json-codec.ts";
import { FIRST_CLUSTER_VERSION, MAX_CLUSTER_VERSION } from "../../protocol/cluster-version.ts";
import type { Key } from "../../protocol/key.ts";
import type { KvRecord } from "../../protocol/results.ts";
import { createUnknownFormatError } from "../../protocol/codec/wire.ts";
import type { DigestCheckpoint, EntryTimestamps } from "../interfaces.ts";
import type { Row } from "../mvcc/row-store.ts";
import { encodeJsonRow, parseJsonRow } from "../mvcc/row-format.ts";
import { TABLE } from "./row-keys.ts";

/** The mutable scalar state that all tables share. */
export interface StateCounters {
  /** Gates new commands, limits and behaviour, so that members of different releases apply entries identically. */
  clusterVersion: number;
  timestamps: EntryTimestamps;
  lastSeq: number;
  /** The counter for session ids, lease ids, tickets and tokens. It is separate so that these consume no seqs. */
  lastId: number;
  keyCount: number;
  expiringKeyCount: number;
  leasedKeyCount: number;
  dataBytes: number;
  /** Sorted. */
  enabledFeatures: readonly string[];
  digestCheckpoint: DigestCheckpoint | undefined;
}

/** The first row of a state, written by every flush. `rowCount` and `checksumSum` cover all other rows. */
export interface StoredSummary extends Readonly<StateCounters> {
  readonly rowCount: number;
  readonly checksumSum: number;
}

export const EMPTY_SUMMARY: StoredSummary = {
  clusterVersion: FIRST_CLUSTER_VERSION,
  timestamps: { timeMs: 0, leaseClockMs: 0 },
  lastSeq: 0,
  lastId: 0,
  keyCount: 0,
  expiringKeyCount: 0,
  leasedKeyCount: 0,
  dataBytes: 0,
  enabledFeatures: [],
  digestCheckpoint: undefined,
  rowCount: 0,
  checksumSum: 0,
};

const timestampsCodec = defineJsonObject<EntryTimestamps>({
  timeMs: ["timeMs", z.number()],
  leaseClockMs: ["leaseClockMs", z.number()],
});

export const digestCheckpointCodec = defineJsonObject<DigestCheckpoint>({
  index: ["index", z.number()],
  digest: ["digest", z.string()],
});

export const summaryCodec = defineJsonObject<Omit<StoredSummary, "clusterVersion">>({
  timestamps: ["stamp", timestampsCodec],
  lastSeq: ["lastSeq", z.number()],
  lastId: ["lastId", z.number()],
  keyCount: ["keyCount", z.number()],
  expiringKeyCount: ["expiringKeyCount", z.number()],
  leasedKeyCount: ["leasedKeyCount", z.number()],
  dataBytes: ["dataBytes", z.number()],
  enabledFeatures: ["enabledFeatures", z.array(z.string())],
  digestCheckpoint: ["notedDigest", digestCheckpointCodec.optional()],
  rowCount: ["rowCount", z.number()],
  checksumSum: ["checksumSum", z.number()],
});

/** Every release checks the key `format` first, so an older release rejects a state or backup of a later version. */
const envelopeCodec = defineJsonObject<{ clusterVersion: number; summary: unknown }>({
  clusterVersion: ["format", z.int().positive()],
  summary: ["summary", z.unknown()],
});

export function encodeSummaryRow(summary: StoredSummary): Row {
  const envelope = { clusterVersion: summary.clusterVersion, summary: summaryCodec.encode(summary) };
  return [TABLE.summary, encodeJsonRow(TABLE.summary, envelopeCodec, envelope)];
}

export function parseSummaryRow(row: Buffer): StoredSummary {
  const { clusterVersion, summary } = parseJsonRow(envelopeCodec, row);
  if (clusterVersion > MAX_CLUSTER_VERSION)
    throw createUnknownFormatError(`cluster version ${clusterVersion}`);
  return {
    ...EMPTY_SUMMARY,
    ...decodeJson(summaryCodec, summary, "the summary of the state"),
    clusterVersion,
  };
}

/** Excludes the clocks, so that the digest of an idle cluster is constant. */
export function computeStateDigest({
  checksumSum,
  rowCount,
  lastSeq,
  lastId,
  enabledFeatures,
}: StoredSummary): string {
  const countersChecksum = crc32(JSON.stringify([rowCount, lastSeq, lastId, enabledFeatures]));
  return checksumSum.toString(16).padStart(12, "0") + countersChecksum.toString(16).padStart(8, "0");
}

export function updateRecordCounters(
  counters: StateCounters,
  key: Key,
  record: KvRecord,
  sign: 1 | -1,
): void {
  counters.keyCount += sign;
  counters.dataBytes += sign * (key.length + record.value.length);
  if (record.expireAt !== undefined) counters.expiringKeyCount += sign;
  if (record.lease !== undefined) counters.leasedKeyCount += sign;
}
