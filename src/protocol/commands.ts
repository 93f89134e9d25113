import type { ErrorCode } from "../common/errors.ts";
import type { Key } from "./key.ts";

export type Comparison = "eq" | "ne" | "lt" | "le" | "gt" | "ge";

/** A condition means `stored <comparison> given`. With no children, both `all` and `any` are true. */
export type Predicate =
  | { kind: "all" | "any"; children: Predicate[] }
  | { kind: "seq" | "keysWithPrefix"; key: Key; comparison: Comparison; given: bigint }
  | { kind: "value"; key: Key; comparison: Comparison; given: Buffer }
  /** True if the request that was granted this fencing token still holds the lock `key`. */
  | { kind: "holdsLock"; key: Key; token: number };

/** When a record expires. `ttlMs` takes precedence over `expireAt`, which is in ms if above 1e11, else in seconds. */
export interface Lifetime {
  ttlMs?: bigint | undefined;
  expireAt?: bigint | undefined;
  lease?: number | undefined;
}

export type Operation =
  | { kind: "get"; key: Key }
  | ({ kind: "put"; key: Key; value: Buffer; ifSeq?: bigint | undefined } & Lifetime)
  | { kind: "delete"; key: Key; ifSeq?: bigint | undefined }
  | { kind: "deletePrefix"; key: Key }
  | { kind: "increment"; key: Key; delta: bigint; floor: bigint; ifSeq?: bigint | undefined }
  | ({ kind: "putSequential"; key: Key; counterKey: Key; value: Buffer } & Lifetime);

export interface Branch {
  /** An absent predicate is true. */
  predicate?: Predicate | undefined;
  operations: Operation[];
}

/** The common representation of a write from any API. Each command is atomic. */
export type Command =
  /** Runs the first branch whose predicate is true. With `withRecords`, puts and deletes also return their records. */
  | { kind: "transaction"; branches: Branch[]; withRecords: boolean }
  | { kind: "openSession" }
  | { kind: "closeSession"; session: number }
  | { kind: "grantLease"; ttlMs: number }
  | { kind: "renewLease"; lease: number }
  | { kind: "revokeLease"; lease: number }
  /** Acquires one of the `permits` permits of the lock `key`, or queues for one. A mutex has one permit. */
  | { kind: "acquire"; key: Key; lease: number; permits: number; value: Buffer; wait: boolean }
  /** Releases a held permit, or cancels a queued request. */
  | { kind: "release"; key: Key; ticket: number }
  | { kind: "setFeature"; feature: string; enabled: boolean }
  /** Logged by members only: every member records a digest checkpoint at this entry. */
  | { kind: "noteDigest" }
  /** Logged by members only, after a restore or a forced recovery: advances the counters for seqs, tokens and ids. */
  | { kind: "newEpoch" }
  /** Logged by the leader only: raises the cluster version. A version at or below the current one changes nothing. */
  | { kind: "setClusterVersion"; version: number }
  /** Logged by members only, instead of an invalid or forbidden command, so that a retry gets the same result. */
  | { kind: "refuse"; code: ErrorCode; message: string };

/** The sender of a write, as recorded in the log. `user` is empty if no users are configured. */
export interface Author {
  readonly user: string;
  readonly address: string;
}

/** Makes a write request exactly-once: a retry with the same `number` returns the first results and changes nothing. */
export interface RetryId {
  readonly session: number;
  /**
   * The batch's sequence number, from 1. A batch that precedes a pending earlier batch gets UNAVAILABLE and must be
   * resent.
   */
  readonly number: number;
  /** The client needs no results for sequence numbers below this value, so the session may delete them. */
  readonly firstPendingSequence: number;
}

/** Commands that one caller sent together. They run in order, and each has its own result. */
export interface WriteBatch {
  readonly retry?: RetryId | undefined;
  readonly commands: readonly Command[];
}

/** A batch with its author, as stored in the log: the `Submission` message of data.proto. */
export interface WriteRequest extends WriteBatch {
  readonly author: Author;
}

export type Transaction = Extract<Command, { kind: "transaction" }>;

/** Creates a transaction that runs `operation` unconditionally. */
export function createSingleOperationCommand(operation: Operation): Transaction {
  return {
    kind: "transaction",
    branches: [{ predicate: undefined, operations: [operation] }],
    withRecords: false,
  };
}
