import { MetaError } from "../../common/errors.ts";
import type { Reconfiguration } from "../../protocol/reconfiguration.ts";
import { hasVote, type Member, type Membership, getParticipants, getVoters } from "../../raft/membership.ts";
import { createChangeRejectedError } from "../cluster/errors.ts";

const MAX_MEMBERS = 64;
const MAX_WEIGHT = 1_000_000;
const GROUP_NAME = /^[\w.-]{0,64}$/;

function createInvalidArgumentError(message: string): MetaError {
  return new MetaError("INVALID_ARGUMENT", message);
}

export function hasGroups({ members }: Membership): boolean {
  return getVoters(members).some((voter) => voter.group !== "");
}

/** Returns the nodes that `recover` mode treats as voters. A suspended voter may not know of its demotion. */
export function getVotersAndSuspended(membership: Membership): Member[] {
  return getParticipants(membership).filter((member) => hasVote(membership, member) || member.suspended);
}

/** Adds the `changed` members, replacing any members with the same ids. */
export function withMembers(membership: Membership, changed: readonly Member[]): Membership {
  const isKept = ({ id }: Member): boolean => !changed.some((member) => member.id === id);
  return {
    ...membership,
    members: [...membership.members.filter(isKept), ...changed].sort((a, b) => a.id - b.id),
    evictedMembers: membership.evictedMembers?.filter(isKept),
  };
}

function withoutMembers(membership: Membership, ids: readonly number[]): Membership {
  const isKept = ({ id }: Member): boolean => !ids.includes(id);
  return {
    ...membership,
    members: membership.members.filter(isKept),
    evictedMembers: membership.evictedMembers?.filter(isKept),
  };
}

/** Sets the role, and clears `suspended` and `awaitsGroup`, which would change the role automatically later. */
export function withRole(member: Member, role: Member["role"]): Member {
  return { ...member, role, suspended: undefined, awaitsGroup: undefined };
}

/**
 * Makes `member` a voter, unless it lacks a required group. Groups may have been added or removed since its demotion.
 */
export function promoteToVoter(member: Member, current: Membership): Member {
  if (!hasGroups(current)) return { ...withRole(member, "voter"), group: "" };
  return member.group === ""
    ? { ...withRole(member, "learner"), awaitsGroup: true }
    : withRole(member, "voter");
}

/** Rejects a change that is invalid regardless of the current membership. */
export function checkRequest(change: Reconfiguration): void {
  if (change.members && (change.add?.length || change.remove?.length)) {
    throw createInvalidArgumentError(
      "give either the whole member list, or members to add and remove, but not both.",
    );
  }
  const listed = (change.members ?? change.add ?? []).map(({ id }) => id);
  checkDistinct([...listed, ...(change.remove ?? [])], "added or removed");
  checkDistinct([...(change.voters ?? []), ...(change.learners ?? [])], "given a role");
  checkDistinct(change.weights?.map(({ id }) => id) ?? [], "given a weight");
  checkDistinct(change.groups?.flatMap(({ ids }) => ids) ?? [], "put in a group");
  for (const { id, weight } of change.weights ?? []) {
    if (!Number.isInteger(weight) || weight < 0 || weight > MAX_WEIGHT) {
      throw createInvalidArgumentError(
        `node ${id} cannot have weight ${weight}. Specify an integer from 0 to ${MAX_WEIGHT}.`,
      );
    }
  }
  for (const { name } of change.groups ?? []) {
    if (!GROUP_NAME.test(name)) {
      throw createInvalidArgumentError(
        `${JSON.stringify(name)} is not a group name. Use up to 64 letters, digits, "_", "." and "-".`,
      );
    }
  }
}

/** Returns the membership that results from `change`. `found` lists the nodes that replied at its endpoints. */
export function planChange(
  current: Membership,
  change: Reconfiguration,
  found: readonly Member[],
): Membership {
  const listed = change.members ?? change.add ?? [];
  const isUnlisted = (id: number): boolean => !listed.some((member) => member.id === id);
  const known = [...current.members, ...(current.evictedMembers ?? [])].map(({ id }) => id);
  let next = withoutMembers(current, change.members ? known.filter(isUnlisted) : (change.remove ?? []));
  const updateMember = (id: number, transform: (member: Member) => Member): void => {
    const member = next.members.find((candidate) => candidate.id === id);
    if (!member)
      throw createInvalidArgumentError(
        `node ${id} is not a member after this change. Add it first, or omit it.`,
      );
    next = withMembers(next, [transform(member)]);
  };

  for (const node of found) {
    const before = [...next.members, ...(next.evictedMembers ?? [])].find(({ id }) => id === node.id);
    next = withMembers(next, [{ ...node, weight: before?.weight ?? 1, group: before?.group ?? "" }]);
  }
  for (const { name, ids } of change.groups ?? []) {
    for (const id of ids) {
      updateMember(id, (member) => ({
        ...(member.awaitsGroup ? withRole(member, "voter") : member),
        group: name,
      }));
    }
  }
  for (const { id, learner } of listed)
    updateMember(id, (member) => withRole(member, learner ? "learner" : "voter"));
  for (const id of change.voters ?? []) updateMember(id, (member) => withRole(member, "voter"));
  for (const id of change.learners ?? []) updateMember(id, (member) => withRole(member, "learner"));
  for (const { id, weight } of change.weights ?? []) updateMember(id, (member) => ({ ...member, weight }));
  const { mode = current.watchdog.mode, paused = current.watchdog.paused } = change.watchdog ?? {};
  return { ...next, watchdog: { mode, paused } };
}

/** Rejects a membership that is invalid regardless of which members are reachable. */
export function checkMembership(membership: Membership): void {
  const voters = getVoters(membership.members);
  if (voters.length === 0)
    throw createChangeRejectedError("that would remove the last voter. Add another voter first.");
  if (voters.every((voter) => voter.weight === 0)) {
    throw createChangeRejectedError("every voter would have weight 0. Give at least one a weight above 0.");
  }
  if (membership.members.length > MAX_MEMBERS)
    throw createChangeRejectedError(
      `a cluster has at most ${MAX_MEMBERS} members, not ${membership.members.length}.`,
    );
  const ungrouped = voters.find((voter) => voter.group === "");
  if (ungrouped && hasGroups(membership)) {
    throw createChangeRejectedError(
      `voter ${ungrouped.id} would be in no group. Give every voter a group, or none.`,
    );
  }
}

function checkDistinct(ids: readonly number[], action: string): void {
  const seen = new Set<number>();
  for (const id of ids) {
    if (seen.has(id))
      throw createInvalidArgumentError(`node ${id} is ${action} more than once. Name it once.`);
    seen.add(id);
  }
}
