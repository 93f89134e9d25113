import type { Caller } from "../../access/caller.ts";
import { MetaError, getErrorMessage, type ErrorCode } from "../../common/errors.ts";
import type { Command } from "../../protocol/commands.ts";
import { decodeWriteBatch } from "../../protocol/codec/decode-commands.ts";
import { encodeWriteBatch, assembleWriteRequest } from "../../protocol/codec/encode-commands.ts";
import { encodeResults } from "../../protocol/codec/result-codec.ts";
import type { CommandResult } from "../../protocol/results.ts";
import { addsData, validateCommand } from "../../protocol/validate.ts";
import type { RequestType } from "../../metrics/request-stats.ts";
import type { PendingRequest } from "./pending-request.ts";

const WRITE: RequestType = { kind: "write", name: "write" };

/** Long, because after a timeout the client retries the batch, which adds load to a cluster that is already slow. */
const WRITE_TIMEOUT_MS = 10_000;
const MIN_THROUGHPUT_BYTES_PER_MS = 1024;

/** The state machine returns one of these codes for every command of a batch that its session rejected. */
const SESSION_ERROR_CODES: readonly ErrorCode[] = ["UNAVAILABLE", "SESSION_EXPIRED", "OUTCOME_UNKNOWN"];

export async function serveWrite(pending: PendingRequest, bytes: Buffer): Promise<void> {
  const { caller, author, connection } = pending.stream;
  const { batch, commandCount, storesData } = validateBatch(caller, bytes);
  const startedAtMs = connection.begin(commandCount);
  let failureCount = commandCount;
  try {
    const results = await pending.node.write(assembleWriteRequest(author, batch), {
      timeoutMs: WRITE_TIMEOUT_MS + Math.floor(batch.length / MIN_THROUGHPUT_BYTES_PER_MS),
      addsData: storesData,
      isCancelled: () => pending.isClosed,
    });
    failureCount = results.reduce((count, { kind }) => count + Number(kind === "refused"), 0);
    const [firstResult] = results;
    if (firstResult?.kind === "refused" && results.every(isSessionError)) {
      throw new MetaError(firstResult.code, firstResult.message);
    }
    pending.finish({ kind: "results", results: encodeResults(results) });
  } catch (error) {
    throw error instanceof MetaError ? error : new MetaError("OUTCOME_UNKNOWN", getErrorMessage(error));
  } finally {
    connection.end(WRITE, startedAtMs, commandCount, failureCount);
  }
}

/**
 * Returns the batch to log: the client's bytes, unless a command is invalid or unauthorized. Such a command is replaced
 * by a `refuse` command, so a retry gets the original result even if the user's permissions have changed.
 */
function validateBatch(
  caller: Caller,
  bytes: Buffer,
): { batch: Buffer; commandCount: number; storesData: boolean } {
  const { retry, commands: receivedCommands } = decodeWriteBatch(bytes);
  const commands = receivedCommands.map((command) => replaceIfRejected(caller, command));
  const isUnchanged = commands.every((command, index) => command === receivedCommands[index]);
  return {
    batch: isUnchanged ? bytes : encodeWriteBatch({ retry, commands }),
    commandCount: commands.length,
    storesData: commands.some(addsData),
  };
}

function replaceIfRejected(caller: Caller, command: Command): Command {
  try {
    validateCommand(command);
    caller.checkCommand(command);
    return command;
  } catch (error) {
    if (!(error instanceof MetaError) || error.code === "UNAUTHENTICATED") throw error;
    return { kind: "refuse", code: error.code, message: error.message };
  }
}

function isSessionError(result: CommandResult): boolean {
  return result.kind === "refused" && SESSION_ERROR_CODES.includes(result.code);
}
