import type { FastifyReply } from "fastify";
import { ERROR_CODE_HEADER, MetaError, getErrorMessage, type ErrorCode } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";

const STATUS_BY_CODE: Partial<Record<ErrorCode, number>> = {
  INVALID_ARGUMENT: 400,
  UNAUTHENTICATED: 401,
  PERMISSION_DENIED: 403,
  // Matches databend-meta, whose tools expect 404.
  NOT_LEADER: 404,
  LEASE_NOT_FOUND: 404,
  CHANGE_REFUSED: 409,
  VERSION_CONFLICT: 409,
  LIMIT_EXCEEDED: 413,
  OVERLOADED: 429,
  UNAVAILABLE: 503,
  CANCELLED: 503,
  WATCH_INTERRUPTED: 503,
  OUTCOME_UNKNOWN: 504,
  DISK_FULL: 507,
};

export function sendText(reply: FastifyReply, status: number, message: string): FastifyReply {
  return reply.code(status).type("text/plain; charset=utf-8").send(`${message}\n`);
}

/** The body is a human-readable message. Programs match on the status code or the `meta-error-code` header. */
export function sendError(reply: FastifyReply, error: unknown, logger: Logger): FastifyReply {
  if (error instanceof MetaError) {
    reply.header(ERROR_CODE_HEADER, error.code);
    if (error.code === "UNAUTHENTICATED")
      reply.header("www-authenticate", 'Basic realm="raft-meta", charset="UTF-8"');
    return sendText(reply, STATUS_BY_CODE[error.code] ?? 500, error.message);
  }
  // Fastify's errors for malformed requests carry their HTTP status in `statusCode`.
  const status = (error as { statusCode?: number }).statusCode ?? 500;
  if (status === 413) {
    const limitMessage = `the body is larger than the ${reply.request.routeOptions.bodyLimit} bytes that this route accepts.`;
    return sendError(reply, new MetaError("LIMIT_EXCEEDED", limitMessage), logger);
  }
  if (status >= 500) logger.error({ error, route: reply.request.routeOptions.url }, "admin request failed");
  return sendText(reply, status, getErrorMessage(error));
}
