import type { Cancel } from "../common/clock.ts";
import { hasCode, MetaError } from "../common/errors.ts";
import type { Applier, StateReader } from "../kv/interfaces.ts";
import type { UpgradeOutcome } from "../protocol/cluster-version.ts";
import type {
  MembershipReport,
  Reconfiguration,
  ReconfigurationOutcome,
} from "../protocol/reconfiguration.ts";
import type { CommandResult } from "../protocol/results.ts";
import type { Entry } from "../raft/entry.ts";
import { RaftLog } from "../raft/log.ts";
import type { Member, Membership } from "../raft/membership.ts";
import { Raft } from "../raft/raft.ts";
import { loadStateMachine } from "./apply/applied-state.ts";
import { ClusterController } from "./cluster-controller.ts";
import { createRemovedError } from "./cluster/errors.ts";
import { LocalMetadata } from "./cluster/local-metadata.ts";
import { Peers } from "./cluster/peers.ts";
import { buildMembershipReport } from "./confchange/membership-report.ts";
import { createDiskFullError } from "./health/disk-space-monitor.ts";
import type { NodeApi, RecoveryReport, WriteOptions } from "./interfaces/api.ts";
import type { Disk, Snapshot, QuarantineReason } from "./interfaces/disk.ts";
import type { Environment, NodeSettings } from "./interfaces/environment.ts";
import type { PeerHandler } from "./interfaces/network.ts";
import type { NodeStatus } from "./interfaces/status.ts";
import { findLeaderMember } from "./leadership/find-leader-member.ts";
import { startLeadershipTransfer } from "./leadership/transfer-leadership.ts";
import { PeerMessageHandler } from "./peer-message-handler.ts";
import { ReadyLoop } from "./ready-loop.ts";
import { Scheduler } from "./scheduler.ts";
import { StatusCollector } from "./status/status-collector.ts";
import { getElectionTimeoutMs } from "./timeouts.ts";
import type { WatchHub } from "./watches/watch-hub.ts";

/** Loads a node from its data directory. The node is idle until `start` is called. */
export async function startNode(environment: Environment, settings: NodeSettings): Promise<MetaNode> {
  const { disk, clock } = environment;
  const log = loadLog(disk);
  // The process may have stopped after it bootstrapped a cluster and before it persisted the cluster id.
  if (disk.identity.clusterId === "" && log.membership.clusterId !== "") {
    await disk.saveClusterId(log.membership.clusterId);
  }
  const machine = await loadStateMachine({ disk, clock, random: environment.random, settings });
  return new MetaNode(environment, settings, log, machine);
}

function loadLog(disk: Disk): RaftLog {
  const { stored } = disk.log;
  const { applied, membership } = disk.state.checkpoint;
  const memberships = [membership, ...stored.memberships.filter(({ version }) => version > applied.index)];
  const commit = Math.max(applied.index, Math.min(stored.commit, stored.lastIndex));
  return new RaftLog({ ...stored, memberships, commit }, (index) => disk.log.read(index));
}

/** The facts whose change is announced to the `onClusterChange` listeners. */
interface ClusterState {
  readonly leaderIncarnation: string | undefined;
  readonly membership: Membership | undefined;
  readonly isRemoved: boolean;
}

/** A running node. It creates the components, drives them, and halts them on shutdown or on an error. */
export class MetaNode implements NodeApi {
  readonly peerHandler: PeerHandler;
  readonly #environment: Environment;
  readonly #settings: NodeSettings;
  readonly #scheduler: Scheduler;
  readonly #raft: Raft;
  readonly #peers: Peers;
  readonly #readyLoop: ReadyLoop;
  readonly #controller: ClusterController;
  readonly #statusCollector: StatusCollector;
  readonly #listeners = new Set<() => void>();
  #clusterState: ClusterState = { leaderIncarnation: undefined, membership: undefined, isRemoved: false };
  #lastLeaderIncarnation: string | undefined;
  #leaderChangeCount = 0;
  #canServeWatches = true;
  #hasRelinquishedLeadership = false;
  #shutdown: Promise<void> | undefined;

  constructor(environment: Environment, settings: NodeSettings, log: RaftLog, machine: Applier) {
    const { disk, network, clock, logger, timings } = environment;
    const random = environment.random;
    const self = { id: disk.identity.id, incarnation: disk.identity.incarnation };
    const fence = (ids: readonly number[]): Promise<boolean> => environment.fence(ids);
    const quarantineDataDirectory = (reason: QuarantineReason): void => this.#quarantineDataDirectory(reason);
    const scheduler = new Scheduler(
      clock,
      () => this.#runIteration(),
      (error) => this.#onError(error),
    );
    const localMetadata = new LocalMetadata(disk);
    const raft = new Raft(self, log, disk.vote, {
      usesReadLease: settings.readMode === "lease",
      monotonicMs: () => clock.monotonicMs(),
      random: () => random.fraction(),
      createNoopPayload: () => this.#readyLoop.timestamper.createPayload(),
      needsCommitNotification: () => this.#readyLoop.hasWaiters,
      mayCampaign: () => this.#mayCampaign(),
    });
    const peers = new Peers({ raft, network, clock, settings }, disk.identity.clusterId);
    const readyLoop = new ReadyLoop(
      {
        raft,
        peers,
        scheduler,
        disk,
        network,
        clock,
        random,
        logger,
        timings,
        settings,
        quarantineDataDirectory,
      },
      machine,
    );
    const { appliedState, timestamper, logWriter, forwarder, readBarrier, snapshotInstaller } = readyLoop;
    const controller = new ClusterController({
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
      appliedState,
      timestamper,
      logWriter,
      readBarrier,
      snapshotInstaller,
      fence,
      quarantineDataDirectory,
    });
    const { prober, epochGuard, joiner, healthMonitor, diskSpaceMonitor, alarms } = controller;

    this.#environment = environment;
    this.#settings = settings;
    this.#scheduler = scheduler;
    this.#raft = raft;
    this.#peers = peers;
    this.#readyLoop = readyLoop;
    this.#controller = controller;
    this.#statusCollector = new StatusCollector({
      raft,
      peers,
      disk,
      settings,
      forwarder,
      appliedState,
      snapshotInstaller,
      prober,
      epochGuard,
      joiner,
      healthMonitor,
      diskSpaceMonitor,
      alarms,
    });
    this.peerHandler = new PeerMessageHandler({
      raft,
      peers,
      scheduler,
      disk,
      settings,
      prober,
      epochGuard,
      readyLoop,
      controller,
    });
  }

  get id(): number {
    return this.#raft.self.id;
  }

  get leader(): Member | undefined {
    return findLeaderMember(this.#raft);
  }

  get membership(): Membership {
    return this.#raft.log.committedMembership;
  }

  get watches(): WatchHub {
    return this.#readyLoop.watches;
  }

  get state(): StateReader {
    const { appliedState } = this.#readyLoop;
    if (
      this.#controller.membershipState.isInMembership &&
      !appliedState.isReplacing &&
      !this.#scheduler.isHalted
    ) {
      return appliedState.machine;
    }
    throw this.#createUnavailableError();
  }

  /** Starts the timers and background tasks. Call it once the Raft port is listening. */
  start(): void {
    const raft = this.#raft;
    this.#scheduler.run(() => {
      this.#controller.start();
      if (raft.log.quorum.isReachedBy(({ incarnation }) => incarnation === raft.self.incarnation))
        raft.campaign();
      this.#scheduleTick();
    });
  }

  /** The first phase of a shutdown: transfers leadership and disables campaigning. The node still serves requests. */
  async relinquishLeadership(): Promise<void> {
    const raft = this.#raft;
    const scheduler = this.#scheduler;
    this.#hasRelinquishedLeadership = true;
    if (raft.transferLeadership()) {
      const hasOtherLeader = (): boolean => raft.leader !== undefined && !raft.leaderStatus;
      await scheduler.raceWithHalt(scheduler.waitUntil(hasOtherLeader, getElectionTimeoutMs(this.#settings)));
    }
    this.#notifyListeners();
  }

  /** Shuts the node down without leaving the cluster. Afterwards the data directory may be closed. */
  stop(): Promise<void> {
    return (this.#shutdown ??= this.#scheduler.raceWithHalt(this.#shutDownGracefully()));
  }

  write(writeRequest: Buffer, options: WriteOptions): Promise<readonly CommandResult[]> {
    const error = this.#getAdmissionError();
    if (error) return Promise.reject(error);
    const { lowSpaceNodeIds } = this.#controller.diskSpaceMonitor;
    if (options.addsData && lowSpaceNodeIds.length > 0)
      return Promise.reject(createDiskFullError(lowSpaceNodeIds));
    return this.#readyLoop.forwarder.write(writeRequest, options);
  }

  ensureLinearizable(): Promise<void> {
    const error = this.#getAdmissionError();
    return error ? Promise.reject(error) : this.#readyLoop.readBarrier.ensureLinearizable();
  }

  async createSnapshot(): Promise<Snapshot> {
    if (!this.#controller.membershipState.isInMembership) throw this.#createUnavailableError();
    await this.flush();
    return this.#environment.disk.state.snapshot();
  }

  getEntriesAfter(index: number): Entry[] {
    const { log } = this.#raft;
    return Array.from({ length: log.lastIndex - index }, (_, offset) => log.getEntry(index + 1 + offset));
  }

  flush(): Promise<void> {
    return this.#scheduler.runUnlessHalted(() => this.#readyLoop.appliedState.flush());
  }

  onReadError(error: unknown): void {
    if (hasCode(error, "DATA_DAMAGED") && !this.#scheduler.isHalted) this.#onError(error);
  }

  getStatus(): NodeStatus {
    const isStopping = this.#hasRelinquishedLeadership || this.#scheduler.isHalted;
    return this.#statusCollector.collectStatus(isStopping, this.#leaderChangeCount);
  }

  getMembershipReport(): MembershipReport {
    return buildMembershipReport(this.membership, this.#peers.isReachable);
  }

  onClusterChange(listener: () => void): Cancel {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  reconfigure(
    change: Reconfiguration,
    by: string,
    isCancelled?: () => boolean,
  ): Promise<ReconfigurationOutcome> {
    return this.#scheduler.runUnlessHalted(() =>
      this.#controller.leaderRequestForwarder.handle({ kind: "reconfigure", change }, by, isCancelled),
    );
  }

  upgradeCluster(by: string): Promise<UpgradeOutcome> {
    return this.#scheduler.runUnlessHalted(() => this.#controller.upgradeCluster(by));
  }

  transferLeadership(to: number | undefined, by: string): number {
    const { logger } = this.#environment;
    return startLeadershipTransfer({ raft: this.#raft, scheduler: this.#scheduler, logger }, to, by);
  }

  recover(keep: readonly number[], dryRun: boolean, by: string): Promise<RecoveryReport> {
    return this.#scheduler.runUnlessHalted(() =>
      this.#controller.recoveryCoordinator.recover(keep, dryRun, by),
    );
  }

  /** Returns an error if requests must be rejected immediately instead of being queued. */
  #getAdmissionError(): MetaError | undefined {
    if (this.#shutdown || this.#scheduler.isHalted) return createStoppingError(this.id);
    return this.#clusterState.isRemoved ? createRemovedError(this.id) : undefined;
  }

  #createUnavailableError(): MetaError {
    const error = this.#getAdmissionError();
    if (error) return error;
    const cause = this.getStatus().notReady ?? "it is catching up.";
    return new MetaError("UNAVAILABLE", `node ${this.id} cannot serve now: ${cause}`);
  }

  #runIteration(): void {
    const { membershipState, healthMonitor } = this.#controller;
    this.#readyLoop.processReady();
    if (healthMonitor.hasQuorumContact) membershipState.onCaughtUp();
    this.#detectClusterChange();
    // Without quorum contact a watch would receive no events, which its client cannot distinguish from no changes.
    const canServeWatches = membershipState.isInMembership && healthMonitor.hasQuorumContact;
    if (canServeWatches === this.#canServeWatches) return;
    this.#canServeWatches = canServeWatches;
    if (canServeWatches) this.#readyLoop.watches.resume();
    else this.#readyLoop.watches.suspend(this.#createUnavailableError());
  }

  #scheduleTick(): void {
    this.#scheduler.setTimeout(this.#settings.heartbeatMs, () => {
      this.#scheduleTick();
      this.#raft.tick();
      this.#readyLoop.tick();
      this.#controller.tick();
    });
  }

  #detectClusterChange(): void {
    const raft = this.#raft;
    const membership = raft.log.committedMembership;
    const leaderIncarnation = raft.leader?.incarnation;
    const isRemoved = this.#controller.joiner.phase === "removed";
    const previous = this.#clusterState;
    const isSameLeader = leaderIncarnation === previous.leaderIncarnation;
    if (isSameLeader && membership === previous.membership && isRemoved === previous.isRemoved) return;
    this.#clusterState = { leaderIncarnation, membership, isRemoved };
    const { logger } = this.#environment;
    if (leaderIncarnation !== undefined && leaderIncarnation !== this.#lastLeaderIncarnation) {
      this.#lastLeaderIncarnation = leaderIncarnation;
      this.#leaderChangeCount++;
      logger.info({ leader: raft.leader?.id, term: raft.term }, "there is a new leader");
    }
    if (membership !== previous.membership) {
      this.#peers.updateAddressesFromMembership();
      this.#controller.prober.probeAll();
      this.#scheduler.onResolved(this.#controller.saveLocalMetadata());
    }
    if (isRemoved && !previous.isRemoved) {
      const error = createRemovedError(this.id);
      logger.warn({ detail: error.message }, "this node was removed");
      this.#readyLoop.forwarder.rejectQueued(error);
      this.#readyLoop.readBarrier.rejectAll(error);
    }
    this.#notifyListeners();
  }

  #notifyListeners(): void {
    for (const listener of [...this.#listeners]) listener();
  }

  #mayCampaign(): boolean {
    const { log } = this.#raft;
    const { epochGuard, healthMonitor } = this.#controller;
    // A membership from `forceNewCluster` exists only on this node, so it must be durable before any node acts on it.
    const isDurable =
      log.membership.version <= log.durable && this.#environment.disk.identity.clusterId !== "";
    return (
      isDurable &&
      epochGuard.mayParticipate &&
      !healthMonitor.isDiskStalled &&
      !this.#hasRelinquishedLeadership
    );
  }

  async #shutDownGracefully(): Promise<void> {
    const { forwarder, readBarrier, appliedState } = this.#readyLoop;
    await this.relinquishLeadership();
    await this.#scheduler.waitUntil(
      () => forwarder.size + readBarrier.size === 0 || !this.leader,
      getElectionTimeoutMs(this.#settings),
    );
    if (this.#scheduler.isHalted) return;
    if (!this.#environment.disk.quarantineReason) await appliedState.flush();
    await this.#controller.saveLocalMetadata();
    await this.#controller.saveLogPositions();
    this.#halt();
  }

  #onError(error: unknown): void {
    if (hasCode(error, "DATA_DAMAGED") && !this.#environment.disk.quarantineReason) {
      return this.#quarantineDataDirectory({ kind: "damaged", reason: error.message });
    }
    this.#halt();
    this.#environment.fail(error);
  }

  /** Halts the node and restarts it as a new incarnation, which rebuilds its data from its peers. */
  #quarantineDataDirectory(reason: QuarantineReason): void {
    if (this.#scheduler.isHalted) return;
    const environment = this.#environment;
    environment.logger.error(
      reason,
      "this node's data can no longer be used; it stops serving and rebuilds from its peers",
    );
    this.#halt();
    environment.disk.markQuarantined(reason).then(
      () => environment.restart(),
      (error: unknown) => environment.fail(error),
    );
  }

  #halt(): void {
    const { forwarder, readBarrier, watches } = this.#readyLoop;
    const error = createStoppingError(this.id);
    this.#scheduler.halt();
    forwarder.rejectQueued(error);
    forwarder.abandonInFlight("the member stopped");
    readBarrier.rejectAll(error);
    watches.suspend(error);
    this.#notifyListeners();
  }
}

function createStoppingError(id: number): MetaError {
  return new MetaError("UNAVAILABLE", `node ${id} is stopping. Use another member.`);
}
