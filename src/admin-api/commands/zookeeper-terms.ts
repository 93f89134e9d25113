import type { NodeStatus } from "../../node/interfaces/status.ts";
import type { LogId } from "../../raft/entry.ts";
import { hasVote, type Member, type Role } from "../../raft/membership.ts";

/** A member that is at most this many entries behind counts as synced. */
const MAX_SYNCED_LAG = 1000;

/** Monitoring tools split the version at the dash, as in `3.8.0-5a02a05`. */
export function formatVersion(version: string): string {
  return `${version}-raft-meta`;
}

/**
 * Puts `term` in the high 32 bits and `index` in the low bits, like ZooKeeper's epoch and counter. The result keeps
 * increasing when `index` exceeds 2^32.
 */
export function computeZxid({ term, index }: LogId): number {
  return term * 2 ** 32 + index;
}

/** Returns undefined without a quorum, because monitoring tools treat any mode as healthy. */
export function getServerMode(status: NodeStatus | undefined): string | undefined {
  if (status?.phase !== "member" || !status.leader) return undefined;
  if (status.role === "leader") return status.membership.members.length === 1 ? "standalone" : "leader";
  return hasVote(status.membership, status.identity) ? "follower" : "observer";
}

/** True while the disk is nearly full: the node accepts deletes, but no write that adds data. */
export function isReadOnly(status: NodeStatus | undefined): boolean {
  return status?.alarms.some(({ kind }) => kind === "diskSpace") ?? false;
}

export function getServerState(status: NodeStatus | undefined): string {
  return getServerMode(status) ?? (status?.phase === "member" ? "leaderelection" : "unknown");
}

export function getZabState(status: NodeStatus | undefined): string {
  if (!status?.leader) return "election";
  return status.phase === "member" && !status.installingSnapshot ? "broadcast" : "synchronization";
}

export function getLearnerType({ role }: Member): string {
  return role === "voter" ? "participant" : "observer";
}

/** Counts the peers with `role` that are reachable and at most `MAX_SYNCED_LAG` entries behind `commitIndex`. */
export function countSyncedMembers({ membership, peers, commitIndex }: NodeStatus, role: Role): number {
  const synced = peers.filter(
    ({ alive, matched }) => alive && matched && matched.index >= commitIndex - MAX_SYNCED_LAG,
  );
  return membership.members.filter(
    (member) => member.role === role && synced.some(({ id }) => id === member.id),
  ).length;
}

export function roundMs(durationMs: number): number {
  return Number(durationMs.toFixed(4));
}
