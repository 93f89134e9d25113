import { hasCode, MetaError } from "../../common/errors.ts";
import type { Network } from "../../node/interfaces/network.ts";
import { callPeer } from "../../node/cluster/peer-calls.ts";

const LEAVE_TIMEOUT_MS = 30_000;

/** Sends the request to remove member `id` to the first reachable address. Returns the message for the operator. */
export async function requestLeave(
  network: Pick<Network, "call">,
  addresses: readonly string[],
  id: number,
): Promise<string> {
  const failures: MetaError[] = [];
  for (const address of addresses) {
    try {
      const { changed, membership } = await callPeer(
        network,
        address,
        { kind: "leave", id },
        LEAVE_TIMEOUT_MS,
      );
      const members = `The members are ${membership.members.map((member) => member.id).join(", ")}.`;
      if (!changed) return `Node ${id} is not a member. ${members}`;
      return `Node ${id} was removed. ${members} Stop its service now: started with \`join\`, it would join again.`;
    } catch (error) {
      if (!hasCode(error, "UNAVAILABLE", "OUTCOME_UNKNOWN")) throw error;
      failures.push(new MetaError(error.code, `${address}: ${error.message}`));
    }
  }
  const isOutcomeUnknown = failures.some(({ code }) => code === "OUTCOME_UNKNOWN");
  throw new MetaError(
    isOutcomeUnknown ? "OUTCOME_UNKNOWN" : "UNAVAILABLE",
    [
      `node ${id} ${isOutcomeUnknown ? "may not have been" : "was not"} removed. ` +
        "Give the Raft address of a running member; repeating the command is safe.",
      ...failures.map(({ message }) => message),
    ].join("\n  "),
  );
}
