export const ERROR_CODES = [
  "INVALID_ARGUMENT",
  "LIMIT_EXCEEDED",
  "UNAUTHENTICATED",
  "PERMISSION_DENIED",
  // The request definitely had no effect, and may be retried.
  "UNAVAILABLE",
  "OVERLOADED",
  "NOT_LEADER",
  "CANCELLED",
  "TIMED_OUT",
  // The write may or may not have been applied.
  "OUTCOME_UNKNOWN",
  "DISK_FULL",

  "SESSION_EXPIRED",
  "LEASE_NOT_FOUND",
  "WATCH_INTERRUPTED",
  "HISTORY_GONE",

  "CHANGE_REFUSED",
  "VERSION_CONFLICT",
  "WRONG_CLUSTER",

  "INVALID_CONFIG",
  "ADDRESS_IN_USE",
  "FOLDER_IN_USE",
  "WRONG_FOLDER",
  "UNKNOWN_FORMAT",
  "DATA_DAMAGED",
  "WRITE_FAILED",
] as const;

export type ErrorCode = (typeof ERROR_CODES)[number];

/** The header that carries the error code along with an HTTP or gRPC status. */
export const ERROR_CODE_HEADER = "meta-error-code";

/**
 * Returns `undefined` unless `name` has the syntax of an error code. A code from a later release is returned unchanged,
 * so a value of type `ErrorCode` that came from the network may be missing from `ERROR_CODES`.
 */
export function parseErrorCode(name: unknown): ErrorCode | undefined {
  return typeof name === "string" && /^[A-Z][A-Z\d_]{0,63}$/.test(name) ? (name as ErrorCode) : undefined;
}

/** Programs match on the code. The message names the cause and the remedy. */
export class MetaError extends Error {
  readonly code: ErrorCode;
  override name = "MetaError";

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export const configError = (message: string): MetaError => new MetaError("INVALID_CONFIG", message);

export function hasCode<Code extends ErrorCode>(
  error: unknown,
  ...codes: Code[]
): error is MetaError & { code: Code } {
  return error instanceof MetaError && codes.some((code) => code === error.code);
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
