import { Metadata, status, type StatusObject } from "@grpc/grpc-js";
import {
  ERROR_CODE_HEADER,
  type ErrorCode,
  parseErrorCode,
  MetaError,
  getErrorMessage,
} from "../common/errors.ts";

/** The details are sent percent-encoded in a header, and some clients accept only 8 KiB of headers. */
const MAX_DETAILS_LENGTH = 800;

/**
 * Databend's clients retry a call after UNAUTHENTICATED, UNAVAILABLE, INTERNAL or CANCELLED, so only errors that
 * certainly had no effect may map to those statuses.
 */
const STATUS_BY_CODE: Partial<Record<ErrorCode, status>> = {
  INVALID_ARGUMENT: status.INVALID_ARGUMENT,
  LIMIT_EXCEEDED: status.RESOURCE_EXHAUSTED,
  UNAUTHENTICATED: status.UNAUTHENTICATED,
  PERMISSION_DENIED: status.PERMISSION_DENIED,
  UNAVAILABLE: status.UNAVAILABLE,
  OVERLOADED: status.UNAVAILABLE,
  NOT_LEADER: status.UNAVAILABLE,
  CANCELLED: status.CANCELLED,
  OUTCOME_UNKNOWN: status.UNKNOWN,
  DISK_FULL: status.RESOURCE_EXHAUSTED,
  LEASE_NOT_FOUND: status.NOT_FOUND,
  WATCH_INTERRUPTED: status.ABORTED,
  HISTORY_GONE: status.OUT_OF_RANGE,
  VERSION_CONFLICT: status.ABORTED,
  DATA_DAMAGED: status.DATA_LOSS,
  WRITE_FAILED: status.UNKNOWN,
};

/** An error whose gRPC status is fixed by a protocol, and does not follow from its code. */
export class GrpcStatusError extends MetaError {
  readonly status: status;

  constructor(grpcStatus: status, code: ErrorCode, message: string) {
    super(code, message);
    this.status = grpcStatus;
  }
}

/** For a unary call's callback, or a stream's `emit("error", ...)`. */
export function toGrpcStatus(error: unknown): StatusObject {
  const details = getErrorMessage(error).slice(0, MAX_DETAILS_LENGTH).toWellFormed();
  const metadata = new Metadata();
  if (!(error instanceof MetaError)) return { code: status.UNKNOWN, details, metadata };
  metadata.set(ERROR_CODE_HEADER, error.code);
  const code = error instanceof GrpcStatusError ? error.status : STATUS_BY_CODE[error.code];
  return { code: code ?? status.FAILED_PRECONDITION, details, metadata };
}

/**
 * Returns the `MetaError` that the server sent. Any other failure, such as a broken connection or a deadline, gets
 * `fallbackCode`, because only the caller knows whether its request may have had an effect.
 */
export function fromGrpcStatus(failure: StatusObject, fallbackCode: ErrorCode): MetaError {
  return (
    parseMetaError(failure) ?? new MetaError(fallbackCode, extractStatusDetails(failure), { cause: failure })
  );
}

/** Returns `details` without the prefix and suffix that grpc-js adds to a connection error. */
export function extractStatusDetails({ details }: StatusObject): string {
  return details.replace(
    /^No connection established\. Last error: (Error: )?|( \([\dT:.-]+Z\))?\.? Resolution note:.*$/gs,
    "",
  );
}

/** Returns `undefined` if the status has no raft-meta error code, as when grpc-js generated it. */
export function parseMetaError(failure: StatusObject): MetaError | undefined {
  const code = parseErrorCode(failure.metadata.get(ERROR_CODE_HEADER)[0]);
  return code && new MetaError(code, failure.details, { cause: failure });
}
