import { fileURLToPath } from "node:url";
import { loadSync } from "@grpc/proto-loader";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { MetaError } from "../../src/common/errors.ts";
import { createSingleOperationCommand } from "../../src/protocol/commands.ts";
import { decodeWriteRequest, decodeWriteBatch } from "../../src/protocol/codec/decode-commands.ts";
import {
  encodeAuthor,
  encodeCommand,
  encodeWriteRequest,
  encodeWriteBatch,
  assembleWriteRequest,
  assembleWriteBatch,
} from "../../src/protocol/codec/encode-commands.ts";
import { keyToText } from "../../src/protocol/key.ts";
import { LIMITS } from "../../src/protocol/limits.ts";
import { decodeResults, encodeResults } from "../../src/protocol/codec/result-codec.ts";
import { OPERATION_KINDS } from "../../src/protocol/codec/tags.ts";
import { resultsArbitrary, writeRequestArbitrary } from "./arbitraries.ts";

const RUNS = { seed: 1, numRuns: 400 };
const proto = loadSync(fileURLToPath(new URL("../../proto/raftmeta/v1/data.proto", import.meta.url)));
const serialize = (type, message) => Buffer.from(proto[`raftmeta.v1.${type}`].serialize(message));
const matchErrorCode = (code) => expect.objectContaining({ code });

// These helpers build the same values with the field names of the .proto file, as a client in another language would.
const toUpperSnakeCase = (name) => name.replace(/[A-Z]/g, "_$&").toUpperCase();
const toOptionalString = (number) => number?.toString();
const omitDefaults = (fields) =>
  Object.fromEntries(
    Object.entries(fields)
      .filter(([, value]) => value && value.length !== 0 && value !== "EQ")
      .map(([name, value]) => [name, typeof value === "bigint" ? `${value}` : value]),
  );
const toOptionalText = (key) => key && keyToText(key);

const toPredicateMessage = ({ kind, children, key, comparison, given, token }) => ({
  ...omitDefaults({
    kind: toUpperSnakeCase(kind),
    children: children?.map(toPredicateMessage),
    comparison: comparison?.toUpperCase(),
  }),
  ...omitDefaults(kind === "value" ? { value: given } : { number: given ?? token }),
  key: toOptionalText(key) || undefined,
});

const toOperationMessage = ({ kind, key, counterKey, ifSeq, ttlMs, expireAt, lease, ...rest }) => ({
  ...omitDefaults({ kind: toUpperSnakeCase(kind), ...rest }),
  key: toOptionalText(key) || undefined,
  counterKey: toOptionalText(counterKey) || undefined,
  ifSeq: toOptionalString(ifSeq),
  ttlMs: toOptionalString(ttlMs),
  expireAt: toOptionalString(expireAt),
  lease: toOptionalString(lease),
});

function toCommandMessage({ kind, ...fields }) {
  if (/^(closeSession|setClusterVersion|\w+Lease)$/.test(kind)) return { [kind]: Object.values(fields)[0] };
  if (kind !== "transaction") return { [kind]: omitDefaults({ ...fields, key: toOptionalText(fields.key) }) };
  const branches = fields.branches.map(({ predicate, operations }) => ({
    predicate: predicate && toPredicateMessage(predicate),
    operations: operations.map(toOperationMessage),
  }));
  const isSingleOperation =
    !fields.withRecords &&
    branches.length === 1 &&
    !branches[0].predicate &&
    branches[0].operations.length === 1;
  return isSingleOperation
    ? { operation: branches[0].operations[0] }
    : { transaction: omitDefaults({ ...fields, branches }) };
}

const toRecordMessage = (record) =>
  record && {
    ...omitDefaults({ seq: record.seq, value: record.value }),
    expireAt: toOptionalString(record.expireAt),
    proposedAtMs: record.proposedAtMs,
    lease: record.lease,
  };

const toOperationResultMessage = ({ kind, key, record, previous, current, seq, afterSeq, ...rest }) =>
  omitDefaults({
    kind: toUpperSnakeCase(kind),
    key: toOptionalText(key),
    seq: seq ?? afterSeq,
    previous: toRecordMessage(previous),
    current: toRecordMessage(current ?? record),
    ...rest,
  });

function toResultMessage({ kind, ...fields }) {
  if (kind === "session") return fields;
  if (kind !== "transaction") return { [kind]: kind === "acquire" ? fields : omitDefaults(fields) };
  const results = fields.results.map(toOperationResultMessage);
  return fields.branch === 0 && results.length === 1
    ? { operation: results[0] }
    : { transaction: { ...fields, results } };
}

test("write requests encode exactly as data.proto specifies, and round-trip", async () => {
  await fc.assert(
    fc.property(writeRequestArbitrary, (writeRequest) => {
      const { author, retry, commands } = writeRequest;
      const retryMessage =
        retry &&
        omitDefaults({
          session: retry.session,
          number: retry.number,
          answeredBelow: retry.firstPendingSequence,
        });
      const batch = { retry: retryMessage, commands: commands.map(toCommandMessage) };
      const bytes = encodeWriteRequest(writeRequest);
      expect(bytes).toEqual(serialize("Submission", { author: omitDefaults(author), batch }));
      expect(decodeWriteRequest(bytes)).toEqual(writeRequest);
    }),
    RUNS,
  );
});

test("results encode exactly as data.proto specifies, and round-trip", async () => {
  await fc.assert(
    fc.property(resultsArbitrary, (results) => {
      const bytes = encodeResults(results);
      expect(bytes).toEqual(serialize("WriteResults", { results: results.map(toResultMessage) }));
      expect(decodeResults(bytes)).toEqual(results);
    }),
    RUNS,
  );
});

test("commands encoded separately join into the same batch and write request", async () => {
  await fc.assert(
    fc.property(writeRequestArbitrary, (writeRequest) => {
      const batch = assembleWriteBatch(writeRequest.retry, writeRequest.commands.map(encodeCommand));
      expect(batch).toEqual(encodeWriteBatch(writeRequest));
      expect(decodeWriteRequest(assembleWriteRequest(encodeAuthor(writeRequest.author), batch))).toEqual(
        writeRequest,
      );
    }),
    RUNS,
  );
});

test("a corrupted batch either throws a MetaError, or replays as accepted and with its original author", async () => {
  const author = { user: "app", address: "here" };
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 3 });
  await fc.assert(
    fc.property(writeRequestArbitrary, edits, fc.nat(4), (writeRequest, edits, truncatedBytes) => {
      const bytes = encodeWriteBatch(writeRequest).subarray(0, -truncatedBytes || undefined);
      for (const [index, byte] of edits) bytes[index % bytes.length] = byte;
      let accepted;
      try {
        accepted = decodeWriteBatch(bytes);
      } catch (error) {
        return error instanceof MetaError;
      }
      expect(decodeWriteRequest(assembleWriteRequest(encodeAuthor(author), bytes))).toEqual({
        author,
        ...accepted,
      });
    }),
    { ...RUNS, numRuns: 2000 },
  );
});

test.each([
  ["command", [0x12, 3, 0xf2, 0x01, 0]],
  ["operation", [0x12, 4, 0x0a, 2, 0x08, 77]],
  ["field of an operation", [0x12, 6, 0x0a, 4, 0x08, 2, 0x78, 1]],
])("an unknown %s throws UNKNOWN_FORMAT and recommends a newer version", (_, bytes) => {
  const writeRequest = assembleWriteRequest(Buffer.alloc(0), Buffer.from(bytes));
  expect(() => decodeWriteRequest(writeRequest)).toThrow(matchErrorCode("UNKNOWN_FORMAT"));
  expect(() => decodeWriteRequest(writeRequest)).toThrow(/newer version/);
});

test.each(["deletePrefix", "putSequential"])("if_seq on a %s is rejected, not ignored", (kind) => {
  const bytes = Buffer.from([0x12, 6, 0x0a, 4, 0x08, OPERATION_KINDS.indexOf(kind), 0x20, 5]);
  expect(() => decodeWriteBatch(bytes)).toThrow(`${kind} takes no if_seq`);
  expect(decodeWriteRequest(assembleWriteRequest(Buffer.alloc(0), bytes)).commands).toHaveLength(1);
});

test("unknown fields of results are skipped", () => {
  expect(decodeResults(Buffer.from([0x0a, 4, 0x18, 7, 0x78, 1, 0x78, 1]))).toEqual([
    { kind: "session", session: 7 },
  ]);
});

test("a batch that exceeds the limits is rejected during decoding", () => {
  let predicate = { kind: "all", children: [] };
  for (let depth = 0; depth < LIMITS.predicateDepth; depth++)
    predicate = { kind: "all", children: [predicate] };
  const encodeTransaction = (branches) =>
    encodeCommand({ kind: "transaction", branches, withRecords: false });
  const oversized = [
    [encodeTransaction([{ predicate, operations: [] }])],
    Array(LIMITS.batchElements / 1000 + 1).fill(encodeTransaction(Array(1000).fill({ operations: [] }))),
    Array(LIMITS.batchCommands + 1).fill(
      encodeCommand(createSingleOperationCommand({ kind: "get", key: "" })),
    ),
  ];
  for (const commands of oversized) {
    expect(() => decodeWriteBatch(assembleWriteBatch(undefined, commands))).toThrow(
      matchErrorCode("LIMIT_EXCEEDED"),
    );
  }
});

test("a client cannot bypass validation by combining a command of a later cluster version with a permitted command", () => {
  const [setClusterVersion, openSession] = ["7002", "1a00"];
  const batch = Buffer.from(`1204${setClusterVersion}${openSession}`, "hex");
  expect(() => decodeWriteBatch(batch)).toThrow(matchErrorCode("INVALID_ARGUMENT"));
  // Release 0.1.0 logged commands with several kinds, and those must still replay.
  const logged = assembleWriteRequest(Buffer.alloc(0), Buffer.from(`12042001${openSession}`, "hex"));
  expect(decodeWriteRequest(logged).commands).toEqual([{ kind: "openSession" }]);
});
