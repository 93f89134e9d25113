import { MetaError } from "../common/errors.ts";

const KIB = 1024;
const MIB = 1024 * KIB;

export const MAX_UINT64 = 2n ** 64n - 1n;

/**
 * The limits on writes. Those that the state machine enforces determine the result of a log entry, so all members must
 * use equal values: change one only for a new cluster version, and keep the old value for earlier versions.
 */
export const LIMITS = {
  keyBytes: 64 * KIB,
  /** Equals the maximum size of a Databend message. */
  valueBytes: 32 * MIB,
  /** The keys and values of one transaction together. */
  transactionBytes: 33 * MIB,
  /** This limit and the next two apply per transaction, summed over its branches. */
  operations: 100_000,
  conditions: 100_000,
  branches: 100_000,
  predicateDepth: 64,

  /** One encoded write batch. Any one valid command fits. */
  batchBytes: 48 * MIB,
  batchCommands: 16_384,
  /** Branches, conditions and operations in one write batch. */
  batchElements: 500_000,

  maxLeaseTtlMs: 365 * 24 * 60 * 60 * 1000,
  permits: 100_000,
  lockValueBytes: 64 * KIB,
  featureNameBytes: 256,

  // The state machine enforces the remaining limits, because they depend on the stored data.
  /** The records that one transaction returns: enough for the largest value to replace another. */
  resultBytes: 65 * MIB,
  /** After a batch's results exceed this size, its remaining transactions are rejected with OVERLOADED. */
  batchResultBytes: 8 * MIB,
  /** The resulting upper bound on the encoded results of one batch. */
  replyBytes: 96 * MIB,
  /** The stored records that one transaction reads, replaces or deletes, each with `recordOverheadBytes`. */
  accessedBytes: 256 * MIB,
  recordOverheadBytes: 256,
  sessions: 10_000,
  /** The total size of the results that all sessions store for retries. */
  sessionBytes: 128 * MIB,
  leases: 100_000,
  /** The names and values of all holders and waiters, each with `recordOverheadBytes`. */
  lockBytes: 32 * MIB,
  features: 1024,
} as const;

const LIMIT_DESCRIPTIONS = {
  keyBytes: ["bytes in a key", "Use a shorter key."],
  valueBytes: ["bytes in a value", "Split the value over several keys."],
  transactionBytes: ["bytes of keys and values in a transaction", "Split the transaction."],
  operations: ["operations in a transaction", "Split the transaction."],
  conditions: ["conditions in a transaction", "Split the transaction."],
  branches: ["branches in a transaction", "Split the transaction."],
  predicateDepth: ["levels of nested conditions", "Flatten the conditions."],
  batchBytes: ["bytes in a write batch", "Send smaller batches."],
  batchCommands: ["commands in a write batch", "Send smaller batches."],
  batchElements: ["branches, conditions and operations in a write batch", "Send smaller batches."],
  maxLeaseTtlMs: ["ms of lease TTL", "Use a shorter TTL and renew the lease."],
  permits: ["permits", "Request fewer permits."],
  lockValueBytes: ["bytes in a lock's value", "Store the data under a key instead."],
  featureNameBytes: ["bytes in a feature's name", "Use a shorter name."],
  resultBytes: ["bytes of records in a transaction's results", "Split the transaction."],
  accessedBytes: [
    "bytes of stored records read, replaced or deleted by one transaction",
    "Split the transaction, or use narrower prefixes.",
  ],
  leases: ["leases", "Revoke unused leases, or share one lease between keys."],
  lockBytes: ["bytes for all holders and waiters of locks", "Release unused locks."],
  features: ["enabled features", "Disable unused features."],
} as const;

export type LimitName = keyof typeof LIMIT_DESCRIPTIONS;

/** Throws LIMIT_EXCEEDED if `amount` is above the limit. */
export function checkLimit(amount: number, limit: LimitName): void {
  if (amount <= LIMITS[limit]) return;
  throw new MetaError("LIMIT_EXCEEDED", describeExceededLimit(amount, limit));
}

export function describeExceededLimit(amount: number, limit: LimitName): string {
  const [unit, remedy] = LIMIT_DESCRIPTIONS[limit];
  return `the limit is ${LIMITS[limit]} ${unit}, and the request needs at least ${amount}. ${remedy}`;
}
