import type { Clock } from "../common/clock.ts";
import type { Logger } from "../common/logger.ts";
import type { UpgradeOutcome } from "../protocol/cluster-version.ts";
import type { RaftHandle } from "../raft/raft.ts";
import type { AppliedState } from "./apply/applied-state.ts";
import type { SnapshotInstaller } from "./apply/snapshot-installer.ts";
import { Joiner } from "./bootstrap/joiner.ts";
import { LocalMembershipState } from "./cluster/local-membership-state.ts";
import type { LocalMetadata } from "./cluster/local-metadata.ts";
import { decodeRequest, encodeReply, type PeerRequest, type ReplyTo } from "./cluster/peer-calls.ts";
import { PeerProber, type ProbeResult } from "./cluster/peer-prober.ts";
import type { PeerStatusReport } from "./cluster/peer-status-report.ts";
import type { Peers } from "./cluster/peers.ts";
import { ClusterUpgrader } from "./confchange/cluster-upgrader.ts";
import { ConfChangeProposer } from "./confchange/conf-change-proposer.ts";
import { JoinHandler } from "./confchange/join-handler.ts";
import { LeaderRequestForwarder } from "./confchange/leader-request-forwarder.ts";
import { MembershipReconciler } from "./confchange/membership-reconciler.ts";
import { Reconfigurer } from "./confchange/reconfigurer.ts";
import { Watchdog } from "./confchange/watchdog.ts";
import { DiskSpaceMonitor } from "./health/disk-space-monitor.ts";
import { HealthMonitor } from "./health/health-monitor.ts";
import { AckedIndexTracker } from "./integrity/acked-index-tracker.ts";
import { CorruptionChecker } from "./integrity/corruption-checker.ts";
import type { Disk, QuarantineReason } from "./interfaces/disk.ts";
import type { RandomSource, NodeSettings } from "./interfaces/environment.ts";
import type { Network } from "./interfaces/network.ts";
import { StalledDiskFailover } from "./leadership/stalled-disk-failover.ts";
import type { LogWriter } from "./log/log-writer.ts";
import type { EntryTimestamper } from "./proposals/entry-timestamper.ts";
import type { ReadBarrier } from "./reads/read-barrier.ts";
import { EpochGuard } from "./recovery/epoch-guard.ts";
import { RecoveryCoordinator } from "./recovery/recovery-coordinator.ts";
import { RecoveryPromises } from "./recovery/recovery-promises.ts";
import { quarantineIfEpochIsStale } from "./recovery/stale-epoch.ts";
import { StartupBarrier } from "./recovery/startup-barrier.ts";
import type { Scheduler } from "./scheduler.ts";
import { Alarms } from "./status/alarms.ts";
import { buildStatusReport } from "./status/build-status-report.ts";
import { getElectionTimeoutMs } from "./timeouts.ts";

/** The pause between the runs of each background task, in election timeouts. */
const INTERVALS = {
  join: 0.25,
  probe: 1,
  upgrade: 0.25,
  saveHighWaterMark: 0.25,
  saveCommitIndex: 1,
  saveLocalMetadata: 10,
  compareDigests: 30,
  scanState: 10,
};

export interface ClusterControllerDependencies {
  readonly raft: RaftHandle<
    | "campaign"
    | "forceNewCluster"
    | "propose"
    | "proposeConfChange"
    | "requestReadRound"
    | "stepDown"
    | "transferLeadership"
  >;
  readonly peers: Peers;
  readonly scheduler: Scheduler;
  readonly disk: Disk;
  readonly network: Pick<Network, "call">;
  readonly clock: Clock;
  readonly random: RandomSource;
  readonly logger: Logger;
  readonly settings: NodeSettings;
  readonly localMetadata: LocalMetadata;
  readonly appliedState: AppliedState;
  readonly timestamper: EntryTimestamper;
  readonly logWriter: Pick<LogWriter, "busyMs" | "saveCommitIndex">;
  readonly readBarrier: Pick<ReadBarrier, "confirmedAtMs" | "ensureLinearizable" | "size">;
  readonly snapshotInstaller: Pick<SnapshotInstaller, "isBusy">;
  readonly fence: (ids: readonly number[]) => Promise<boolean>;
  readonly quarantineDataDirectory: (reason: QuarantineReason) => void;
}

/** Creates and schedules the background components: membership, recovery, integrity checks and health monitoring. */
export class ClusterController {
  readonly prober: PeerProber;
  readonly membershipState: LocalMembershipState;
  readonly epochGuard: EpochGuard;
  readonly joiner: Joiner;
  readonly leaderRequestForwarder: LeaderRequestForwarder;
  readonly recoveryCoordinator: RecoveryCoordinator;
  readonly healthMonitor: HealthMonitor;
  readonly diskSpaceMonitor: DiskSpaceMonitor;
  readonly alarms: Alarms;
  readonly #dependencies: ClusterControllerDependencies;
  readonly #ackedIndexTracker: AckedIndexTracker;
  readonly #corruptionChecker: CorruptionChecker;
  readonly #stalledDiskFailover: StalledDiskFailover;
  readonly #reconciler: MembershipReconciler;
  readonly #upgrader: ClusterUpgrader;
  #savedDurableIndex = -1;

  constructor(dependencies: ClusterControllerDependencies) {
    this.#dependencies = dependencies;
    const { raft, peers, scheduler, disk, network, clock, random, logger, settings, localMetadata } =
      dependencies;
    const { appliedState, timestamper, logWriter, readBarrier, snapshotInstaller } = dependencies;
    const { fence, quarantineDataDirectory } = dependencies;
    const getStatusReport = (): PeerStatusReport =>
      buildStatusReport({
        raft,
        peers,
        disk,
        clock,
        settings,
        localMetadata,
        appliedState,
        membershipState: this.membershipState,
        epochGuard: this.epochGuard,
        diskSpaceMonitor: this.diskSpaceMonitor,
        ackedIndexTracker: this.#ackedIndexTracker,
      });

    const prober = new PeerProber({
      raft,
      peers,
      scheduler,
      disk,
      network,
      clock,
      settings,
      localMetadata,
      getStatusReport,
      hasLostQuorumContact: () => this.membershipState.isMember && this.healthMonitor.hasLostQuorumContact,
      onProbeResult: (result) => this.#onProbeResult(result),
      onIdentityMismatch: (clusterId, address) => this.onIdentityMismatch(clusterId, address),
    });
    const membershipState = new LocalMembershipState(raft);
    const recoveryPromises = new RecoveryPromises({
      raft,
      peers,
      scheduler,
      clock,
      logger,
      localMetadata,
      prober,
      fence,
    });
    const startupBarrier = new StartupBarrier({ raft, peers, logger, recoveryPromises });
    const epochGuard = new EpochGuard({ raft, recoveryPromises, startupBarrier });
    const healthMonitor = new HealthMonitor({ raft, clock, settings, logWriter, readBarrier, appliedState });
    const diskSpaceMonitor = new DiskSpaceMonitor({ raft, disk, settings, prober });
    const proposer = new ConfChangeProposer({ raft, scheduler, logger, settings, prober, fence });
    const upgrader = new ClusterUpgrader({
      raft,
      peers,
      scheduler,
      logger,
      settings,
      timestamper,
      appliedState,
      prober,
    });
    const joinHandler = new JoinHandler({ raft, peers, disk, settings, prober, proposer, upgrader });
    const reconfigurer = new Reconfigurer({
      raft,
      peers,
      scheduler,
      clock,
      settings,
      proposer,
      upgrader,
      joinHandler,
    });
    const watchdog = new Watchdog({ raft, peers, clock, settings });
    const corruptionChecker = new CorruptionChecker({
      raft,
      scheduler,
      disk,
      clock,
      settings,
      timestamper,
      appliedState,
      prober,
      quarantineDataDirectory,
    });

    this.prober = prober;
    this.membershipState = membershipState;
    this.epochGuard = epochGuard;
    this.healthMonitor = healthMonitor;
    this.diskSpaceMonitor = diskSpaceMonitor;
    this.#upgrader = upgrader;
    this.#corruptionChecker = corruptionChecker;
    this.#ackedIndexTracker = new AckedIndexTracker({ raft, disk, localMetadata, quarantineDataDirectory });
    this.#stalledDiskFailover = new StalledDiskFailover({ raft, appliedState, prober, healthMonitor });
    this.#reconciler = new MembershipReconciler({
      raft,
      scheduler,
      clock,
      logger,
      settings,
      prober,
      proposer,
      watchdog,
    });
    this.alarms = new Alarms({
      raft,
      peers,
      disk,
      clock,
      logger,
      settings,
      prober,
      membershipState,
      watchdog,
      healthMonitor,
      diskSpaceMonitor,
      corruptionChecker,
    });
    this.leaderRequestForwarder = new LeaderRequestForwarder({
      raft,
      peers,
      scheduler,
      network,
      clock,
      settings,
      prober,
      membershipState,
      upgrader,
      joinHandler,
      reconfigurer,
    });
    this.joiner = new Joiner({
      raft,
      peers,
      scheduler,
      disk,
      network,
      clock,
      random,
      logger,
      settings,
      localMetadata,
      timestamper,
      prober,
      membershipState,
      getStatusReport,
      reinitialize: () => this.#reinitialize(),
      finishBootstrap: () => this.#finishBootstrap(),
    });
    this.recoveryCoordinator = new RecoveryCoordinator({
      raft,
      peers,
      scheduler,
      disk,
      network,
      clock,
      random,
      logger,
      settings,
      timestamper,
      snapshotInstaller,
      prober,
      membershipState,
      recoveryPromises,
      startupBarrier,
      healthMonitor,
      fence,
      getStatusReport,
    });
  }

  start(): void {
    const { scheduler, settings } = this.#dependencies;
    const timeoutMs = getElectionTimeoutMs(settings);
    scheduler.repeat(INTERVALS.probe * timeoutMs, async () => {
      this.prober.probeAll();
      this.alarms.logChanges();
      await this.diskSpaceMonitor.measure();
    });
    scheduler.repeat(INTERVALS.join * timeoutMs, () => this.joiner.attemptJoin());
    scheduler.repeat(INTERVALS.probe * timeoutMs, () => this.recoveryCoordinator.recoverIfDue());
    scheduler.repeat(INTERVALS.upgrade * timeoutMs, () => this.#upgrader.upgradeIfAllowed());
    scheduler.repeat(INTERVALS.saveCommitIndex * timeoutMs, () => this.#saveCommitIndex());
    scheduler.repeat(INTERVALS.saveHighWaterMark * timeoutMs, () => this.#saveHighWaterMark());
    scheduler.repeat(INTERVALS.saveLocalMetadata * timeoutMs, () => this.saveLocalMetadata());
    scheduler.repeat(0, async () => {
      await scheduler.sleep(INTERVALS.compareDigests * timeoutMs);
      this.#corruptionChecker.requestDigests();
    });
    scheduler.repeat(INTERVALS.scanState * timeoutMs, () => this.#corruptionChecker.scanStoredState());
  }

  tick(): void {
    this.healthMonitor.tick();
    this.#stalledDiskFailover.tick();
    this.#reconciler.tick();
  }

  async handlePeerRequest(json: unknown, caller: string): Promise<unknown> {
    const request = decodeRequest(json);
    return encodeReply(request.kind, await this.#dispatchRequest(request, caller));
  }

  async #dispatchRequest(request: PeerRequest, caller: string): Promise<ReplyTo<PeerRequest["kind"]>> {
    switch (request.kind) {
      case "describe":
        return this.prober.handleProbe(request);
      case "pledge":
        return this.recoveryCoordinator.handlePromiseRequest(request);
      case "recover":
        await this.recoveryCoordinator.recover(request.keep, false, request.by);
        return {};
      default:
        return this.leaderRequestForwarder.handle(request, caller);
    }
  }

  async upgradeCluster(by: string): Promise<UpgradeOutcome> {
    // Checked here first, because a leader of an older release cannot decode the request and name the cause.
    await this.#upgrader.checkMemberReleases();
    return this.leaderRequestForwarder.handle({ kind: "upgrade" }, by);
  }

  onIdentityMismatch(clusterId: string, address: string): void {
    const localClusterId = this.#dependencies.peers.clusterId;
    this.joiner.onIdentityMismatch(clusterId, address);
    if (localClusterId !== "" && clusterId !== localClusterId) this.alarms.onCallFromOtherCluster(address);
  }

  /** Persists the commit index and the log's high-water mark, for the next start and for offline tools. */
  async saveLogPositions(): Promise<void> {
    await this.#saveCommitIndex();
    await this.#saveHighWaterMark();
  }

  async saveLocalMetadata(): Promise<void> {
    const { disk, localMetadata, peers, raft } = this.#dependencies;
    if (disk.quarantineReason || raft.log.lastIndex === 0) return;
    const contacts = peers.getOtherMembers().map(({ addresses }) => addresses.raft);
    const ackedIndexes = this.#ackedIndexTracker.getAckedIndexes();
    const stored = localMetadata.values;
    if (JSON.stringify([contacts, ackedIndexes]) === JSON.stringify([stored.contacts, stored.ackedIndexes]))
      return;
    await localMetadata.update({ contacts, ackedIndexes });
  }

  async #saveCommitIndex(): Promise<void> {
    const { disk, logWriter } = this.#dependencies;
    if (!disk.quarantineReason) await logWriter.saveCommitIndex();
  }

  async #saveHighWaterMark(): Promise<void> {
    const { disk, raft } = this.#dependencies;
    if (disk.quarantineReason || this.#savedDurableIndex === raft.log.durable) return;
    this.#savedDurableIndex = raft.log.durable;
    await disk.saveHighWaterMark();
  }

  #onProbeResult({ report, requestedAtMs }: ProbeResult): void {
    const { raft, peers, scheduler, disk, localMetadata, quarantineDataDirectory } = this.#dependencies;
    // A quarantined node rejoins, but a node that was removed while running must stay out until it is restarted.
    if (this.membershipState.isInMembership || !this.membershipState.hasServed) {
      quarantineIfEpochIsStale(
        { raft, peers, scheduler, disk, localMetadata, quarantineDataDirectory },
        report,
      );
    }
    if (scheduler.isHalted) return;
    this.membershipState.onPeerReport(report);
    this.epochGuard.onPeerReport(report, requestedAtMs);
    this.#ackedIndexTracker.onPeerReport(report);
    this.#corruptionChecker.checkAgainstPeers();
  }

  /** Persists the first entry before the cluster id: a node with a cluster id and no entry would never bootstrap. */
  async #finishBootstrap(): Promise<void> {
    const { raft, disk, peers, scheduler } = this.#dependencies;
    await scheduler.waitUntil(() => raft.log.durable === raft.log.lastIndex);
    await disk.saveClusterId(peers.clusterId);
    scheduler.run(() => raft.campaign());
  }

  async #reinitialize(): Promise<void> {
    const { disk, localMetadata, logger, appliedState } = this.#dependencies;
    const { quarantineReason } = disk;
    const hasLostWrites = localMetadata.values.eviction?.lostWrites === true;
    await appliedState.replace(
      async () => {
        const quarantineDirectory = await disk.reinitialize();
        await localMetadata.update({ eviction: undefined });
        logger.warn(
          { aside: quarantineDirectory, ...quarantineReason },
          "kept the old files aside; rebuilding from peers",
        );
        if (hasLostWrites) this.alarms.onWritesQuarantined(quarantineDirectory);
        return true;
      },
      () => undefined,
    );
  }
}
