import { MetaError } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import type { UpgradeOutcome } from "../../protocol/cluster-version.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { AppliedState } from "../apply/applied-state.ts";
import { createChangeRejectedError, createNotLeaderError, formatNodeIds } from "../cluster/errors.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Peers } from "../cluster/peers.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { EntryTimestamper } from "../proposals/entry-timestamper.ts";
import type { Scheduler } from "../scheduler.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";
import { COMMIT_WAIT_IN_ELECTION_TIMEOUTS } from "./conf-change-proposer.ts";

export interface ClusterUpgraderDependencies {
  readonly raft: RaftHandle<"propose">;
  readonly peers: Pick<Peers, "getOtherMembers">;
  readonly scheduler: Pick<Scheduler, "waitUntil">;
  readonly logger: Logger;
  readonly settings: Pick<NodeSettings, "autoUpgrade" | "heartbeatMs" | "maxClusterVersion" | "release">;
  readonly timestamper: Pick<EntryTimestamper, "createCommandPayload">;
  readonly appliedState: Pick<AppliedState, "machine" | "position">;
  readonly prober: Pick<PeerProber, "getProbeResult" | "probeNode">;
}

/**
 * Raises the cluster version. Invariant: when the leader appends `setClusterVersion`, every member of its latest
 * membership supports that version, and the leader afterwards admits only nodes that support it.
 */
export class ClusterUpgrader {
  readonly #dependencies: ClusterUpgraderDependencies;
  /** The last `setClusterVersion` that this node appended. It may not be applied yet. */
  #proposal: { readonly term: number; readonly version: number } | undefined;

  constructor(dependencies: ClusterUpgraderDependencies) {
    this.#dependencies = dependencies;
  }

  /** Call it periodically. It sends no request unless the members' last reports allow an upgrade. */
  async upgradeIfAllowed(): Promise<void> {
    const { raft, peers, settings, logger } = this.#dependencies;
    const { clusterVersion } = this.#dependencies.appliedState.machine;
    const allowsUpgrade = (
      member: Pick<PeerStatusReport, "autoUpgrade" | "maxClusterVersion"> | undefined,
    ): boolean => member !== undefined && member.autoUpgrade && member.maxClusterVersion > clusterVersion;
    if (!raft.leaderStatus?.canProposeConfChange || !allowsUpgrade(settings)) return;
    if (
      !peers
        .getOtherMembers()
        .every((member) => allowsUpgrade(this.#dependencies.prober.getProbeResult(member)?.report))
    )
      return;
    try {
      await this.upgrade("the leader", allowsUpgrade);
    } catch (error) {
      if (!(error instanceof MetaError)) throw error;
      logger.info({ cause: error.message }, "raising the cluster version is postponed");
    }
  }

  /** Runs on the leader. Resolves once this node has applied the highest version that all members support. */
  async upgrade(
    by: string,
    allowsUpgrade: (report: PeerStatusReport) => boolean = () => true,
  ): Promise<UpgradeOutcome> {
    const { raft, settings, logger } = this.#dependencies;
    const { leaderStatus: leader, log } = raft;
    const { membership } = log;
    if (!leader) throw createNotLeaderError(raft);
    const clusterVersion = this.#getLatestAppendedVersion();
    const unchanged = { changed: false, cluster_version: clusterVersion };
    if (this.#dependencies.appliedState.machine.clusterVersion < clusterVersion)
      return this.#waitUntilApplied(clusterVersion);
    if (clusterVersion >= settings.maxClusterVersion) return unchanged;

    const { reports, unreachableIds } = await this.#probeMembers();
    const isStale =
      raft.leaderStatus !== leader ||
      log.membership !== membership ||
      this.#getLatestAppendedVersion() !== clusterVersion;
    if (isStale || !leader.canProposeConfChange) {
      throw new MetaError("UNAVAILABLE", "the leader or the membership is changing. Try again.");
    }
    this.#checkReleases(reports, clusterVersion);
    if (unreachableIds.length > 0) {
      throw createChangeRejectedError(
        `the cluster stays at version ${clusterVersion}: ${formatNodeIds(unreachableIds)} did not respond. ` +
          "Start or remove every such member.",
      );
    }
    if (!reports.every(allowsUpgrade)) return unchanged;
    const version = Math.min(...[settings, ...reports].map(({ maxClusterVersion }) => maxClusterVersion));
    this.#proposal = { term: leader.term, version };
    raft.propose(this.#dependencies.timestamper.createCommandPayload({ kind: "setClusterVersion", version }));
    const outcome = await this.#waitUntilApplied(version);
    logger.info({ version, by }, "raised the cluster version");
    return outcome;
  }

  /** Runs on any member. Throws CHANGE_REFUSED if a member's release prevents the upgrade. */
  async checkMemberReleases(): Promise<void> {
    const { clusterVersion } = this.#dependencies.appliedState.machine;
    if (clusterVersion >= this.#dependencies.settings.maxClusterVersion) return;
    this.#checkReleases((await this.#probeMembers()).reports, clusterVersion);
  }

  /** Throws unless `node` supports every version in the leader's log. No `await` may separate it from the append. */
  checkSupportsClusterVersion(node: PeerStatusReport): void {
    const { release, maxClusterVersion } = this.#dependencies.settings;
    if (node.maxClusterVersion >= maxClusterVersion) return;
    const requiredVersion = this.#getLatestAppendedVersion();
    if (node.maxClusterVersion >= requiredVersion) return;
    throw createChangeRejectedError(
      `node ${node.id} runs release ${node.release}, which does not support cluster version ${requiredVersion}. ` +
        `Upgrade it to release ${release}.`,
    );
  }

  /** The highest version in the leader's log. Throws UNAVAILABLE while entries of earlier terms may still raise it. */
  #getLatestAppendedVersion(): number {
    const { term } = this.#dependencies.raft;
    if (this.#dependencies.appliedState.position.applied.term < term) {
      throw new MetaError("UNAVAILABLE", "the new leader does not know the cluster version yet. Try again.");
    }
    return Math.max(
      this.#dependencies.appliedState.machine.clusterVersion,
      this.#proposal?.term === term ? this.#proposal.version : 0,
    );
  }

  /** Sends new requests, because a member may have been downgraded since its last report. */
  async #probeMembers(): Promise<{ reports: PeerStatusReport[]; unreachableIds: number[] }> {
    const members = this.#dependencies.peers.getOtherMembers();
    const replies = await Promise.all(members.map((member) => this.#dependencies.prober.probeNode(member)));
    return {
      reports: replies.filter((report) => report !== undefined),
      unreachableIds: members.filter((_, index) => !replies[index]).map(({ id }) => id),
    };
  }

  #checkReleases(reports: readonly PeerStatusReport[], clusterVersion: number): void {
    const outdatedIds = reports
      .filter((report) => report.maxClusterVersion <= clusterVersion)
      .map(({ id }) => id);
    if (outdatedIds.length === 0) return;
    throw createChangeRejectedError(
      `the cluster stays at version ${clusterVersion}. ` +
        `Upgrade ${formatNodeIds(outdatedIds)} to release ${this.#dependencies.settings.release} first.`,
    );
  }

  async #waitUntilApplied(version: number): Promise<UpgradeOutcome> {
    const { scheduler, settings } = this.#dependencies;
    const isApplied = (): boolean => this.#dependencies.appliedState.machine.clusterVersion >= version;
    if (
      await scheduler.waitUntil(isApplied, COMMIT_WAIT_IN_ELECTION_TIMEOUTS * getElectionTimeoutMs(settings))
    ) {
      return { changed: true, cluster_version: version };
    }
    throw new MetaError(
      "OUTCOME_UNKNOWN",
      `cluster version ${version} was proposed but not committed in time, and may still take effect. ` +
        "Do not downgrade any member. Repeat the upgrade.",
    );
  }
}
