import type { FastifyReply, FastifyRequest } from "fastify";
import { z } from "zod";
import type { Caller } from "../access/caller.ts";
import { MetaError } from "../common/errors.ts";

/**
 * Levels that need no credentials. `status` accepts any Host header; `page` accepts only this node's host names. Both
 * accept cross-site requests.
 */
export type PublicAccessLevel = "status" | "page";

/**
 * Levels that authenticate the caller. `user` accepts any user, and the handler checks key permissions. `admin` is a
 * read by an admin. `control` is a change by an admin, and is written to the audit log.
 */
export type AuthenticatedAccessLevel = "user" | "admin" | "control";

export type AccessLevel = PublicAccessLevel | AuthenticatedAccessLevel;

export interface HttpExchange {
  readonly request: FastifyRequest;
  readonly reply: FastifyReply;
}

interface Endpoint {
  readonly method: "GET" | "PUT" | "POST" | "DELETE";
  readonly url: string;
  /** The maximum body size in bytes; 1 KiB if undefined. The handler gets the raw bytes, whatever the content type. */
  readonly bodyLimit?: number;
}

/**
 * Every route must declare its access level. A string or Buffer that `handle` returns is sent unchanged; any other
 * value is sent as JSON.
 */
export type Route = Endpoint &
  (
    | { readonly level: PublicAccessLevel; handle(exchange: HttpExchange): unknown }
    | { readonly level: AuthenticatedAccessLevel; handle(exchange: HttpExchange, caller: Caller): unknown }
  );

export const nonNegativeIntegerParameter = z
  .string()
  .regex(/^\d+$/, "expected a non-negative integer")
  .transform(Number)
  .pipe(z.int());

export const booleanParameter = z.stringbool().default(false);

/** Rejects unknown parameters: a misspelled `if_seq` must not result in an unconditional write. */
export function parseQuery<Shape extends z.ZodRawShape>(request: FastifyRequest, shape: Shape) {
  const parameterNames = Object.keys(shape).join(", ") || "none";
  return parseOrThrow(
    z.strictObject(shape),
    request.query,
    `the query is not valid (accepted parameters: ${parameterNames})`,
  );
}

export function getBodyBytes(request: FastifyRequest): Buffer {
  return Buffer.isBuffer(request.body) ? request.body : Buffer.alloc(0);
}

export function parseJsonBody<Body>(request: FastifyRequest, schema: z.ZodType<Body>): Body {
  let body: unknown;
  try {
    // `TextDecoder` strips a byte order mark.
    body = JSON.parse(new TextDecoder().decode(getBodyBytes(request)));
  } catch (cause) {
    throw new MetaError("INVALID_ARGUMENT", "the body is not JSON. Send one JSON object.", { cause });
  }
  return parseOrThrow(schema, body, "the body is not valid");
}

function parseOrThrow<Output>(schema: z.ZodType<Output>, input: unknown, errorPrefix: string): Output {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  throw new MetaError("INVALID_ARGUMENT", `${errorPrefix}:\n${z.prettifyError(result.error)}`);
}
