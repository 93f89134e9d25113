import type { FastifyReply } from "fastify";
import type { Caller } from "../access/caller.ts";
import { assertDefined } from "../common/assert.ts";
import { MetaError } from "../common/errors.ts";
import type { StateReader } from "../kv/interfaces.ts";
import type { NodeApi } from "../node/interfaces/api.ts";
import type { Command } from "../protocol/commands.ts";
import type { CommandResult } from "../protocol/results.ts";
import { addsData } from "../protocol/validate.ts";
import type { RequestType } from "../metrics/request-stats.ts";
import type { AdminContext } from "./context.ts";
import type { HttpExchange } from "./route.ts";

const WRITE_TIMEOUT_MS = 5000;

/** Returns a signal that aborts when `reply` closes, such as when the client disconnects. */
export function createDisconnectSignal(reply: FastifyReply): AbortSignal {
  if (reply.raw.closed) return AbortSignal.abort();
  const controller = new AbortController();
  reply.raw.once("close", () => controller.abort());
  return controller.signal;
}

/** Runs `handleRequest` and records it in `stats` as one client request. */
export async function runWithStats<Result>(
  { stats }: AdminContext,
  { request }: HttpExchange,
  caller: Caller,
  type: RequestType,
  handleRequest: () => Promise<Result>,
): Promise<Result> {
  const connection = stats.trackSocket(request.socket);
  connection.user = caller.author.user;
  const startedAtMs = connection.begin();
  let failureCount = 1;
  try {
    const result = await handleRequest();
    failureCount = 0;
    return result;
  } finally {
    connection.end(type, startedAtMs, 1, failureCount);
  }
}

/** The read is linearizable unless `stale` is true. A stale read uses the local state and needs no quorum. */
export async function readState<Result>(
  node: NodeApi,
  stale: boolean,
  read: (state: StateReader) => Result | Promise<Result>,
): Promise<Result> {
  if (!stale) await node.ensureLinearizable();
  try {
    return await read(node.state);
  } catch (error) {
    node.onReadError(error);
    throw error;
  }
}

export async function submitCommand(
  node: NodeApi,
  { reply }: HttpExchange,
  caller: Caller,
  command: Command,
): Promise<CommandResult> {
  const [result] = await node.write(caller.authorizeAndEncode(command), {
    timeoutMs: WRITE_TIMEOUT_MS,
    addsData: addsData(command),
    isCancelled: () => reply.raw.closed,
  });
  if (result?.kind === "refused") throw new MetaError(result.code, result.message);
  return assertDefined(result, "the command's result");
}
