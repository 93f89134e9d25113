import { unreachable } from "../../common/assert.ts";
import { parseErrorCode } from "../../common/errors.ts";
import type { Key } from "../key.ts";
import type { CommandResult, KvRecord, OperationResult, Refusal } from "../results.ts";
import {
  COMMAND_RESULT,
  LEASE,
  OPERATION_KINDS,
  OPERATION_RESULT,
  PLACE,
  RECORD,
  REFUSAL,
  TRANSACTION_RESULT,
  WRITE_RESULTS,
} from "./tags.ts";
import { decodeMessage, ProtobufReader, ProtobufWriter, NO_BYTES, createUnknownFormatError } from "./wire.ts";

/** A `WriteResults` message. */
export function encodeResults(results: readonly CommandResult[]): Buffer {
  const writer = new ProtobufWriter();
  for (const result of results) {
    writeResult(writer.beginMessage(WRITE_RESULTS.results), result);
    writer.endMessage();
  }
  return writer.finish();
}

/** Values are views of `bytes`. */
export function decodeResults(bytes: Buffer): CommandResult[] {
  return decodeMessage(new ProtobufReader(bytes), readResults);
}

/** Writes `record`, if defined, as a `Record` field of the current message. */
export function writeRecord(writer: ProtobufWriter, tag: number, record: KvRecord | undefined): void {
  if (record === undefined) return;
  writer.beginMessage(tag).writeNumber(RECORD.seq, record.seq).writeBytes(RECORD.value, record.value);
  writer
    .writeOptionalBigint(RECORD.expireAt, record.expireAt)
    .writeOptionalNumber(RECORD.proposedAtMs, record.proposedAtMs);
  writer.writeOptionalNumber(RECORD.lease, record.lease).endMessage();
}

/** A callback for `ProtobufReader.readMessage`. */
export function readRecord(reader: ProtobufReader): KvRecord {
  let seq = 0;
  let value = NO_BYTES;
  let expireAt, proposedAtMs, lease;
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === RECORD.seq) seq = reader.readNumber();
    else if (tag === RECORD.value) value = reader.readBytes();
    else if (tag === RECORD.proposedAtMs) proposedAtMs = reader.readNumber();
    else if (tag === RECORD.expireAt) expireAt = reader.readBigint();
    else if (tag === RECORD.lease) lease = reader.readNumber();
    else reader.skipField(tag);
  }
  return { seq, value, expireAt, proposedAtMs, lease };
}

function writeResult(writer: ProtobufWriter, result: CommandResult): void {
  switch (result.kind) {
    case "transaction":
      if (result.branch === 0 && result.results.length === 1) {
        writeOperationResults(writer, COMMAND_RESULT.operation, result.results);
        break;
      }
      writer
        .beginMessage(COMMAND_RESULT.transaction)
        .writeOptionalNumber(TRANSACTION_RESULT.branch, result.branch);
      writeOperationResults(writer, TRANSACTION_RESULT.results, result.results);
      writer.endMessage();
      break;
    case "session":
      writer.writeOptionalNumber(COMMAND_RESULT.session, result.session);
      break;
    case "lease":
      writer
        .beginMessage(COMMAND_RESULT.lease)
        .writeNumber(LEASE.lease, result.lease)
        .writeNumber(LEASE.ttlMs, result.ttlMs)
        .endMessage();
      break;
    case "acquire":
      writer.beginMessage(COMMAND_RESULT.acquire).writeOptionalNumber(PLACE.ticket, result.ticket);
      writer.writeOptionalNumber(PLACE.token, result.token).endMessage();
      break;
    case "done":
      writer.beginMessage(COMMAND_RESULT.done).endMessage();
      break;
    case "refused":
      writeRefusal(writer, COMMAND_RESULT.refused, result);
      break;
    default:
      unreachable(result);
  }
}

function writeOperationResults(
  writer: ProtobufWriter,
  tag: number,
  results: readonly OperationResult[],
): void {
  for (const result of results) {
    writer.beginMessage(tag).writeNumber(OPERATION_RESULT.kind, OPERATION_KINDS.indexOf(result.kind));
    switch (result.kind) {
      case "get":
        writeRecord(writer, OPERATION_RESULT.current, result.record);
        break;
      case "put":
        writer
          .writeBoolean(OPERATION_RESULT.applied, result.applied)
          .writeNumber(OPERATION_RESULT.seq, result.seq);
        if (result.key !== undefined) writer.writeKey(OPERATION_RESULT.key, result.key);
        writeRecord(writer, OPERATION_RESULT.previous, result.previous);
        writeRecord(writer, OPERATION_RESULT.current, result.current);
        break;
      case "delete":
        writer.writeBoolean(OPERATION_RESULT.applied, result.applied);
        writeRecord(writer, OPERATION_RESULT.previous, result.previous);
        break;
      case "deletePrefix":
        writer.writeNumber(OPERATION_RESULT.count, result.count);
        break;
      case "increment":
        writer
          .writeNumber(OPERATION_RESULT.seq, result.afterSeq)
          .writeNumber(OPERATION_RESULT.beforeSeq, result.beforeSeq);
        writer
          .writeBigint(OPERATION_RESULT.before, result.before)
          .writeBigint(OPERATION_RESULT.after, result.after);
        break;
      default:
        unreachable(result);
    }
    writer.endMessage();
  }
}

function readResults(reader: ProtobufReader): CommandResult[] {
  const results: CommandResult[] = [];
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === WRITE_RESULTS.results) results.push(reader.readMessage(readResult));
    else reader.skipField(tag);
  }
  return results;
}

function readResult(reader: ProtobufReader): CommandResult {
  let result: CommandResult | undefined;
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === COMMAND_RESULT.operation)
      result = { kind: "transaction", branch: 0, results: [reader.readMessage(readOperationResult)] };
    else if (tag === COMMAND_RESULT.transaction) result = reader.readMessage(readTransactionResult);
    else if (tag === COMMAND_RESULT.session) result = { kind: "session", session: reader.readNumber() };
    else if (tag === COMMAND_RESULT.lease) result = reader.readMessage(readLease);
    else if (tag === COMMAND_RESULT.acquire) result = reader.readMessage(readAcquireResult);
    else if (tag === COMMAND_RESULT.done) result = reader.readMessage(readDone);
    else if (tag === COMMAND_RESULT.refused) result = reader.readMessage(readRefusal);
    else reader.skipField(tag);
  }
  if (result === undefined) throw createUnknownFormatError("the kind of a command's result");
  return result;
}

function readTransactionResult(reader: ProtobufReader): CommandResult {
  const result: CommandResult = { kind: "transaction", branch: undefined, results: [] };
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === TRANSACTION_RESULT.results) result.results.push(reader.readMessage(readOperationResult));
    else if (tag === TRANSACTION_RESULT.branch) result.branch = reader.readNumber();
    else reader.skipField(tag);
  }
  return result;
}

function readLease(reader: ProtobufReader): CommandResult {
  const result: CommandResult = { kind: "lease", lease: 0, ttlMs: 0 };
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === LEASE.lease) result.lease = reader.readNumber();
    else if (tag === LEASE.ttlMs) result.ttlMs = reader.readNumber();
    else reader.skipField(tag);
  }
  return result;
}

function readAcquireResult(reader: ProtobufReader): CommandResult {
  const result: CommandResult = { kind: "acquire", ticket: undefined, token: undefined };
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === PLACE.ticket) result.ticket = reader.readNumber();
    else if (tag === PLACE.token) result.token = reader.readNumber();
    else reader.skipField(tag);
  }
  return result;
}

function readDone(reader: ProtobufReader): CommandResult {
  while (reader.hasNextField) reader.skipField(reader.readTag());
  return { kind: "done" };
}

export function writeRefusal(writer: ProtobufWriter, tag: number, refusal: Omit<Refusal, "kind">): void {
  const { code, message, reason } = refusal;
  writer.beginMessage(tag).writeString(REFUSAL.code, code).writeString(REFUSAL.message, message);
  if (reason) {
    writer.writeString(REFUSAL.reason, reason.id);
    for (const argument of reason.arguments) writer.writeOptionalNumber(REFUSAL.arguments, argument);
  }
  writer.endMessage();
}

export function readRefusal(reader: ProtobufReader): Refusal {
  let codeName = "";
  let message = "";
  let reasonId = "";
  const reasonArguments: number[] = [];
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === REFUSAL.code) codeName = reader.readString();
    else if (tag === REFUSAL.message) message = reader.readString();
    else if (tag === REFUSAL.reason) reasonId = reader.readString();
    else if (tag === REFUSAL.arguments) reasonArguments.push(reader.readNumber());
    else reader.skipField(tag);
  }
  const reason = reasonId ? { id: reasonId, arguments: reasonArguments } : undefined;
  return { kind: "refused", code: parseErrorCode(codeName) ?? "UNKNOWN_FORMAT", message, reason };
}

function readOperationResult(reader: ProtobufReader): OperationResult {
  let kindNumber = 0;
  let applied = false;
  let seq = 0;
  let count = 0;
  let beforeSeq = 0;
  let before = 0n;
  let after = 0n;
  let key: Key | undefined;
  let previous, current;
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === OPERATION_RESULT.kind) kindNumber = reader.readNumber();
    else if (tag === OPERATION_RESULT.applied) applied = reader.readBoolean();
    else if (tag === OPERATION_RESULT.seq) seq = reader.readNumber();
    else if (tag === OPERATION_RESULT.key) key = reader.readKey();
    else if (tag === OPERATION_RESULT.previous) previous = reader.readMessage(readRecord);
    else if (tag === OPERATION_RESULT.current) current = reader.readMessage(readRecord);
    else if (tag === OPERATION_RESULT.count) count = reader.readNumber();
    else if (tag === OPERATION_RESULT.beforeSeq) beforeSeq = reader.readNumber();
    else if (tag === OPERATION_RESULT.before) before = reader.readBigint();
    else if (tag === OPERATION_RESULT.after) after = reader.readBigint();
    else reader.skipField(tag);
  }
  const kind = OPERATION_KINDS[kindNumber];
  switch (kind) {
    case "put":
      return { kind, applied, seq, key, previous, current };
    case "get":
      return { kind, record: current };
    case "delete":
      return { kind, applied, previous };
    case "deletePrefix":
      return { kind, count };
    case "increment":
      return { kind, beforeSeq, before, afterSeq: seq, after };
    default:
      throw createUnknownFormatError(`an operation's result of kind ${kindNumber}`);
  }
}
