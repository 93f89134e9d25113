import { parseAddress } from "../../common/address.ts";
import type { Clock } from "../../common/clock.ts";
import { hasCode, MetaError } from "../../common/errors.ts";
import type { Reconfiguration, ReconfigurationOutcome } from "../../protocol/reconfiguration.ts";
import { findMember, type Member, type Membership, getVoters } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import { createChangeRejectedError, formatNodeIds } from "../cluster/errors.ts";
import { createMemberFromReport, type PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Peers } from "../cluster/peers.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { Scheduler } from "../scheduler.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";
import type { ClusterUpgrader } from "./cluster-upgrader.ts";
import type { ChangeResult, ConfChangeProposer } from "./conf-change-proposer.ts";
import type { JoinHandler } from "./join-handler.ts";
import { buildMembershipReport, describeSinglePointsOfFailure } from "./membership-report.ts";
import { checkRequest, planChange, withMembers, withRole } from "./plan.ts";

/** The time that new voters may take to catch up before the change fails. */
export const CATCH_UP_MS = 10 * 60_000;

export interface ReconfigurerDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "isReachable">;
  readonly scheduler: Pick<Scheduler, "waitUntil">;
  readonly clock: Clock;
  readonly settings: Pick<NodeSettings, "heartbeatMs" | "watchdog">;
  readonly proposer: Pick<ConfChangeProposer, "hasCaughtUp" | "proposeChange">;
  readonly upgrader: Pick<ClusterUpgrader, "checkSupportsClusterVersion">;
  readonly joinHandler: Pick<JoinHandler, "findNode">;
}

/**
 * Executes an operator's change on the leader. New voters first catch up as learners; then the whole change is applied.
 */
export class Reconfigurer {
  readonly #dependencies: ReconfigurerDependencies;

  constructor(dependencies: ReconfigurerDependencies) {
    this.#dependencies = dependencies;
  }

  async reconfigure(change: Reconfiguration, by: string): Promise<ReconfigurationOutcome> {
    checkRequest(change);
    if (change.watchdog?.mode === "recover" && !this.#dependencies.settings.watchdog.canFence) {
      throw createChangeRejectedError(
        "recover mode needs a fence command. Set watchdog.fence_command on every member first.",
      );
    }
    const reports = await this.#probeListedNodes(change);
    const found = reports.map(createMemberFromReport);
    let version = change.version;
    const checkPreconditions = (current: Membership): void => {
      checkVersion(current, version);
      for (const report of reports) this.#dependencies.upgrader.checkSupportsClusterVersion(report);
    };
    const plan = (current: Membership): Membership => {
      checkPreconditions(current);
      return planChange(current, change, found);
    };
    const request = { action: `reconfiguration ${JSON.stringify(change)}`, by, plan };
    const dryRunResult = await this.#dependencies.proposer.proposeChange({ ...request, dryRun: true });
    if (change.dryRun || !dryRunResult.changed) return this.#buildOutcome(dryRunResult, found);

    const { log } = this.#dependencies.raft;
    const newVoters = getVoters(dryRunResult.membership.members).filter(
      (voter) => findMember(log.committedMembership, voter)?.role !== "voter",
    );
    const newMembers = newVoters.filter((voter) => !findMember(log.committedMembership, voter));
    if (newMembers.length > 0) {
      const staged = await this.#dependencies.proposer.proposeChange({
        ...request,
        plan: (current) => {
          checkPreconditions(current);
          return withMembers(
            current,
            newMembers.map((voter) => withRole(voter, "learner")),
          );
        },
      });
      if (version !== undefined) version = staged.membership.version;
    }
    try {
      await this.#waitToCatchUp(newVoters);
      return this.#buildOutcome(await this.#dependencies.proposer.proposeChange(request), found);
    } catch (error) {
      if (newMembers.length === 0 || !(error instanceof MetaError)) throw error;
      const ids = newMembers.map(({ id }) => id);
      // The learners have been added, so the error code must not imply that the request had no effect.
      const code = hasCode(error, "NOT_LEADER", "UNAVAILABLE") ? "OUTCOME_UNKNOWN" : error.code;
      throw new MetaError(
        code,
        `${error.message} Added without a vote so far: ${formatNodeIds(ids)}. Repeat the change, or undo that with --remove.`,
      );
    }
  }

  /** Probes the nodes that `change` lists. An existing member whose endpoint is unchanged need not be reachable. */
  async #probeListedNodes(change: Reconfiguration): Promise<PeerStatusReport[]> {
    const { raft, peers } = this.#dependencies;
    const found: PeerStatusReport[] = [];
    for (const { id, endpoint } of change.members ?? change.add ?? []) {
      parseAddress(endpoint);
      const member = raft.log.membership.members.find(
        (other) => other.id === id && other.addresses.raft === endpoint,
      );
      if (member && peers.isReachable(member)) continue;
      try {
        found.push(await this.#dependencies.joinHandler.findNode(id, endpoint));
      } catch (error) {
        if (!member)
          throw hasCode(error, "INVALID_CONFIG") ? createChangeRejectedError(error.message) : error;
      }
    }
    return found;
  }

  async #waitToCatchUp(voters: readonly Member[]): Promise<void> {
    const { raft, clock, scheduler, settings } = this.#dependencies;
    const leader = raft.leaderStatus;
    const deadlineMs = clock.monotonicMs() + CATCH_UP_MS;
    while (leader && raft.leaderStatus === leader) {
      const commitIndex = raft.log.commit;
      const getLaggingVoters = (): Member[] =>
        voters.filter((voter) => !this.#dependencies.proposer.hasCaughtUp(voter, commitIndex));
      if (
        await scheduler.waitUntil(() => getLaggingVoters().length === 0, getElectionTimeoutMs(settings) / 2)
      )
        return;
      const isLate = clock.monotonicMs() > deadlineMs;
      const failedVoter = getLaggingVoters().find(
        (voter) => isLate || leader.getProgress(voter)?.isRecentlyActive !== true,
      );
      if (failedVoter)
        throw createChangeRejectedError(
          `node ${failedVoter.id} ${isLate ? "has not caught up" : "is unreachable"}, so it cannot vote yet.`,
        );
    }
    throw new MetaError("NOT_LEADER", "the leader changed while new voters were catching up.");
  }

  #buildOutcome({ changed, membership }: ChangeResult, found: readonly Member[]): ReconfigurationOutcome {
    const isReachable = (member: Member): boolean =>
      this.#dependencies.peers.isReachable(member) || found.some(({ id }) => id === member.id);
    return {
      changed,
      membership: buildMembershipReport(membership, isReachable),
      warnings: describeSinglePointsOfFailure(membership),
    };
  }
}

function checkVersion({ version }: Membership, expected: number | undefined): void {
  if (expected === undefined || expected === version) return;
  throw new MetaError(
    "VERSION_CONFLICT",
    `the membership has version ${version}, not ${expected}. Read it again before you retry.`,
  );
}
