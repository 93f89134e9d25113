/** The encoding in which a session stores the results of a batch, so that it can return them for a retry. */
import { FIRST_CLUSTER_VERSION } from "../../protocol/cluster-version.ts";
import type { Command } from "../../protocol/commands.ts";
import { decodeResults, encodeResults } from "../../protocol/codec/result-codec.ts";
import type { CommandResult, Refusal } from "../../protocol/results.ts";
import { createRefusal, type ReasonId } from "../command-errors.ts";
import { toVersion1Refusal } from "./version-1-refusals.ts";

export const isRefusal = (result: CommandResult): result is Refusal => result.kind === "refused";

const removeMessage = (refusal: Refusal): Refusal => ({ ...refusal, message: "" });

export function encodeStoredResults(results: readonly CommandResult[], clusterVersion: number): Buffer {
  const toStoredRefusal = clusterVersion === FIRST_CLUSTER_VERSION ? toVersion1Refusal : removeMessage;
  return encodeResults(results.map((result) => (isRefusal(result) ? toStoredRefusal(result) : result)));
}

/** `retriedCommands` are the commands of the retry for which the results are decoded. */
export function decodeStoredResults(bytes: Buffer, retriedCommands: readonly Command[]): CommandResult[] {
  return decodeResults(bytes).map((result, index) =>
    isRefusal(result) && result.message === "" ? restoreMessage(result, retriedCommands[index]) : result,
  );
}

function restoreMessage(stored: Refusal, retriedCommand: Command | undefined): Refusal {
  if (stored.reason) return createRefusal(stored.reason.id as ReasonId, ...stored.reason.arguments);
  // A member that rejected the first attempt usually rejects the retry too, so the retry contains the message.
  if (retriedCommand?.kind === "refuse" && retriedCommand.code === stored.code) {
    return { ...stored, message: retriedCommand.message };
  }
  const message = `the first attempt at this write failed with ${stored.code} and changed nothing. Send it as a new write.`;
  return { ...stored, message };
}
