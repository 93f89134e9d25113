import type { Clock } from "../../common/clock.ts";
import { type Member, type Membership, getVoters } from "../../raft/membership.ts";
import { Quorum } from "../../raft/quorum.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { Peers } from "../cluster/peers.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import { promoteToVoter, withMembers } from "./plan.ts";

export interface WatchdogDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "getMsSinceLastContact" | "isReachable">;
  readonly clock: Clock;
  readonly settings: Pick<NodeSettings, "watchdog">;
}

/** Suspends a voter that stays unreachable, and restores it when it recovers, both by ordinary membership changes. */
export class Watchdog {
  readonly #dependencies: WatchdogDependencies;
  readonly #startedAtMs: number;
  /** By incarnation, the time since which a suspended member has been healthy without interruption. */
  #healthySinceMs = new Map<string, number>();

  constructor(dependencies: WatchdogDependencies) {
    this.#dependencies = dependencies;
    this.#startedAtMs = dependencies.clock.monotonicMs();
  }

  /** Returns the time since the last contact with `member`, but no more than this node's uptime. */
  getDowntimeMs(member: Member): number {
    const { peers, clock } = this.#dependencies;
    return Math.min(peers.getMsSinceLastContact(member), clock.monotonicMs() - this.#startedAtMs);
  }

  updateHealth(hasCaughtUp: (member: Member) => boolean): void {
    const { raft, clock } = this.#dependencies;
    // Under load a member may occasionally lag by more than a tick. Only a loss of contact resets its healthy time.
    const isHealthy = (member: Member): boolean =>
      this.#healthySinceMs.has(member.incarnation)
        ? raft.leaderStatus?.getProgress(member)?.isRecentlyActive === true
        : hasCaughtUp(member);
    this.#healthySinceMs = new Map(
      raft.log.membership.members
        .filter((member) => member.suspended && isHealthy(member))
        .map(({ incarnation }) => [
          incarnation,
          this.#healthySinceMs.get(incarnation) ?? clock.monotonicMs(),
        ]),
    );
  }

  /** Returns at most one voter to suspend, with its new role. */
  planSuspension(current: Membership): Member[] {
    const { settings, peers } = this.#dependencies;
    const { deadVoterTimeoutMs, minVoters } = settings.watchdog;
    const voters = getVoters(current.members);
    if (current.watchdog.mode === "alert" || current.watchdog.paused || voters.length <= minVoters) return [];
    return voters
      .filter((voter) => !peers.isReachable(voter) && this.getDowntimeMs(voter) >= deadVoterTimeoutMs)
      .map((voter): Member => ({ ...voter, role: "learner", suspended: true }))
      .filter((learner) => new Quorum(withMembers(current, [learner])).isReachedBy(peers.isReachable))
      .slice(0, 1);
  }

  /** Returns the suspended members to promote. Also in `alert` mode, to undo an earlier mode or a forced recovery. */
  planRestoration(current: Membership): Member[] {
    if (current.watchdog.paused) return [];
    const { settings, clock } = this.#dependencies;
    const cutoffMs = clock.monotonicMs() - settings.watchdog.recoveryDelayMs;
    return current.members
      .filter(
        (member) =>
          member.suspended && (this.#healthySinceMs.get(member.incarnation) ?? Infinity) <= cutoffMs,
      )
      .map((member) => promoteToVoter(member, current));
  }
}
