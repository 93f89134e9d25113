/**
 * At cluster version 1, sessions store the message of each refusal, so the text counts towards the digest and towards
 * the size that evicts a session. A member must store exactly what release 0.1.0 stores: never edit this file.
 */
import type { Refusal } from "../../protocol/results.ts";
import type { ReasonId } from "../command-errors.ts";

const KNOWN_CODES = new Set(
  `INVALID_ARGUMENT LIMIT_EXCEEDED UNAUTHENTICATED PERMISSION_DENIED UNAVAILABLE OVERLOADED NOT_LEADER CANCELLED
  TIMED_OUT OUTCOME_UNKNOWN DISK_FULL SESSION_EXPIRED LEASE_NOT_FOUND WATCH_INTERRUPTED HISTORY_GONE CHANGE_REFUSED
  VERSION_CONFLICT WRONG_CLUSTER INVALID_CONFIG ADDRESS_IN_USE FOLDER_IN_USE WRONG_FOLDER UNKNOWN_FORMAT DATA_DAMAGED
  WRITE_FAILED`.split(/\s+/),
);

const describeLimit = (limit: string, remedy: string) => (amount: number) =>
  `the limit is ${limit}, and this needs at least ${amount}. ${remedy}`;

const MESSAGES: Record<string, (first: number, second: number) => string> = {
  entry_budget_exceeded: () =>
    "the writes batched with this one read too much stored data. Nothing was changed: send it again.",
  lease_not_found: (lease) => `lease ${lease} has ended or never existed. Take a new lease.`,
  lease_not_owned: (lease) => `lease ${lease} belongs to another user. Use a lease of your own.`,
  session_not_owned: (session) => `session ${session} belongs to another user. Close only your own.`,
  ticket_not_owned: (ticket) => `ticket ${ticket} belongs to another user. Release only your own.`,
  permits_mismatch: (current, requested) =>
    `this lock is in use with ${current} permits, not ${requested}. All its users must give the same number.`,
  seq_exhausted: () => "the seq counter has reached 2^53-1. Copy the data to a new cluster.",
  key_bytes_limit: describeLimit("65536 bytes in a key", "Use a shorter key."),
  result_bytes_limit: describeLimit(
    "68157440 bytes of records in a transaction's results",
    "Split the transaction.",
  ),
  touched_bytes_limit: describeLimit(
    "268435456 bytes of stored records for one transaction to read, replace or delete",
    "Split the transaction, or work on narrower prefixes.",
  ),
  lease_count_limit: describeLimit("100000 leases", "Revoke some, or share one between keys."),
  lock_bytes_limit: describeLimit("33554432 bytes for all holders and waiters of locks", "Release some."),
  feature_count_limit: describeLimit("1024 enabled features", "Disable some."),
} satisfies Partial<Record<ReasonId, (first: number, second: number) => string>>;

export function toVersion1Refusal({ kind, code, message, reason }: Refusal): Refusal {
  const [first = 0, second = 0] = reason?.arguments ?? [];
  return {
    kind,
    code: KNOWN_CODES.has(code) ? code : "UNKNOWN_FORMAT",
    message: (reason && MESSAGES[reason.id]?.(first, second)) ?? message,
  };
}
