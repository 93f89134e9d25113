import type { Clock } from "../../common/clock.ts";
import { getErrorMessage, MetaError } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import { hasVote, isSameNode, type Member } from "../../raft/membership.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { SnapshotInstaller } from "../apply/snapshot-installer.ts";
import { chooseNextEpoch } from "../cluster/epoch.ts";
import { createChangeRejectedError, formatNodeIds } from "../cluster/errors.ts";
import type { LocalMembershipState } from "../cluster/local-membership-state.ts";
import type { RecoveryPromise } from "../cluster/local-metadata.ts";
import { callPeer, type RequestOf } from "../cluster/peer-calls.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Peers } from "../cluster/peers.ts";
import type { HealthMonitor } from "../health/health-monitor.ts";
import type { RecoveryReport } from "../interfaces/api.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { RandomSource, NodeSettings } from "../interfaces/environment.ts";
import type { Network } from "../interfaces/network.ts";
import type { EntryTimestamper } from "../proposals/entry-timestamper.ts";
import type { Scheduler } from "../scheduler.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";
import { buildRecoveredMembership, buildRecoveryReport, getLostIds, rankSurvivors } from "./recovery-plan.ts";
import { getLatestEpoch, type RecoveryPromises } from "./recovery-promises.ts";
import type { StartupBarrier } from "./startup-barrier.ts";

const NEW_LEADER_IN_ELECTION_TIMEOUTS = 10;
/** The backoff after a failed attempt, so that the fence command is not run in a tight loop. */
const RETRY_IN_ELECTION_TIMEOUTS = 5;
const TERM_GAP = 1_000_000;

export interface RecoveryCoordinatorDependencies {
  readonly raft: RaftHandle<"campaign" | "forceNewCluster">;
  readonly peers: Pick<Peers, "clusterId" | "getOtherMembers">;
  readonly scheduler: Pick<Scheduler, "isHalted" | "waitUntil">;
  readonly disk: Pick<Disk, "quarantineReason">;
  readonly network: Pick<Network, "call">;
  readonly clock: Clock;
  readonly random: RandomSource;
  readonly logger: Logger;
  readonly settings: Pick<NodeSettings, "heartbeatMs" | "watchdog">;
  readonly timestamper: Pick<EntryTimestamper, "createCommandPayload">;
  readonly snapshotInstaller: Pick<SnapshotInstaller, "isBusy">;
  readonly prober: Pick<PeerProber, "probeNode">;
  readonly membershipState: Pick<LocalMembershipState, "isInMembership" | "isRecoverModeCertain">;
  readonly recoveryPromises: Pick<
    RecoveryPromises,
    "add" | "dropFinishedPromises" | "dropPromisesOfDeadCoordinator"
  >;
  readonly startupBarrier: Pick<StartupBarrier, "clear" | "isAwaitingClearance">;
  readonly healthMonitor: Pick<HealthMonitor, "msSinceQuorumContact">;
  readonly fence: (ids: readonly number[]) => Promise<boolean>;
  readonly getStatusReport: () => PeerStatusReport;
}

/**
 * Runs a forced recovery after the loss of the quorum: the survivors make a promise, the lost nodes are fenced, and the
 * survivor with the most up-to-date log starts a new epoch. A recovery that an operator requests skips the fence.
 */
export class RecoveryCoordinator {
  readonly #dependencies: RecoveryCoordinatorDependencies;
  /** The epoch of the attempt that this node is coordinating. */
  #attemptEpoch: number | undefined;
  #retryAtMs = -Infinity;

  constructor(dependencies: RecoveryCoordinatorDependencies) {
    this.#dependencies = dependencies;
  }

  /** Call it periodically. */
  async recoverIfDue(): Promise<void> {
    const { raft, settings, clock } = this.#dependencies;
    const { recoveryPromises, startupBarrier, membershipState, healthMonitor } = this.#dependencies;
    await recoveryPromises.dropFinishedPromises(this.#attemptEpoch);
    const isDue = healthMonitor.msSinceQuorumContact >= settings.watchdog.maxQuorumLossMs;
    if (!isDue || clock.monotonicMs() < this.#retryAtMs) return;
    const { watchdog } = raft.log.committedMembership;
    const mayFence = watchdog.mode === "recover" && !watchdog.paused && settings.watchdog.canFence;
    if (!(await recoveryPromises.dropPromisesOfDeadCoordinator(mayFence))) this.#backOff();
    if (mayFence && !startupBarrier.isAwaitingClearance && membershipState.isInMembership)
      await this.#recoverIfCoordinator();
  }

  /** Runs a recovery that an operator requested. */
  async recover(keep: readonly number[], dryRun: boolean, by: string): Promise<RecoveryReport> {
    const { raft, peers, network, settings } = this.#dependencies;
    if (!keep.includes(raft.self.id)) {
      throw createChangeRejectedError(
        `node ${raft.self.id} is not in --keep. Send the command to one of the nodes that are.`,
      );
    }
    const kept = peers.getOtherMembers().filter(({ id }) => keep.includes(id));
    const unknownId = keep.find((id) => id !== raft.self.id && !kept.some((member) => member.id === id));
    if (unknownId !== undefined) {
      throw createChangeRejectedError(
        `node ${raft.self.id} knows no member ${unknownId}, and its log may be behind. Check the id, or send ` +
          `the command to the kept node with the most complete log. If that is node ${raft.self.id}, omit ${unknownId}.`,
      );
    }
    const survivors = await this.#findSurvivors(kept);
    const missing = keep.find((id) => !survivors.some((node) => node.id === id));
    if (missing !== undefined) {
      throw createChangeRejectedError(
        `node ${missing} is not a running member with intact data. Start it, or omit it from --keep.`,
      );
    }
    const { membership } = raft.log;
    const isLost = (member: Member): boolean => !keep.includes(member.id);
    const report = buildRecoveryReport(membership, survivors, !raft.log.quorum.isReachedBy(isLost), !dryRun);
    if (survivors.some((node) => node.leader !== undefined)) {
      if (report.dropped.length === 0)
        return { ...report, possibleLoss: "Nothing: the cluster already has these members." };
      throw createChangeRejectedError(
        "the cluster has a leader, so it needs no forced recovery. Remove members with `metactl reconfig`.",
      );
    }
    const [coordinator] = survivors;
    if (dryRun || !coordinator) return report;
    if (coordinator.id === raft.self.id) await this.#coordinate(survivors, true, by);
    else {
      const timeoutMs = 2 * NEW_LEADER_IN_ELECTION_TIMEOUTS * getElectionTimeoutMs(settings);
      await callPeer(
        network,
        coordinator.addresses.raft,
        { kind: "recover", keep: [...keep], by },
        timeoutMs,
      );
    }
    return report;
  }

  async handlePromiseRequest({
    from,
    pledge: promise,
    forced,
  }: RequestOf<"pledge">): Promise<PeerStatusReport> {
    if (from.clusterId !== this.#dependencies.peers.clusterId)
      throw createChangeRejectedError("this node is in another cluster.");
    if (this.#attemptEpoch !== undefined)
      throw createChangeRejectedError(
        `node ${this.#dependencies.raft.self.id} is coordinating another recovery.`,
      );
    return this.#makePromise(promise, forced);
  }

  async #recoverIfCoordinator(): Promise<void> {
    const { raft, peers, logger } = this.#dependencies;
    const survivors = await this.#findSurvivors(peers.getOtherMembers());
    const isSurvivor = (member: Member): boolean => survivors.some((node) => isSameNode(node, member));
    const isCoordinator = survivors[0]?.id === raft.self.id && survivors.some((node) => node.canClearPeers);
    const couldElect =
      raft.log.quorum.isReachedBy(isSurvivor) &&
      survivors.every((node) => node.recoveryPromises.length === 0);
    if (!isCoordinator || couldElect || survivors.some((node) => node.leader !== undefined)) return;
    if (!this.#dependencies.membershipState.isRecoverModeCertain) return;
    try {
      await this.#coordinate(survivors, false, "the watchdog");
    } catch (error) {
      if (!(error instanceof MetaError)) throw error;
      logger.warn({ cause: error.message }, "the quorum could not be restored");
      this.#backOff();
    }
  }

  #backOff(): void {
    const { clock, settings } = this.#dependencies;
    this.#retryAtMs = clock.monotonicMs() + RETRY_IN_ELECTION_TIMEOUTS * getElectionTimeoutMs(settings);
  }

  async #findSurvivors(members: readonly Member[]): Promise<PeerStatusReport[]> {
    const replies = await Promise.all(members.map((member) => this.#dependencies.prober.probeNode(member)));
    const nodes = [this.#dependencies.getStatusReport(), ...replies.filter((node) => node !== undefined)];
    return rankSurvivors(nodes.filter((node) => node.directory === "used" && node.clusterId !== ""));
  }

  async #makePromise(promise: RecoveryPromise, forced: boolean): Promise<PeerStatusReport> {
    const { raft, disk, snapshotInstaller, startupBarrier, recoveryPromises } = this.#dependencies;
    const name = `node ${raft.self.id}`;
    if (raft.leader) throw createChangeRejectedError(`${name} has a leader.`);
    if (disk.quarantineReason || snapshotInstaller.isBusy)
      throw createChangeRejectedError(`${name} is rebuilding its data.`);
    if (startupBarrier.isAwaitingClearance && !forced)
      throw createChangeRejectedError(`${name} has restarted and is awaiting clearance.`);
    if (promise.epoch <= getLatestEpoch(this.#dependencies.getStatusReport()))
      throw createChangeRejectedError(`${name} knows of an attempt at epoch ${promise.epoch} or later.`);
    await recoveryPromises.add(promise);
    return this.#dependencies.getStatusReport();
  }

  async #coordinate(candidates: readonly PeerStatusReport[], forced: boolean, by: string): Promise<void> {
    const { raft, scheduler, clock, settings, logger, startupBarrier, recoveryPromises } = this.#dependencies;
    if (this.#attemptEpoch !== undefined)
      throw createChangeRejectedError("a recovery is already in progress.");
    const epoch = chooseNextEpoch(clock, Math.max(...candidates.map(getLatestEpoch)));
    this.#attemptEpoch = epoch;
    try {
      const survivors = await this.#collectPromises(candidates, { epoch, coordinator: raft.self }, forced);
      const lost = await this.#fenceLostNodes(survivors, forced);
      if (scheduler.isHalted) return;
      // This node's log can end in a later term and still lack entries that another survivor has committed. Such a
      // survivor cannot follow this log, so it is evicted.
      const kept = survivors.filter((node) => node.id === raft.self.id || raft.log.matchTerm(node.commit));
      const payload = this.#dependencies.timestamper.createCommandPayload({ kind: "newEpoch" });
      const term = this.#chooseUnusedTerm(survivors);
      raft.forceNewCluster(buildRecoveredMembership(raft.log.membership, kept, epoch), payload, term);
      startupBarrier.clear();
      logger.warn(
        { by, epoch, kept: kept.map(({ id }) => id), lost },
        "forced a new cluster after a lost quorum",
      );
    } finally {
      this.#attemptEpoch = undefined;
      await recoveryPromises.dropFinishedPromises(undefined);
    }
    await scheduler.waitUntil(() => raft.log.durable === raft.log.lastIndex);
    raft.campaign();
    const isEpochCommitted = (): boolean => raft.log.committedMembership.epoch >= epoch;
    if (
      await scheduler.waitUntil(
        isEpochCommitted,
        NEW_LEADER_IN_ELECTION_TIMEOUTS * getElectionTimeoutMs(settings),
      )
    )
      return;
    throw new MetaError("OUTCOME_UNKNOWN", "the new cluster has not elected a leader yet. See /v1/ready.");
  }

  /**
   * The lost nodes may have held elections that no survivor saw, and another attempt may have started an epoch. A large
   * random gap avoids their terms, so that a term and an index still identify one entry.
   */
  #chooseUnusedTerm(survivors: readonly PeerStatusReport[]): number {
    const gap = Math.floor(TERM_GAP * (1 + this.#dependencies.random.fraction()));
    return Math.max(...survivors.map((node) => node.term)) + gap;
  }

  async #collectPromises(
    candidates: readonly PeerStatusReport[],
    promise: RecoveryPromise,
    forced: boolean,
  ): Promise<PeerStatusReport[]> {
    const { raft, network, settings } = this.#dependencies;
    // The coordinator promises first: the other nodes treat the absence of its promise as an aborted attempt.
    const from = await this.#makePromise(promise, forced);
    const request = { kind: "pledge", from, pledge: promise, forced } as const;
    const pendingReplies = candidates
      .filter(({ id }) => id !== raft.self.id)
      .map(async (node) => {
        const reply = await callPeer(network, node.addresses.raft, request, getElectionTimeoutMs(settings));
        if (!isSameNode(reply, node)) throw createChangeRejectedError(`node ${node.id} was replaced`);
        return reply;
      });
    const others = await Promise.all(pendingReplies).catch((error: unknown) => {
      throw createChangeRejectedError(`not every survivor made its promise: ${getErrorMessage(error)}`);
    });
    const survivors = rankSurvivors([from, ...others]);
    if (survivors[0] !== from)
      throw createChangeRejectedError("another survivor's log is now more up to date. Try again.");
    return survivors;
  }

  async #fenceLostNodes(survivors: readonly PeerStatusReport[], forced: boolean): Promise<number[]> {
    const lost = getLostIds(survivors);
    if (forced || lost.length === 0) return lost;
    const { raft } = this.#dependencies;
    if (!survivors.some((node) => hasVote(raft.log.membership, node)))
      throw createChangeRejectedError("no voter survives.");
    if (await this.#dependencies.fence(lost)) return lost;
    throw createChangeRejectedError(`the fence command did not confirm that ${formatNodeIds(lost)} stopped.`);
  }
}
