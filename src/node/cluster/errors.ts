import { MetaError } from "../../common/errors.ts";
import type { RaftStatus } from "../../raft/status.ts";

export function createChangeRejectedError(message: string): MetaError {
  return new MetaError("CHANGE_REFUSED", message);
}

export function createNotLeaderError(raft: RaftStatus): MetaError {
  const hint =
    raft.leader && !raft.leaderStatus
      ? `The leader is node ${raft.leader.id}.`
      : "Try again when there is a leader.";
  return new MetaError("NOT_LEADER", `node ${raft.self.id} does not lead a quorum. ${hint}`);
}

export function createRemovedError(id: number): MetaError {
  return new MetaError("UNAVAILABLE", formatRemovedMessage(id));
}

export function formatRemovedMessage(id: number): string {
  return `node ${id} was removed from the cluster. Use another member; to add it again, restart it with \`join\`.`;
}

/** Returns "node 2", or "nodes 2, 3". */
export function formatNodeIds(ids: readonly number[]): string {
  return `${ids.length > 1 ? "nodes" : "node"} ${ids.join(", ")}`;
}
