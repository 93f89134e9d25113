import { MetaError } from "../../common/errors.ts";
import { MAX_CLUSTER_VERSION } from "../cluster-version.ts";
import {
  type Author,
  type Branch,
  type Command,
  type Operation,
  type Predicate,
  type RetryId,
  createSingleOperationCommand,
  type WriteRequest,
  type WriteBatch,
} from "../commands.ts";
import type { Key } from "../key.ts";
import { checkLimit } from "../limits.ts";
import { readRefusal } from "./result-codec.ts";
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
import {
  decodeMessage,
  ProtobufReader,
  NO_BYTES,
  createUnknownFieldError,
  createUnknownFormatError,
} from "./wire.ts";

// Unknown fields are rejected, never skipped: a member that ignored a field would diverge from its peers.

const NO_KEY = "" as Key;

/** Enforces limits while decoding, so that a small message cannot expand into more objects than fit in memory. */
class CommandReader extends ProtobufReader {
  depth = 0;
  #elementCount = 0;
  readonly #enforcesLimits: boolean;

  constructor(bytes: Buffer, enforcesLimits: boolean) {
    super(bytes);
    this.#enforcesLimits = enforcesLimits;
  }

  countElement(): void {
    if (this.#enforcesLimits) checkLimit(++this.#elementCount, "batchElements");
  }

  /**
   * Rejects an `ifSeq` that `kind` would ignore, which would make the write unconditional. Logged commands are exempt.
   */
  checkNoIfSeq(kind: string, ifSeq: bigint | undefined): void {
    if (!this.#enforcesLimits || ifSeq === undefined) return;
    throw new MetaError(
      "INVALID_ARGUMENT",
      `${kind} takes no if_seq. Guard it with a transaction's predicate.`,
    );
  }

  /**
   * A client's bytes are logged unchanged, but only the last kind of a command is validated. An earlier kind could be
   * one that the cluster version does not allow, which would stop the members of an older release.
   */
  checkRepeatedKindIsAllowed(): void {
    if (!this.#enforcesLimits) return;
    throw new MetaError(
      "INVALID_ARGUMENT",
      "a command has more than one kind. Set exactly one field of `Command.kind`.",
    );
  }

  checkCommandCount(count: number): void {
    if (this.#enforcesLimits) checkLimit(count, "batchCommands");
  }
}

/** Decodes bytes from a client. Values are views of `bytes`. Each command still needs `validateCommand`. */
export function decodeWriteBatch(bytes: Buffer): WriteBatch {
  checkLimit(bytes.length, "batchBytes");
  return decodeMessage(new CommandReader(bytes, true), readBatch);
}

/**
 * Decodes bytes from the log without the batch limits, because the log must always replay. Values are views of `bytes`.
 */
export function decodeWriteRequest(bytes: Buffer): WriteRequest {
  return decodeMessage(new CommandReader(bytes, false), readWriteRequest);
}

function readWriteRequest(reader: CommandReader): WriteRequest {
  let author: Author = { user: "", address: "" };
  let batch: WriteBatch | undefined;
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === SUBMISSION.author) author = reader.readMessage(readAuthor);
    else if (tag === SUBMISSION.batch) batch = reader.readMessage(readBatch);
    else throw createUnknownFieldError(tag, "a write request");
  }
  return { author, retry: batch?.retry, commands: batch?.commands ?? [] };
}

function readAuthor(reader: CommandReader): Author {
  const author = { user: "", address: "" };
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === AUTHOR.user) author.user = reader.readString();
    else if (tag === AUTHOR.address) author.address = reader.readString();
    else throw createUnknownFieldError(tag, "an author");
  }
  return author;
}

function readBatch(reader: CommandReader): WriteBatch {
  let retry: RetryId | undefined;
  const commands: Command[] = [];
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === WRITE_BATCH.commands)
      reader.checkCommandCount(commands.push(reader.readMessage(readCommand)));
    else if (tag === WRITE_BATCH.retry) retry = reader.readMessage(readRetryId);
    else throw createUnknownFieldError(tag, "a write batch");
  }
  return { retry, commands };
}

function readRetryId(reader: CommandReader): RetryId {
  let session = 0;
  let number = 0;
  let firstPendingSequence = 0;
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === RETRY_ID.session) session = reader.readNumber();
    else if (tag === RETRY_ID.number) number = reader.readNumber();
    else if (tag === RETRY_ID.answeredBelow) firstPendingSequence = reader.readNumber();
    else throw createUnknownFieldError(tag, "a retry id");
  }
  if (Math.max(session, number, firstPendingSequence) > Number.MAX_SAFE_INTEGER) {
    throw new MetaError("INVALID_ARGUMENT", "a retry id is out of range. Keep its numbers below 2^53.");
  }
  return { session, number, firstPendingSequence };
}

function readCommand(reader: CommandReader): Command {
  let command: Command | undefined;
  while (reader.hasNextField) {
    const nextCommand = readCommandKind(reader, reader.readTag());
    if (command !== undefined) reader.checkRepeatedKindIsAllowed();
    command = nextCommand;
  }
  if (command === undefined) throw createInvalidKindError(0, "a command");
  return command;
}

function readCommandKind(reader: CommandReader, tag: number): Command {
  switch (tag) {
    case COMMAND.operation:
      return createSingleOperationCommand(reader.readMessage(readOperation));
    case COMMAND.transaction:
      return reader.readMessage(readTransaction);
    case COMMAND.openSession:
      reader.readMessage(readEmptyMessage);
      return { kind: "openSession" };
    case COMMAND.closeSession:
      return { kind: "closeSession", session: reader.readNumber() };
    case COMMAND.grantLease:
      return { kind: "grantLease", ttlMs: reader.readNumber() };
    case COMMAND.renewLease:
      return { kind: "renewLease", lease: reader.readNumber() };
    case COMMAND.revokeLease:
      return { kind: "revokeLease", lease: reader.readNumber() };
    case COMMAND.acquire:
      return reader.readMessage(readAcquire);
    case COMMAND.release:
      return reader.readMessage(readRelease);
    case COMMAND.setFeature:
      return reader.readMessage(readSetFeature);
    case COMMAND.noteDigest:
      reader.readMessage(readEmptyMessage);
      return { kind: "noteDigest" };
    case COMMAND.newEpoch:
      reader.readMessage(readEmptyMessage);
      return { kind: "newEpoch" };
    case COMMAND.refuse: {
      // Unknown fields are skipped, as in a result: the command has no effect other than becoming a result.
      const { code, message } = reader.readMessage(readRefusal);
      return { kind: "refuse", code, message };
    }
    case COMMAND.setClusterVersion: {
      const version = reader.readNumber();
      if (version > MAX_CLUSTER_VERSION) throw createUnknownFormatError(`cluster version ${version}`);
      return { kind: "setClusterVersion", version };
    }
    default:
      throw createUnknownFormatError(`a command of kind ${tag >>> 3}`);
  }
}

function readEmptyMessage(reader: CommandReader): void {
  if (reader.hasNextField) throw createUnknownFieldError(reader.readTag(), "a command");
}

function readAcquire(reader: CommandReader): Command {
  const command: Command = {
    kind: "acquire",
    key: NO_KEY,
    lease: 0,
    permits: 0,
    value: NO_BYTES,
    wait: false,
  };
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === ACQUIRE.key) command.key = reader.readKey();
    else if (tag === ACQUIRE.lease) command.lease = reader.readNumber();
    else if (tag === ACQUIRE.permits) command.permits = reader.readNumber();
    else if (tag === ACQUIRE.value) command.value = reader.readBytes();
    else if (tag === ACQUIRE.wait) command.wait = reader.readBoolean();
    else throw createUnknownFieldError(tag, "an acquire command");
  }
  return command;
}

function readRelease(reader: CommandReader): Command {
  const command: Command = { kind: "release", key: NO_KEY, ticket: 0 };
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === RELEASE.key) command.key = reader.readKey();
    else if (tag === RELEASE.ticket) command.ticket = reader.readNumber();
    else throw createUnknownFieldError(tag, "a release command");
  }
  return command;
}

function readSetFeature(reader: CommandReader): Command {
  const command: Command = { kind: "setFeature", feature: "", enabled: false };
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === SET_FEATURE.feature) command.feature = reader.readString();
    else if (tag === SET_FEATURE.enabled) command.enabled = reader.readBoolean();
    else throw createUnknownFieldError(tag, "a feature command");
  }
  return command;
}

function readTransaction(reader: CommandReader): Command {
  const command: Command = { kind: "transaction", branches: [], withRecords: false };
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === TRANSACTION.branches) command.branches.push(reader.readMessage(readBranch));
    else if (tag === TRANSACTION.withRecords) command.withRecords = reader.readBoolean();
    else throw createUnknownFieldError(tag, "a transaction");
  }
  return command;
}

function readBranch(reader: CommandReader): Branch {
  reader.countElement();
  const branch: Branch = { predicate: undefined, operations: [] };
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === BRANCH.operations) branch.operations.push(reader.readMessage(readOperation));
    else if (tag === BRANCH.predicate) branch.predicate = reader.readMessage(readPredicate);
    else throw createUnknownFieldError(tag, "a branch");
  }
  return branch;
}

function readPredicate(reader: CommandReader): Predicate {
  reader.countElement();
  checkLimit(++reader.depth, "predicateDepth");
  const children: Predicate[] = [];
  let kindNumber = 0;
  let comparisonNumber = 0;
  let key = NO_KEY;
  let given = 0n;
  let value = NO_BYTES;
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === PREDICATE.kind) kindNumber = reader.readNumber();
    else if (tag === PREDICATE.children) children.push(reader.readMessage(readPredicate));
    else if (tag === PREDICATE.key) key = reader.readKey();
    else if (tag === PREDICATE.comparison) comparisonNumber = reader.readNumber();
    else if (tag === PREDICATE.number) given = reader.readBigint();
    else if (tag === PREDICATE.value) value = reader.readBytes();
    else throw createUnknownFieldError(tag, "a predicate");
  }
  reader.depth--;
  const kind = PREDICATE_KINDS[kindNumber];
  const comparison = COMPARISONS[comparisonNumber];
  if (kind === undefined) throw createInvalidKindError(kindNumber, "a predicate");
  if (comparison === undefined) throw createInvalidKindError(comparisonNumber, "a comparison");
  if (kind === "all" || kind === "any") return { kind, children };
  if (kind === "holdsLock") return { kind, key, token: Number(given) };
  return kind === "value" ? { kind, key, comparison, given: value } : { kind, key, comparison, given };
}

function readOperation(reader: CommandReader): Operation {
  reader.countElement();
  let kindNumber = 0;
  let key = NO_KEY;
  let counterKey = NO_KEY;
  let value = NO_BYTES;
  let ifSeq, ttlMs, expireAt, lease;
  let delta = 0n;
  let floor = 0n;
  while (reader.hasNextField) {
    const tag = reader.readTag();
    if (tag === OPERATION.kind) kindNumber = reader.readNumber();
    else if (tag === OPERATION.key) key = reader.readKey();
    else if (tag === OPERATION.value) value = reader.readBytes();
    else if (tag === OPERATION.ifSeq) ifSeq = reader.readBigint();
    else if (tag === OPERATION.ttlMs) ttlMs = reader.readBigint();
    else if (tag === OPERATION.expireAt) expireAt = reader.readBigint();
    else if (tag === OPERATION.lease) lease = reader.readNumber();
    else if (tag === OPERATION.delta) delta = BigInt.asIntN(64, reader.readBigint());
    else if (tag === OPERATION.floor) floor = reader.readBigint();
    else if (tag === OPERATION.counterKey) counterKey = reader.readKey();
    else throw createUnknownFieldError(tag, "an operation");
  }
  const kind = OPERATION_KINDS[kindNumber];
  switch (kind) {
    case "put":
      return { kind, key, value, ifSeq, ttlMs, expireAt, lease };
    case "get":
    case "deletePrefix":
      reader.checkNoIfSeq(kind, ifSeq);
      return { kind, key };
    case "delete":
      return { kind, key, ifSeq };
    case "increment":
      return { kind, key, delta, floor, ifSeq };
    case "putSequential":
      reader.checkNoIfSeq(kind, ifSeq);
      return { kind, key, counterKey, value, ttlMs, expireAt, lease };
    case undefined:
      throw createInvalidKindError(kindNumber, "an operation");
  }
}

function createInvalidKindError(kind: number, description: string): MetaError {
  if (kind !== 0) return createUnknownFormatError(`${description} of kind ${kind}`);
  return new MetaError(
    "INVALID_ARGUMENT",
    `${description} has no kind. Set one of the kinds defined in raftmeta/v1/data.proto.`,
  );
}
