import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { expect, test } from "vitest";
import { leaseCodec } from "../../src/kv/tables/leases.ts";
import { lockRequestCodec } from "../../src/kv/tables/locks.ts";
import { decodeRecordRow, fillRecordRow, computeRecordRowLength } from "../../src/kv/tables/record-rows.ts";
import { sessionCodec } from "../../src/kv/tables/sessions.ts";
import { parseSummaryRow, encodeSummaryRow } from "../../src/kv/tables/summary.ts";
import { localMetadataCodec } from "../../src/node/cluster/local-metadata.ts";
import { decodePayload, encodePayload } from "../../src/node/log/payload.ts";
import { computeFingerprint } from "../../src/offline/directory-from-snapshot.ts";
import { decodeWriteRequest } from "../../src/protocol/codec/decode-commands.ts";
import { encodeWriteRequest } from "../../src/protocol/codec/encode-commands.ts";
import { decodeResults, encodeResults } from "../../src/protocol/codec/result-codec.ts";
import { logIdCodec, membershipCodec, nodeIdentityCodec } from "../../src/raft/membership-codec.ts";
import {
  decodeLogRecord,
  encodeCommitRecord,
  encodeEntry,
  encodeLogKey,
} from "../../src/storage/log/log-records.ts";
import { encodeWithChecksum, decodeAndVerify } from "../../src/storage/checksummed-json.ts";
import {
  identityFileCodec,
  quarantineReasonCodec,
  voteFileCodec,
} from "../../src/storage/directory/metadata-files.ts";
import { decodeSnapshot, encodeSnapshot } from "../../src/storage/snapshot/snapshot-format.ts";
import { stateHeadCodec } from "../../src/storage/state/state-records.ts";
import { readGoldenFile, testBinaryFormat, testJsonFormat } from "./golden-file.ts";
import * as samples from "./samples.ts";

const { checkpoint, logId, membership, nodeIdentity } = samples;
const bootstrapSource = { kind: "restore", fingerprint: "fingerprint" };

testJsonFormat(
  "identity-file",
  { identity: { ...nodeIdentity, clusterId: "cluster", bootstrapSource }, logRoot: "/log" },
  identityFileCodec,
);
testJsonFormat("log-owner-file", nodeIdentity, nodeIdentityCodec);
testJsonFormat("vote-file", { term: 9, votedFor: nodeIdentity, highWaterMark: logId }, voteFileCodec);
testJsonFormat("unusable-file-damaged", { kind: "damaged", reason: "text" }, quarantineReasonCodec);
testJsonFormat("unusable-file-superseded", { kind: "superseded", reason: "text" }, quarantineReasonCodec);
testJsonFormat(
  "notes-file",
  {
    contacts: ["raft:1"],
    ackedIndexes: samples.ackedIndexes,
    recoveryPromises: [samples.recoveryPromise],
    eviction: { epoch: 8, lostWrites: true },
  },
  localMetadataCodec,
);
testJsonFormat("membership", membership, membershipCodec);
testJsonFormat("state-head", { checkpoint, writeNumber: 12 }, stateHeadCodec);
testJsonFormat(
  "session-row",
  { id: 1, user: "app", firstPendingSequence: 2, nextSequence: 3, resultBytes: 4, lastUsedIndex: 5 },
  sessionCodec,
);
testJsonFormat("lease-row", { lease: 1, user: "app", ttlMs: 2, endsAtMs: 3.5, hasKeys: true }, leaseCodec);
testJsonFormat(
  "lock-row",
  { key: "lock", ticket: 1, lease: 2, permits: 3, value: "\x00\xff", token: 4 },
  lockRequestCodec,
);

testBinaryFormat("purged-log-id", logId, {
  encode: (sample) => encodeWithChecksum(logIdCodec, sample),
  decode: (bytes) => decodeAndVerify(logIdCodec, bytes, "the sample"),
});

testBinaryFormat("summary-row", samples.stateSummary, {
  encode: (sample) => encodeSummaryRow(sample)[1],
  decode: parseSummaryRow,
});

testBinaryFormat(
  "summary-row-version-2",
  { ...samples.stateSummary, clusterVersion: 2 },
  {
    encode: (sample) => encodeSummaryRow(sample)[1],
    decode: parseSummaryRow,
  },
);

testBinaryFormat("record-row", samples.record, {
  encode: (sample) => fillRecordRow("rkey", sample, Buffer.alloc(computeRecordRowLength(sample))),
  decode: decodeRecordRow,
});

testBinaryFormat("submission", samples.submission, {
  encode: encodeWriteRequest,
  decode: decodeWriteRequest,
});
testBinaryFormat("command-results", samples.commandResults, { encode: encodeResults, decode: decodeResults });

testBinaryFormat(
  "submission-version-2",
  { ...samples.submission, commands: [{ kind: "setClusterVersion", version: 2 }] },
  { encode: encodeWriteRequest, decode: decodeWriteRequest },
);
testBinaryFormat(
  "command-results-version-2",
  [
    {
      kind: "refused",
      code: "INVALID_ARGUMENT",
      message: "",
      reason: { id: "permits_mismatch", arguments: [0, 2] },
    },
  ],
  { encode: encodeResults, decode: decodeResults },
);

testBinaryFormat(
  "entry-payload",
  {
    timeMs: 1,
    leaseClockMs: 2.5,
    proposals: [{ bootId: "boot", number: 3, submissions: [Buffer.from("a"), Buffer.from("bc")] }],
  },
  { encode: encodePayload, decode: decodePayload },
);

testBinaryFormat(
  "log-entry",
  { commit: 39, entry: { ...logId, payload: Buffer.from("payload"), membership } },
  {
    encode: ({ commit, entry }) => encodeEntry(encodeLogKey(logId.index), entry, commit),
    decode: (bytes) => decodeLogRecord(encodeLogKey(logId.index), bytes),
  },
);

testBinaryFormat(
  "log-commit-record",
  { commit: 39 },
  {
    encode: ({ commit }) => encodeCommitRecord(encodeLogKey(logId.index), commit),
    decode: (bytes) => decodeLogRecord(encodeLogKey(logId.index), bytes),
  },
);

testBinaryFormat(
  "snapshot-stream",
  { checkpoint, rows: [[["rkey", Buffer.from("row")]]] },
  {
    encode: (sample) => buffer(encodeSnapshot(sample)),
    async decode(bytes) {
      const snapshot = await decodeSnapshot(Readable.from([bytes]));
      return { checkpoint: snapshot.checkpoint, rows: await Array.fromAsync(snapshot.rows) };
    },
  },
);

test("a restored data directory has the fingerprint that every release computes", () => {
  expect(computeFingerprint("restore", samples.stateSummary, checkpoint)).toBe(
    readGoldenFile("fingerprint.hex"),
  );
});

test("unknown fields at every level of a membership are preserved by decoding, a change and encoding", () => {
  const json = JSON.parse(readGoldenFile("membership.json"));
  for (const part of [json, json.watchdog, json.members[0], json.members[0].addresses, json.forks[0]]) {
    part.laterField = { priority: 3 };
  }
  const decoded = membershipCodec.parse(json);
  const members = decoded.members.map((member) => ({ ...member }));
  expect(membershipCodec.encode({ ...decoded, version: 50, members })).toEqual({ ...json, version: 50 });
});
