import { MetaError } from "../../common/errors.ts";
import { stringifyJson } from "../../common/json-codec.ts";
import type { Logger } from "../../common/logger.ts";
import { membershipCodec } from "../../raft/membership-codec.ts";
import { isSameNode, type Member, type Membership, getVoters } from "../../raft/membership.ts";
import { haveSameVoterConfig, Quorum } from "../../raft/quorum.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { LeaderStatus, ProgressStatus } from "../../raft/status.ts";
import { createChangeRejectedError, createNotLeaderError, formatNodeIds } from "../cluster/errors.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { Scheduler } from "../scheduler.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";
import { checkMembership, getVotersAndSuspended } from "./plan.ts";

export const COMMIT_WAIT_IN_ELECTION_TIMEOUTS = 5;

export interface ChangeRequest {
  /** The description of the change and its requester, for the log. */
  readonly action: string;
  readonly by: string;
  /** Computes the next membership. Called several times, last in the step that appends it, so it has no side effect. */
  readonly plan: (current: Membership) => Membership;
  readonly dryRun?: boolean | undefined;
}

export interface ChangeResult {
  readonly changed: boolean;
  readonly membership: Membership;
}

export interface ConfChangeProposerDependencies {
  readonly raft: RaftHandle<"proposeConfChange" | "requestReadRound">;
  readonly scheduler: Pick<Scheduler, "waitUntil">;
  readonly logger: Logger;
  readonly settings: Pick<NodeSettings, "heartbeatMs" | "watchdog">;
  readonly prober: Pick<PeerProber, "isReplaced">;
  readonly fence: (ids: readonly number[]) => Promise<boolean>;
}

/** Serializes the leader's membership changes, and runs the safety checks that every change must pass. */
export class ConfChangeProposer {
  readonly #dependencies: ConfChangeProposerDependencies;

  constructor(dependencies: ConfChangeProposerDependencies) {
    this.#dependencies = dependencies;
  }

  /** Resolves once the change is committed. After any error other than OUTCOME_UNKNOWN, the change did not happen. */
  async proposeChange({ action, by, plan, dryRun }: ChangeRequest): Promise<ChangeResult> {
    const { raft, logger } = this.#dependencies;
    for (;;) {
      const leader = await this.#waitUntilLeaderIsReady();
      const current = raft.log.membership;
      const next = plan(current);
      checkMembership(next);
      await this.#checkLiveQuorum(leader, next);
      const changed = stringifyJson(membershipCodec, next) !== stringifyJson(membershipCodec, current);
      if (!changed || dryRun) return { changed, membership: next };
      await this.#checkVotersAckedOrFenced(leader, current, next);
      if (raft.leaderStatus !== leader || raft.log.membership !== current || !leader.canProposeConfChange)
        continue;
      // The cluster version may have risen during the checks above, and `plan` then throws for an older node.
      plan(current);
      const membership = await this.#waitForCommit(leader.term, raft.proposeConfChange(next));
      const members = membership.members.map(({ id, role }) => `${id}:${role}`);
      logger.info({ action, by, version: membership.version, members }, "changed the membership");
      return { changed, membership };
    }
  }

  /** Whether `member` is responsive and has stored `commitIndex`, so that making it a voter will not stall writes. */
  hasCaughtUp(member: Member, commitIndex: number): boolean {
    const { raft } = this.#dependencies;
    if (isSameNode(member, raft.self)) return true;
    const progress = raft.leaderStatus?.getProgress(member);
    return progress !== undefined && progress.isResponsive && progress.match >= commitIndex;
  }

  async #waitUntilLeaderIsReady(): Promise<LeaderStatus> {
    const { raft, scheduler, settings } = this.#dependencies;
    const timeoutMs = COMMIT_WAIT_IN_ELECTION_TIMEOUTS * getElectionTimeoutMs(settings);
    await scheduler.waitUntil(() => raft.leaderStatus?.canProposeConfChange !== false, timeoutMs);
    if (!raft.leaderStatus) throw createNotLeaderError(raft);
    if (raft.leaderStatus.canProposeConfChange) return raft.leaderStatus;
    throw new MetaError("UNAVAILABLE", "another membership change is still in progress. Try again.");
  }

  /** Returns the number of a new heartbeat round, or a number that is never reached if `leader` has stepped down. */
  #requestVoterRound(leader: LeaderStatus): number {
    const { raft } = this.#dependencies;
    return raft.leaderStatus === leader ? raft.requestReadRound("voters") : Infinity;
  }

  /** Uses a new heartbeat round, because a voter that has just crashed still looks active. Also confirms leadership. */
  async #checkLiveQuorum(leader: LeaderStatus, next: Membership): Promise<void> {
    const { raft, scheduler, settings } = this.#dependencies;
    const round = this.#requestVoterRound(leader);
    const isLive = (voter: Member): boolean => {
      // A voter without a `Progress` is this node, or a new node that has just replied to the probe in `findNode`.
      const progress = leader.getProgress(voter);
      return !progress || progress.round >= round;
    };
    const quorum = new Quorum(next);
    const isConfirmed = (): boolean => leader.confirmedRound >= round;
    const isSettled = (): boolean =>
      raft.leaderStatus !== leader || (isConfirmed() && quorum.isReachedBy(isLive));
    await scheduler.waitUntil(isSettled, getElectionTimeoutMs(settings));
    if (raft.leaderStatus !== leader || !isConfirmed()) throw createNotLeaderError(raft);
    if (quorum.isReachedBy(isLive)) return;
    const unreachable = getVoters(next.members).filter((voter) => !isLive(voter));
    throw createChangeRejectedError(
      `that would leave no live quorum: ${formatNodeIds(unreachable.map(({ id }) => id))} did not respond. ` +
        "Restart or remove the unreachable voters first.",
    );
  }

  /**
   * In `recover` mode a voter that misses a change could later fence the members that it knows and form a second
   * cluster. Every voter must therefore acknowledge the current membership, or have stopped, in which case it waits for
   * clearance when it restarts. Suspending a voter needs no check, because the others still wait for it at a cold
   * start.
   */
  async #checkVotersAckedOrFenced(
    leader: LeaderStatus,
    current: Membership,
    next: Membership,
  ): Promise<void> {
    if (current.watchdog.mode !== "recover" && next.watchdog.mode !== "recover") return;
    const voters = getVotersAndSuspended(current);
    if (
      current.watchdog.mode === next.watchdog.mode &&
      haveSameVoterConfig(voters, getVotersAndSuspended(next))
    )
      return;
    const { scheduler, settings } = this.#dependencies;
    const round = this.#requestVoterRound(leader);
    const isReplaced = (old: Member): boolean =>
      next.members.some((other) => other.id === old.id && !isSameNode(other, old));
    // Require `match >= current.version`. Every new voter is already a non-voter in `current`, so a follower that has
    // stored `current` includes it in the ids that it fences.
    const hasAcked = (progress: ProgressStatus | undefined): boolean =>
      !progress || (progress.round >= round && progress.match >= current.version);
    const getUnackedVoters = (): Member[] =>
      voters.filter((member) => !hasAcked(leader.getProgress(member)) && !isReplaced(member));
    if (await scheduler.waitUntil(() => getUnackedVoters().length === 0, getElectionTimeoutMs(settings)))
      return;
    // `fence_command` checks node ids, so it fails for an id that restarted with an empty data directory. Treat a voter
    // as stopped if a new incarnation replies at its address; otherwise two wiped voters block each other's join.
    const unackedVoters = getUnackedVoters();
    const areReplaced = await Promise.all(
      unackedVoters.map((member) => this.#dependencies.prober.isReplaced(member)),
    );
    const ids = unackedVoters.filter((_, index) => !areReplaced[index]).map(({ id }) => id);
    if (ids.length === 0 || (settings.watchdog.canFence && (await this.#dependencies.fence(ids)))) return;
    throw createChangeRejectedError(
      `in recover mode every voter must learn of this change, but ${formatNodeIds(ids)} did not respond or catch up, ` +
        "and did not pass the fence command. Wait for the missing voters, or stop them.",
    );
  }

  async #waitForCommit(term: number, index: number): Promise<Membership> {
    const { raft, scheduler, settings } = this.#dependencies;
    const { log } = raft;
    let termAtIndex: number | undefined;
    const isDecided = (): boolean => {
      if (log.commit < index) return false;
      termAtIndex ??= log.termAt(index);
      return termAtIndex !== term || !log.committedMembership.outgoing;
    };
    const decided = await scheduler.waitUntil(
      isDecided,
      COMMIT_WAIT_IN_ELECTION_TIMEOUTS * getElectionTimeoutMs(settings),
    );
    if (decided && termAtIndex === term) return log.committedMembership;
    if (decided && termAtIndex !== undefined) throw createNotLeaderError(raft);
    throw new MetaError(
      "OUTCOME_UNKNOWN",
      "the change was started but not committed in time. See /v1/cluster/membership, and repeat it if necessary.",
    );
  }
}
