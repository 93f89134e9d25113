import { unreachable } from "../../common/assert.ts";
import type {
  Author,
  Command,
  Lifetime,
  Operation,
  Predicate,
  RetryId,
  WriteRequest,
  Transaction,
  WriteBatch,
} from "../commands.ts";
import { writeRefusal } from "./result-codec.ts";
import {
  ACQUIRE,
  AUTHOR,
  BRANCH,
  COMMAND,
  COMPARISONS,
  OPERATION,
  OPERATION_KINDS,
  PREDICATE,
  PREDICATE_KINDS,
  RELEASE,
  RETRY_ID,
  SET_FEATURE,
  SUBMISSION,
  TRANSACTION,
  WRITE_BATCH,
} from "./tags.ts";
import { ProtobufWriter } from "./wire.ts";

// The encoders do not validate: pass commands through `validateCommand` first.

/** Encodes `command` as a field of a `WriteBatch`. The result's length is the size that it adds to the batch. */
export function encodeCommand(command: Command): Buffer {
  const writer = new ProtobufWriter();
  writeCommand(writer, command);
  return writer.finish();
}

/** Encodes a `WriteBatch` from the outputs of `encodeCommand`. */
export function assembleWriteBatch(retry: RetryId | undefined, commands: readonly Buffer[]): Buffer {
  const writer = new ProtobufWriter();
  writeRetryId(writer, retry);
  return Buffer.concat([writer.finish(), ...commands]);
}

export function encodeWriteBatch(batch: WriteBatch): Buffer {
  const writer = new ProtobufWriter();
  writeBatch(writer, batch);
  return writer.finish();
}

/** Encodes the `author` argument of `assembleWriteRequest`. Call once per connection. */
export function encodeAuthor({ user, address }: Author): Buffer {
  return new ProtobufWriter().writeString(AUTHOR.user, user).writeString(AUTHOR.address, address).finish();
}

/** `batch` is a length-delimited field, so its bytes cannot override the author. */
export function assembleWriteRequest(author: Buffer, batch: Buffer): Buffer {
  return new ProtobufWriter()
    .writeBytes(SUBMISSION.author, author)
    .writeBytes(SUBMISSION.batch, batch)
    .finish();
}

export function encodeWriteRequest(writeRequest: WriteRequest): Buffer {
  const { user, address } = writeRequest.author;
  const writer = new ProtobufWriter();
  writer
    .beginMessage(SUBMISSION.author)
    .writeString(AUTHOR.user, user)
    .writeString(AUTHOR.address, address)
    .endMessage();
  writeBatch(writer.beginMessage(SUBMISSION.batch), writeRequest);
  return writer.endMessage().finish();
}

function writeBatch(writer: ProtobufWriter, { retry, commands }: WriteBatch): void {
  writeRetryId(writer, retry);
  for (const command of commands) writeCommand(writer, command);
}

function writeRetryId(writer: ProtobufWriter, retry: RetryId | undefined): void {
  if (retry === undefined) return;
  writer
    .beginMessage(WRITE_BATCH.retry)
    .writeNumber(RETRY_ID.session, retry.session)
    .writeNumber(RETRY_ID.number, retry.number);
  writer.writeNumber(RETRY_ID.answeredBelow, retry.firstPendingSequence).endMessage();
}

function writeCommand(writer: ProtobufWriter, command: Command): void {
  writer.beginMessage(WRITE_BATCH.commands);
  switch (command.kind) {
    case "transaction":
      writeTransaction(writer, command);
      break;
    case "openSession":
    case "noteDigest":
    case "newEpoch":
      writer.beginMessage(COMMAND[command.kind]).endMessage();
      break;
    case "closeSession":
      writer.writeOptionalNumber(COMMAND.closeSession, command.session);
      break;
    case "grantLease":
      writer.writeOptionalNumber(COMMAND.grantLease, command.ttlMs);
      break;
    case "renewLease":
    case "revokeLease":
      writer.writeOptionalNumber(COMMAND[command.kind], command.lease);
      break;
    case "acquire":
      writer
        .beginMessage(COMMAND.acquire)
        .writeKey(ACQUIRE.key, command.key)
        .writeNumber(ACQUIRE.lease, command.lease);
      writer.writeNumber(ACQUIRE.permits, command.permits).writeBytes(ACQUIRE.value, command.value);
      writer.writeBoolean(ACQUIRE.wait, command.wait).endMessage();
      break;
    case "release":
      writer
        .beginMessage(COMMAND.release)
        .writeKey(RELEASE.key, command.key)
        .writeNumber(RELEASE.ticket, command.ticket)
        .endMessage();
      break;
    case "setFeature":
      writer.beginMessage(COMMAND.setFeature).writeString(SET_FEATURE.feature, command.feature);
      writer.writeBoolean(SET_FEATURE.enabled, command.enabled).endMessage();
      break;
    case "setClusterVersion":
      writer.writeOptionalNumber(COMMAND.setClusterVersion, command.version);
      break;
    case "refuse":
      writeRefusal(writer, COMMAND.refuse, command);
      break;
    default:
      unreachable(command);
  }
  writer.endMessage();
}

function writeTransaction(writer: ProtobufWriter, { branches, withRecords }: Transaction): void {
  const onlyBranch = branches.length === 1 && !withRecords ? branches[0] : undefined;
  if (onlyBranch?.operations.length === 1 && onlyBranch.predicate === undefined) {
    writeOperations(writer, COMMAND.operation, onlyBranch.operations);
    return;
  }
  writer.beginMessage(COMMAND.transaction);
  for (const { predicate, operations } of branches) {
    writer.beginMessage(TRANSACTION.branches);
    if (predicate !== undefined) writePredicate(writer, BRANCH.predicate, predicate);
    writeOperations(writer, BRANCH.operations, operations);
    writer.endMessage();
  }
  writer.writeBoolean(TRANSACTION.withRecords, withRecords).endMessage();
}

function writePredicate(writer: ProtobufWriter, tag: number, predicate: Predicate): void {
  writer.beginMessage(tag).writeNumber(PREDICATE.kind, PREDICATE_KINDS.indexOf(predicate.kind));
  if ("children" in predicate) {
    for (const child of predicate.children) writePredicate(writer, PREDICATE.children, child);
  } else if (predicate.kind === "holdsLock") {
    writer.writeKey(PREDICATE.key, predicate.key).writeNumber(PREDICATE.number, predicate.token);
  } else {
    writer
      .writeKey(PREDICATE.key, predicate.key)
      .writeNumber(PREDICATE.comparison, COMPARISONS.indexOf(predicate.comparison));
    if (predicate.kind === "value") writer.writeBytes(PREDICATE.value, predicate.given);
    else writer.writeBigint(PREDICATE.number, predicate.given);
  }
  writer.endMessage();
}

function writeOperations(writer: ProtobufWriter, tag: number, operations: readonly Operation[]): void {
  for (const operation of operations) {
    writer
      .beginMessage(tag)
      .writeNumber(OPERATION.kind, OPERATION_KINDS.indexOf(operation.kind))
      .writeKey(OPERATION.key, operation.key);
    switch (operation.kind) {
      case "get":
      case "deletePrefix":
        break;
      case "put":
        writer
          .writeBytes(OPERATION.value, operation.value)
          .writeOptionalBigint(OPERATION.ifSeq, operation.ifSeq);
        writeLifetime(writer, operation);
        break;
      case "delete":
        writer.writeOptionalBigint(OPERATION.ifSeq, operation.ifSeq);
        break;
      case "increment":
        writer.writeOptionalBigint(OPERATION.ifSeq, operation.ifSeq);
        writer.writeBigint(OPERATION.delta, operation.delta).writeBigint(OPERATION.floor, operation.floor);
        break;
      case "putSequential":
        writeLifetime(writer.writeBytes(OPERATION.value, operation.value), operation);
        writer.writeKey(OPERATION.counterKey, operation.counterKey);
        break;
      default:
        unreachable(operation);
    }
    writer.endMessage();
  }
}

function writeLifetime(writer: ProtobufWriter, { ttlMs, expireAt, lease }: Lifetime): void {
  writer.writeOptionalBigint(OPERATION.ttlMs, ttlMs).writeOptionalBigint(OPERATION.expireAt, expireAt);
  writer.writeOptionalNumber(OPERATION.lease, lease);
}
