import type { LogId } from "./log-id.ts";

export type NodeId = number;

/** A node id and the data directory that it runs on. A node whose directory was emptied is a new incarnation. */
export interface NodeIdentity {
  readonly id: NodeId;
  readonly incarnation: string;
}

/** Each address has the form `host:port`. */
export interface Addresses {
  readonly raft: string;
  /** The client port, as the raft-meta client dials it. Undefined until the node has run. */
  readonly client?: string | undefined;
  /** The client port that is advertised to Databend clients. Set only with `grpc_api_advertise_host`. */
  readonly advertised?: string | undefined;
  readonly admin?: string | undefined;
}

/** A `joining` member has no vote yet. The leader promotes it once it has caught up. */
export type Role = "voter" | "joining" | "learner";

export interface Member extends NodeIdentity {
  readonly addresses: Addresses;
  readonly role: Role;
  readonly weight: number;
  /** Empty in a cluster without groups. */
  readonly group: string;
  /** The watchdog demoted this voter, and promotes it again once it has recovered. */
  readonly suspended?: boolean | undefined;
  /** The member joined a cluster that has groups, and is a learner only until it is assigned a group. */
  readonly awaitsGroup?: boolean | undefined;
}

export type WatchdogMode = "alert" | "shrink" | "recover";

export interface Membership {
  /** The index of the log entry that contains this membership. */
  readonly version: number;
  /** Empty in an imported or restored directory whose cluster has not been bootstrapped yet. */
  readonly clusterId: string;
  /** Raised by a restore or a forced recovery. The logs of different epochs may diverge. */
  readonly epoch: number;
  readonly watchdog: { readonly mode: WatchdogMode; readonly paused: boolean };
  /** Sorted by id. */
  readonly members: readonly Member[];
  /** During joint consensus, the voters of the previous membership. Decisions need a quorum of both voter sets. */
  readonly outgoing?: readonly Member[] | undefined;
  /** The members that a forced recovery evicted. A member that rejoins gets its role, weight and group back. */
  readonly evictedMembers?: readonly Member[] | undefined;
  /** One boundary for each of the most recent forced recoveries. */
  readonly epochBoundaries?: readonly EpochBoundary[] | undefined;
}

/** A forced recovery ended `epoch`, and kept its log through the entry `last`. */
export interface EpochBoundary {
  readonly epoch: number;
  readonly last: LogId;
}

export const NO_MEMBERSHIP: Membership = {
  version: 0,
  clusterId: "",
  epoch: 0,
  watchdog: { mode: "alert", paused: false },
  members: [],
};

export function isSameNode(a: NodeIdentity, b: NodeIdentity): boolean {
  return a.id === b.id && a.incarnation === b.incarnation;
}

export function getVoters(members: readonly Member[]): Member[] {
  return members.filter((member) => member.role === "voter");
}

export function findMember(membership: Membership, node: NodeIdentity): Member | undefined {
  return membership.members.find((member) => isSameNode(member, node));
}

/** Returns the members and, during joint consensus, the outgoing voters that are no longer members. */
export function getParticipants(membership: Membership): Member[] {
  const leaving = membership.outgoing?.filter((voter) => !findMember(membership, voter)) ?? [];
  return [...membership.members, ...leaving];
}

export function hasVote(membership: Membership, node: NodeIdentity): boolean {
  return (
    findMember(membership, node)?.role === "voter" ||
    (membership.outgoing?.some((voter) => isSameNode(voter, node)) ?? false)
  );
}
