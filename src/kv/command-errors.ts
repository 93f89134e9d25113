/**
 * The reasons for which the state machine rejects a command. Sessions store a reason's id and arguments, so those are
 * replicated state and must not change. The messages are not stored, and may be reworded in any release.
 */
import { type ErrorCode, MetaError } from "../common/errors.ts";
import { describeExceededLimit, type LimitName, LIMITS } from "../protocol/limits.ts";
import type { Refusal } from "../protocol/results.ts";

type Reason = readonly [code: ErrorCode, describe: (first: number, second: number) => string];

const defineLimitReason = (limit: LimitName): Reason => [
  "LIMIT_EXCEEDED",
  (amount) => describeExceededLimit(amount, limit),
];

const REASONS = {
  entry_budget_exceeded: [
    "OVERLOADED",
    () =>
      "the writes in the same log entry read too much stored data. Nothing was changed: send the write again.",
  ],
  lease_not_found: [
    "LEASE_NOT_FOUND",
    (lease) => `lease ${lease} has expired, was revoked or never existed. Acquire a new lease.`,
  ],
  lease_not_owned: [
    "PERMISSION_DENIED",
    (lease) => `lease ${lease} belongs to another user. Use a lease of your own.`,
  ],
  session_not_owned: [
    "PERMISSION_DENIED",
    (session) => `session ${session} belongs to another user. Close only your own sessions.`,
  ],
  ticket_not_owned: [
    "PERMISSION_DENIED",
    (ticket) => `ticket ${ticket} belongs to another user. Release only your own tickets.`,
  ],
  permits_mismatch: [
    "INVALID_ARGUMENT",
    (current, requested) =>
      `this lock is in use with ${current} permits, not ${requested}. All its users must request the same number.`,
  ],
  seq_exhausted: [
    "LIMIT_EXCEEDED",
    () => "the seq counter has reached 2^53-1. Copy the data to a new cluster.",
  ],
  key_bytes_limit: defineLimitReason("keyBytes"),
  result_bytes_limit: defineLimitReason("resultBytes"),
  touched_bytes_limit: defineLimitReason("accessedBytes"),
  lease_count_limit: defineLimitReason("leases"),
  lock_bytes_limit: defineLimitReason("lockBytes"),
  feature_count_limit: defineLimitReason("features"),
} satisfies Record<string, Reason>;

export type ReasonId = keyof typeof REASONS;

const REASON_BY_LIMIT = {
  keyBytes: "key_bytes_limit",
  resultBytes: "result_bytes_limit",
  accessedBytes: "touched_bytes_limit",
  leases: "lease_count_limit",
  lockBytes: "lock_bytes_limit",
  features: "feature_count_limit",
} as const satisfies Partial<Record<LimitName, ReasonId>>;

export function createRefusal(id: ReasonId, ...reasonArguments: readonly number[]): Refusal {
  const [code, describe]: Reason = REASONS[id];
  const [first = 0, second = 0] = reasonArguments;
  return {
    kind: "refused",
    code,
    message: describe(first, second),
    reason: { id, arguments: reasonArguments },
  };
}

/** A deterministic error: every member throws it for the same command, so it becomes the command's result. */
export class CommandError extends MetaError {
  readonly refusal: Refusal;

  constructor(id: ReasonId, ...reasonArguments: readonly number[]) {
    const refusal = createRefusal(id, ...reasonArguments);
    super(refusal.code, refusal.message);
    this.refusal = refusal;
  }
}

/** `checkLimit` for the limits that depend on the state. Throws `CommandError`. */
export function checkStateLimit(amount: number, limit: keyof typeof REASON_BY_LIMIT): void {
  if (amount > LIMITS[limit]) throw new CommandError(REASON_BY_LIMIT[limit], amount);
}
