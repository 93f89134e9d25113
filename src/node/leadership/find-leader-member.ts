import { findMember, type Member } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";

/** Returns the leader's entry in the latest membership, or in the committed membership if it is being removed. */
export function findLeaderMember({ leader, log }: RaftStatus): Member | undefined {
  if (!leader) return undefined;
  return findMember(log.membership, leader) ?? findMember(log.committedMembership, leader);
}
