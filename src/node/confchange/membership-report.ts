import type { MembershipReport } from "../../protocol/reconfiguration.ts";
import { type Member, type Membership, getVoters } from "../../raft/membership.ts";
import { Quorum } from "../../raft/quorum.ts";

export function buildMembershipReport(
  membership: Membership,
  isReachable: (member: Member) => boolean,
): MembershipReport {
  return {
    version: membership.version,
    members: membership.members.map(({ id, role, weight, group, addresses }) => {
      return { id, role, weight, group, endpoint: addresses.raft };
    }),
    failures_tolerated: new Quorum(membership).countToleratedFailures(isReachable),
  };
}

export function describeSinglePointsOfFailure(membership: Membership): string[] {
  const quorum = new Quorum(membership);
  return getVoters(membership.members)
    .filter((voter) => !quorum.isReachedBy((other) => other !== voter))
    .map(({ id }) => `node ${id} is a single point of failure: there is no quorum without it`);
}
