import type { FastifyRequest } from "fastify";
import { z } from "zod";
import type { Caller } from "../../access/caller.ts";
import { assert } from "../../common/assert.ts";
import { MetaError } from "../../common/errors.ts";
import { createSingleOperationCommand, type Operation } from "../../protocol/commands.ts";
import { keyFromText, type Key } from "../../protocol/key.ts";
import { LIMITS } from "../../protocol/limits.ts";
import type { OperationResult } from "../../protocol/results.ts";
import { validateKey } from "../../protocol/validate.ts";
import { requireNode, type AdminContext } from "../context.ts";
import { readState, runWithStats, submitCommand } from "../data-access.ts";
import { sendText } from "../http-errors.ts";
import { createKeyView } from "../key-page.ts";
import {
  getBodyBytes,
  booleanParameter,
  parseQuery,
  nonNegativeIntegerParameter,
  type HttpExchange,
  type Route,
} from "../route.ts";

const GET_REQUEST_TYPE = { kind: "read", name: "HttpGet" } as const;
const WRITE_REQUEST_TYPES = {
  put: { kind: "write", name: "HttpPut" },
  delete: { kind: "write", name: "HttpDelete" },
} as const;

const keyParameter = z.string().optional();
const seqParameter = nonNegativeIntegerParameter.transform(BigInt).optional();
const ttlParameter = nonNegativeIntegerParameter.pipe(z.number().positive()).transform(BigInt).optional();

/** Single-key routes. `?key=` addresses keys that a URL path cannot represent, such as `a/../b`. */
export function createKeyRoutes(context: AdminContext): Route[] {
  return ["/v1/kv", "/v1/kv/*"].flatMap((url): Route[] => [
    { method: "GET", url, level: "user", handle: (exchange, caller) => getKey(context, exchange, caller) },
    {
      method: "PUT",
      url,
      level: "user",
      bodyLimit: LIMITS.valueBytes,
      handle: (exchange, caller) => putKey(context, exchange, caller),
    },
    {
      method: "DELETE",
      url,
      level: "user",
      handle: (exchange, caller) => deleteKey(context, exchange, caller),
    },
  ]);
}

async function getKey(context: AdminContext, exchange: HttpExchange, caller: Caller): Promise<unknown> {
  const { request, reply } = exchange;
  const query = parseQuery(request, { key: keyParameter, stale: booleanParameter });
  const key = parseKey(request, query.key);
  caller.checkRead(key);
  const record = await runWithStats(context, exchange, caller, GET_REQUEST_TYPE, () =>
    readState(requireNode(context), query.stale, (state) => state.get(key)),
  );
  if (!record) return sendText(reply, 404, "there is no such key.");
  context.stats.itemsSent.get++;
  const { seq, expires_at_ms: expiresAtMs, lease } = createKeyView({ key, record });
  reply.type("application/octet-stream").header("meta-seq", seq);
  if (expiresAtMs !== undefined) reply.header("meta-expires-at-ms", expiresAtMs);
  if (lease !== undefined) reply.header("meta-lease", lease);
  return record.value;
}

async function putKey(context: AdminContext, exchange: HttpExchange, caller: Caller): Promise<unknown> {
  const query = parseQuery(exchange.request, {
    key: keyParameter,
    if_seq: seqParameter,
    ttl_ms: ttlParameter,
    expires_at_ms: nonNegativeIntegerParameter
      .pipe(z.number().gt(1e11, "expected epoch ms"))
      .transform(BigInt)
      .optional(),
    lease: nonNegativeIntegerParameter.optional(),
  });
  const result = await submitOperation(context, exchange, caller, {
    kind: "put",
    key: parseKey(exchange.request, query.key),
    value: getBodyBytes(exchange.request),
    ifSeq: query.if_seq,
    ttlMs: query.ttl_ms,
    expireAt: query.expires_at_ms,
    lease: query.lease,
  });
  assert(result?.kind === "put", () => "a put operation must return a put result");
  if (result.applied) return { seq: result.seq };
  throw createConflictError(
    result.seq === 0 ? "the key does not exist" : `the key exists with seq ${result.seq}`,
  );
}

async function deleteKey(context: AdminContext, exchange: HttpExchange, caller: Caller): Promise<unknown> {
  const query = parseQuery(exchange.request, { key: keyParameter, if_seq: seqParameter });
  const operation = {
    kind: "delete",
    key: parseKey(exchange.request, query.key),
    ifSeq: query.if_seq,
  } as const;
  const result = await submitOperation(context, exchange, caller, operation);
  assert(result?.kind === "delete", () => "a delete operation must return a delete result");
  if (result.applied || query.if_seq === undefined) return { deleted: result.applied };
  throw createConflictError("the key has another seq, or does not exist");
}

async function submitOperation(
  context: AdminContext,
  exchange: HttpExchange,
  caller: Caller,
  operation: Extract<Operation, { kind: keyof typeof WRITE_REQUEST_TYPES }>,
): Promise<OperationResult | undefined> {
  const result = await runWithStats(context, exchange, caller, WRITE_REQUEST_TYPES[operation.kind], () =>
    submitCommand(requireNode(context), exchange, caller, createSingleOperationCommand(operation)),
  );
  return result.kind === "transaction" ? result.results[0] : undefined;
}

function parseKey(request: FastifyRequest, queryKey: string | undefined): Key {
  const pathKey = (request.params as { "*"?: string })["*"] || undefined;
  const text = pathKey ?? queryKey;
  if (text === undefined || (pathKey !== undefined && queryKey !== undefined)) {
    throw new MetaError(
      "INVALID_ARGUMENT",
      "name one key, as /v1/kv/KEY or /v1/kv?key=KEY. /v1/keys lists them.",
    );
  }
  const key = keyFromText(text);
  validateKey(key);
  return key;
}

function createConflictError(reason: string): MetaError {
  return new MetaError("VERSION_CONFLICT", `${reason}, so nothing was changed. Read it again.`);
}
