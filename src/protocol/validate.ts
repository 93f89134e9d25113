import { unreachable } from "../common/assert.ts";
import { MetaError } from "../common/errors.ts";
import type { Command, Lifetime, Operation, Predicate, Transaction } from "./commands.ts";
import { isValidUtf8, type Key } from "./key.ts";
import { checkLimit, MAX_UINT64 } from "./limits.ts";

/** The length of the suffix that a sequential put appends: 21 digits in groups of three, with separators. */
const SEQUENTIAL_SUFFIX_BYTES = 27;

/** Throws INVALID_ARGUMENT, LIMIT_EXCEEDED or PERMISSION_DENIED unless a client may send this command. */
export function validateCommand(command: Command): void {
  switch (command.kind) {
    case "transaction":
      checkTransaction(command);
      break;
    case "openSession":
      break;
    case "closeSession":
      checkInteger(command.session, "a session id");
      break;
    case "grantLease":
      checkInteger(command.ttlMs, "a lease's time to live in ms", 1);
      checkLimit(command.ttlMs, "maxLeaseTtlMs");
      break;
    case "renewLease":
    case "revokeLease":
      checkInteger(command.lease, "a lease id");
      break;
    case "acquire":
      validateKey(command.key);
      checkInteger(command.lease, "a lease id");
      checkInteger(command.permits, "the number of permits", 1);
      checkLimit(command.permits, "permits");
      checkLimit(command.value.length, "lockValueBytes");
      break;
    case "release":
      validateKey(command.key);
      checkInteger(command.ticket, "a ticket");
      break;
    case "setFeature":
      if (!command.feature.isWellFormed())
        throw createInvalidArgumentError("a feature's name must be valid Unicode text.");
      checkLimit(Buffer.byteLength(command.feature), "featureNameBytes");
      break;
    case "noteDigest":
    case "newEpoch":
    case "setClusterVersion":
    case "refuse":
      throw new MetaError(
        "PERMISSION_DENIED",
        `only the cluster's own members may log ${command.kind}. Remove the command from the batch.`,
      );
    default:
      unreachable(command);
  }
}

/** Also used for the keys and prefixes of reads and watches. */
export function validateKey(key: Key): void {
  checkLimit(key.length, "keyBytes");
  if (!isValidUtf8(key))
    throw createInvalidArgumentError("a key is not valid UTF-8. Encode binary keys as text, such as hex.");
}

/**
 * Whether `command` can increase the stored data. Sessions and leases are exempt: they are small and bounded, and a
 * client needs them in order to delete data.
 */
export function addsData(command: Command): boolean {
  if (command.kind !== "transaction") return command.kind === "acquire";
  return command.branches.some(({ operations }) => operations.some(storesRecord));
}

function storesRecord({ kind }: Operation): boolean {
  return kind === "put" || kind === "increment" || kind === "putSequential";
}

interface TransactionSize {
  bytes: number;
  conditionCount: number;
}

function checkTransaction({ branches }: Transaction): void {
  checkLimit(branches.length, "branches");
  const size: TransactionSize = { bytes: 0, conditionCount: 0 };
  let operationCount = 0;
  for (const { predicate, operations } of branches) {
    if (predicate !== undefined) checkPredicate(predicate, 1, size);
    checkLimit((operationCount += operations.length), "operations");
    for (const operation of operations) size.bytes += checkOperation(operation);
  }
  checkLimit(size.bytes, "transactionBytes");
}

function checkPredicate(predicate: Predicate, depth: number, size: TransactionSize): void {
  checkLimit(depth, "predicateDepth");
  checkLimit(++size.conditionCount, "conditions");
  if ("children" in predicate) {
    for (const child of predicate.children) checkPredicate(child, depth + 1, size);
    return;
  }
  validateKey(predicate.key);
  size.bytes += predicate.key.length;
  if (predicate.kind === "holdsLock") checkInteger(predicate.token, "a fencing token");
  else if (predicate.kind === "value") size.bytes += predicate.given.length;
  else checkUint64(predicate.given, "a condition's number");
}

/** Returns the total size of the operation's keys and value. */
function checkOperation(operation: Operation): number {
  const { key } = operation;
  validateKey(key);
  switch (operation.kind) {
    case "get":
    case "deletePrefix":
      return key.length;
    case "put":
      checkUint64(operation.ifSeq, "a seq");
      return key.length + checkStoredValue(operation);
    case "delete":
      checkUint64(operation.ifSeq, "a seq");
      return key.length;
    case "increment":
      checkUint64(operation.ifSeq, "a seq");
      checkUint64(operation.floor, "a counter's floor");
      if (BigInt.asIntN(64, operation.delta) !== operation.delta) {
        throw createInvalidArgumentError(
          `an increment must be from -2^63 to 2^63-1, not ${operation.delta}.`,
        );
      }
      return key.length;
    case "putSequential":
      validateKey(operation.counterKey);
      checkLimit(key.length + SEQUENTIAL_SUFFIX_BYTES, "keyBytes");
      return key.length + operation.counterKey.length + checkStoredValue(operation);
    default:
      return unreachable(operation);
  }
}

function checkStoredValue({ value, ttlMs, expireAt, lease }: Lifetime & { value: Buffer }): number {
  checkLimit(value.length, "valueBytes");
  checkUint64(ttlMs, "a time to live");
  checkUint64(expireAt, "an expiry time");
  if (lease !== undefined) checkInteger(lease, "a lease id");
  return value.length;
}

function checkUint64(value: bigint | undefined, description: string): void {
  if (value !== undefined && (value < 0n || value > MAX_UINT64)) {
    throw createInvalidArgumentError(`${description} must be from 0 to 2^64-1, not ${value}.`);
  }
}

function checkInteger(value: number, description: string, min = 0): void {
  if (!Number.isSafeInteger(value) || value < min) {
    throw createInvalidArgumentError(
      `${description} must be an integer from ${min} to 2^53-1, not ${value}.`,
    );
  }
}

function createInvalidArgumentError(message: string): MetaError {
  return new MetaError("INVALID_ARGUMENT", message);
}
