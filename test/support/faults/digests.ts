import type { NodeProcess } from "../processes/node-process.ts";
import { waitUntil } from "../processes/wait-until.ts";

interface HashResponse {
  readonly digests: readonly { readonly zxid: unknown; readonly digest: string }[];
}

/** Waits until all `nodes` have applied the same log index, and returns their distinct state digests. */
export function getDistinctDigests(nodes: readonly NodeProcess[]): Promise<string[]> {
  return waitUntil("all members to reach one log position", async () => {
    const responses = await Promise.all(
      nodes.map((node): Promise<HashResponse> => node.getJson("/commands/hash")),
    );
    const states = responses.flatMap(({ digests }) => digests);
    if (new Set(states.map(({ zxid }) => zxid)).size > 1) throw new Error(JSON.stringify(states));
    return [...new Set(states.map(({ digest }) => digest))];
  });
}
