import type { Caller } from "../../access/caller.ts";
import { assert, assertDefined } from "../../common/assert.ts";
import { hasCode, MetaError, getErrorMessage } from "../../common/errors.ts";
import type { NodeApi } from "../../node/interfaces/api.ts";
import type { Transaction } from "../../protocol/commands.ts";
import { kvApiRequestSchema, type Upsert } from "../../databend/json-schemas.ts";
import { parseJson, validateDatabendJson, recordToJson } from "../../databend/json.ts";
import {
  commandFromKvTransaction,
  commandFromTxnRequest,
  commandFromUpsert,
} from "../../databend/to-command.ts";
import { keyToText } from "../../protocol/key.ts";
import type { CommandResult, KvRecord, OperationResult } from "../../protocol/results.ts";
import { addsData } from "../../protocol/validate.ts";
import type { ServerCall } from "../../transport/server-call.ts";
import { toResponses } from "./replies.ts";
import { createUnreadableRequestError, createDecoder, createEncoder } from "./wire.ts";

/** Below the 4 s after which databend-query times out and retries a write whose outcome it does not know. */
export const WRITE_TIMEOUT_MS = 3000;

const decodeTxnRequest = createDecoder("TxnRequest");
const decodeKvTransaction = createDecoder("KvTransactionRequest");
const decodeRaftRequest = createDecoder("RaftRequest");
const encodeTxnReply = createEncoder("TxnReply");
const encodeKvTransactionReply = createEncoder("KvTransactionReply");
const encodeRaftReply = createEncoder("RaftReply");

export async function serveTransaction(
  node: NodeApi,
  call: ServerCall,
  message: Buffer,
  caller: Caller,
): Promise<Buffer> {
  const request = decodeTxnRequest(message);
  const command = commandFromTxnRequest(request);
  const { branch, responses } = toTransactionReply(
    command,
    await submitTransaction(node, command, call, caller),
  );
  const executedBranch = assertDefined(
    branch,
    "the branch of a transaction whose last branch is unconditional",
  );
  const thenBranch = request.operations.length;
  const path =
    executedBranch < thenBranch
      ? `operation:${executedBranch}`
      : executedBranch === thenBranch
        ? "then"
        : "else";
  return encodeTxnReply({ success: executedBranch <= thenBranch, responses, execution_path: path });
}

export async function serveKvTransaction(
  node: NodeApi,
  call: ServerCall,
  message: Buffer,
  caller: Caller,
): Promise<Buffer> {
  const command = commandFromKvTransaction(decodeKvTransaction(message));
  const { branch, responses } = toTransactionReply(
    command,
    await submitTransaction(node, command, call, caller),
  );
  return encodeKvTransactionReply({ executed_branch: branch, responses });
}

export async function serveKvApi(
  node: NodeApi,
  call: ServerCall,
  message: Buffer,
  caller: Caller,
): Promise<Buffer> {
  const upsert = parseUpsert(message);
  if (upsert.value === "AsIs") {
    throw new MetaError(
      "INVALID_ARGUMENT",
      'the operation "AsIs" is retired. Send the value again with "Update".',
    );
  }
  const { results } = unwrapTransactionResult(
    await submitTransaction(node, commandFromUpsert(upsert), call, caller),
  );
  const [before, after] = getRecordsBeforeAndAfter(assertDefined(results[0], "an upsert's result"));
  const data = `{"ident":null,"prev":${recordToJson(before)},"result":${recordToJson(after)}}`;
  return encodeRaftReply({ data });
}

function parseUpsert(request: Buffer): Upsert {
  const { data } = decodeRaftRequest(request);
  try {
    return validateDatabendJson(kvApiRequestSchema, parseJson(keyToText(data))).UpsertKV;
  } catch (error) {
    // Keep this error's status: Databend's clients would retry the request after INTERNAL.
    if (hasCode(error, "LIMIT_EXCEEDED")) throw error;
    throw createUnreadableRequestError(`KvApi takes one UpsertKV: ${getErrorMessage(error)}`);
  }
}

function getRecordsBeforeAndAfter(result: OperationResult): [KvRecord | undefined, KvRecord | undefined] {
  if (result.kind === "get") return [result.record, result.record];
  if (result.kind === "put") return [result.previous, result.current];
  assert(result.kind === "delete", () => `an upsert returned a ${result.kind} result`);
  return [result.previous, undefined];
}

function submitTransaction(node: NodeApi, command: Transaction, call: ServerCall, caller: Caller) {
  return node.write(caller.authorizeAndEncode(command), {
    timeoutMs: WRITE_TIMEOUT_MS,
    addsData: addsData(command),
    isCancelled: () => call.isClosed,
  });
}

function unwrapTransactionResult([result]: readonly CommandResult[]) {
  if (result?.kind === "refused") throw new MetaError(result.code, result.message);
  assert(result?.kind === "transaction", () => `a transaction returned a ${String(result?.kind)} result`);
  return result;
}

function toTransactionReply(command: Transaction, commandResults: readonly CommandResult[]) {
  const { branch, results } = unwrapTransactionResult(commandResults);
  const operations =
    branch === undefined ? [] : assertDefined(command.branches[branch], "a branch").operations;
  return { branch, responses: toResponses(operations, results) };
}
