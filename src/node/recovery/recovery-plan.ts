import { compareLogIds } from "../../raft/entry.ts";
import { isSameNode, type Member, type Membership, getParticipants } from "../../raft/membership.ts";
import { formatNodeIds } from "../cluster/errors.ts";
import { createMemberFromReport, type PeerStatusReport } from "../cluster/peer-status-report.ts";
import { withRole } from "../confchange/plan.ts";
import type { RecoveryReport } from "../interfaces/api.ts";

const MAX_EPOCH_BOUNDARIES = 16;

/** Sorts the most up-to-date log first. That survivor coordinates, and the new epoch continues its log. */
export function rankSurvivors(survivors: readonly PeerStatusReport[]): PeerStatusReport[] {
  return survivors.toSorted(
    (a, b) => b.epoch - a.epoch || compareLogIds(b.lastLog, a.lastLog) || a.id - b.id,
  );
}

/** Returns the ids that any survivor knows and that are not survivors. A learner counts: it may have been promoted. */
export function getLostIds(survivors: readonly PeerStatusReport[]): number[] {
  const known = new Set(survivors.flatMap(({ knownIds }) => knownIds));
  return [...known].filter((id) => !survivors.some((survivor) => survivor.id === id)).sort((a, b) => a - b);
}

/** Builds the first membership of the new epoch. `survivors[0]` is the coordinator. */
export function buildRecoveredMembership(
  old: Membership,
  survivors: readonly PeerStatusReport[],
  epoch: number,
): Membership {
  const previousMembers = [...getParticipants(old), ...(old.evictedMembers ?? [])];
  let members = survivors.map((survivor, rank): Member => {
    const member =
      previousMembers.find((other) => isSameNode(other, survivor)) ?? createMemberFromReport(survivor);
    // The coordinator must be able to win the first election, because only its log contains the new membership.
    const isVoter = rank === 0 || member.role === "voter" || member.suspended;
    return { ...(isVoter ? withRole(member, "voter") : member), addresses: survivor.addresses };
  });
  const voters = members.filter((member) => member.role === "voter");
  if (voters.every(({ weight }) => weight === 0))
    members = members.map((member) => ({ ...member, weight: 1 }));
  if (voters.some(({ group }) => group === "")) members = members.map((member) => ({ ...member, group: "" }));
  const [coordinator] = survivors;
  return {
    ...old,
    epoch,
    members: members.sort((a, b) => a.id - b.id),
    outgoing: undefined,
    evictedMembers: [...old.members, ...(old.evictedMembers ?? [])].filter(
      ({ id }) => !survivors.some((other) => other.id === id),
    ),
    epochBoundaries: [
      ...(old.epochBoundaries ?? []),
      ...(coordinator ? [{ epoch: old.epoch, last: coordinator.lastLog }] : []),
    ].slice(-MAX_EPOCH_BOUNDARIES),
  };
}

export function buildRecoveryReport(
  membership: Membership,
  survivors: readonly PeerStatusReport[],
  haveAllCommits: boolean,
  done: boolean,
): RecoveryReport {
  const dropped = getLostIds(survivors);
  const last = survivors[0]?.lastLog.index ?? 0;
  const loss = haveAllCommits
    ? "No write that was acknowledged under this membership is lost, since every quorum includes a survivor."
    : `Any write that only ${formatNodeIds(dropped)} stored, after log index ${last}, is lost, even if it was acknowledged.`;
  return {
    survivors: survivors.map(({ id, lastLog, commit }) => {
      const role = membership.members.find((member) => member.id === id)?.role ?? "removed";
      return { id, role, lastLog, commitIndex: commit.index };
    }),
    dropped,
    possibleLoss:
      `${loss} Writes in the kept log whose callers timed out will take effect. Leases and locks are revoked. ` +
      "The dropped nodes must have stopped: if they still run, they may form a second cluster.",
    done,
  };
}
