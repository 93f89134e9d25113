import { type Member, type Membership, getVoters } from "./membership.ts";

interface Group {
  readonly voters: readonly Member[];
  readonly weight: number;
}

/**
 * The quorum rule for votes, commits, reads and liveness. A group agrees when the agreeing voters have more than half
 * of its weight, and a quorum is more than half of the groups. A simple majority is one group with weights of 1. During
 * joint consensus both the old and the new voters must reach a quorum.
 */
export class Quorum {
  readonly #voterSets: readonly (readonly Group[])[];

  constructor({ members, outgoing }: Pick<Membership, "members" | "outgoing">) {
    this.#voterSets = (outgoing ? [getVoters(members), outgoing] : [getVoters(members)]).map(buildGroups);
  }

  isReachedBy(agrees: (voter: Member) => boolean): boolean {
    return this.#voterSets.every(
      (groups) => 2 * groups.filter((group) => computeWeightMargin(group, agrees) > 0).length > groups.length,
    );
  }

  /** Returns the highest value that a quorum has reached or exceeded, or 0. */
  getQuorumValue(getValue: (voter: Member) => number): number {
    let highest = 0;
    for (const groups of this.#voterSets) {
      for (const { voters } of groups) {
        for (const voter of voters) {
          const value = getValue(voter);
          if (value > highest && this.isReachedBy((other) => getValue(other) >= value)) highest = value;
        }
      }
    }
    return highest;
  }

  /** Returns how many more live voters may fail, in the worst case, without the loss of the quorum. */
  countToleratedFailures(isAlive: (voter: Member) => boolean): number {
    const fatalCounts = this.#voterSets.map((groups) => {
      const costs = groups.map((group) => countFailuresToLoseGroup(group, isAlive)).sort((a, b) => a - b);
      return costs.slice(0, Math.ceil(groups.length / 2)).reduce((sum, cost) => sum + cost, 0);
    });
    return Math.max(0, Math.min(...fatalCounts) - 1);
  }
}

/** Whether two lists of voters, each sorted by id, have the same incarnations, weights and groups. */
export function haveSameVoterConfig(a: readonly Member[], b: readonly Member[]): boolean {
  const serialize = (voters: readonly Member[]): string =>
    JSON.stringify(voters.map(({ incarnation, weight, group }) => [incarnation, weight, group]));
  return serialize(a) === serialize(b);
}

/** A group of total weight 0 is not counted. */
function buildGroups(voters: readonly Member[]): Group[] {
  return [...new Set(voters.map((voter) => voter.group))]
    .map((name) => voters.filter((voter) => voter.group === name))
    .map((grouped) => ({ voters: grouped, weight: grouped.reduce((sum, voter) => sum + voter.weight, 0) }))
    .filter((group) => group.weight > 0);
}

/** Returns twice the agreeing weight minus the total weight, which is positive if the group agrees. */
function computeWeightMargin(group: Group, agrees: (voter: Member) => boolean): number {
  let agreeingWeight = 0;
  for (const voter of group.voters) if (agrees(voter)) agreeingWeight += voter.weight;
  return 2 * agreeingWeight - group.weight;
}

function countFailuresToLoseGroup(group: Group, isAlive: (voter: Member) => boolean): number {
  let margin = computeWeightMargin(group, isAlive);
  let failureCount = 0;
  for (const voter of group.voters.filter(isAlive).sort((a, b) => b.weight - a.weight)) {
    if (margin <= 0) break;
    margin -= 2 * voter.weight;
    failureCount++;
  }
  return failureCount;
}
