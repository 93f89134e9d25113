import type { Clock } from "../common/clock.ts";
import { MetaError } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";
import type { Applier, ApplyOutcome } from "../kv/interfaces.ts";
import type { Effect } from "../raft/context.ts";
import type { Entry } from "../raft/entry.ts";
import type { NodeIdentity } from "../raft/membership.ts";
import type { Raft } from "../raft/raft.ts";
import { AppliedState } from "./apply/applied-state.ts";
import { SnapshotInstaller } from "./apply/snapshot-installer.ts";
import type { Peers } from "./cluster/peers.ts";
import { createLogRevertedReason } from "./integrity/acked-index-tracker.ts";
import type { Disk, QuarantineReason } from "./interfaces/disk.ts";
import type { RandomSource, NodeSettings, Timings } from "./interfaces/environment.ts";
import type { Network, PeerMessage } from "./interfaces/network.ts";
import { scheduleCampaign } from "./leadership/campaign.ts";
import { LogRetention } from "./log/log-retention.ts";
import { LogWriter } from "./log/log-writer.ts";
import type { Proposal } from "./log/payload.ts";
import { EntryTimestamper } from "./proposals/entry-timestamper.ts";
import { ProposalBatcher } from "./proposals/proposal-batcher.ts";
import { ProposalForwarder } from "./proposals/proposal-forwarder.ts";
import { ReadBarrier } from "./reads/read-barrier.ts";
import { ReadIndexQueue } from "./reads/read-index-queue.ts";
import type { Scheduler } from "./scheduler.ts";
import { WATCH_LIMITS, WatchHub } from "./watches/watch-hub.ts";

/** The bytes that the log and the network use for an entry in addition to its payload. */
const ENTRY_OVERHEAD_BYTES = 32;

export interface ReadyLoopDependencies {
  readonly raft: Raft;
  readonly peers: Pick<Peers, "createHeader" | "getAddress" | "send">;
  readonly scheduler: Scheduler;
  readonly disk: Pick<Disk, "log" | "saveClusterVersion" | "saveVote" | "state">;
  readonly network: Pick<Network, "pullSnapshot">;
  readonly clock: Clock;
  readonly random: RandomSource;
  readonly logger: Logger;
  readonly timings: Timings;
  readonly settings: NodeSettings;
  readonly quarantineDataDirectory: (reason: QuarantineReason) => void;
}

/**
 * The path of every write and read through a node: the forwarder, the leader's batcher, the log, the state machine,
 * and back to callers and watchers. `processReady` runs these stages in that order.
 */
export class ReadyLoop {
  readonly watches: WatchHub;
  readonly logWriter: LogWriter;
  readonly timestamper: EntryTimestamper;
  readonly forwarder: ProposalForwarder;
  readonly readBarrier: ReadBarrier;
  readonly appliedState: AppliedState;
  readonly snapshotInstaller: SnapshotInstaller;
  readonly #dependencies: ReadyLoopDependencies;
  readonly #batcher: ProposalBatcher;
  readonly #readIndexQueue: ReadIndexQueue;
  readonly #logRetention: LogRetention;
  #publishedEpoch = 0;

  constructor(dependencies: ReadyLoopDependencies, machine: Applier) {
    this.#dependencies = dependencies;
    const { raft, peers, scheduler, disk, network, clock, random, logger, timings, settings } = dependencies;
    const bootId = random.id();
    const historyBytes = settings.watchHistoryBytes ?? WATCH_LIMITS.historyBytes;
    this.watches = new WatchHub({ ...WATCH_LIMITS, historyBytes });
    const logWriter = (this.logWriter = new LogWriter({ raft, scheduler, disk, clock, timings }));
    const timestamper = (this.timestamper = new EntryTimestamper({
      raft,
      scheduler,
      clock,
      settings,
      getStateMachine: () => this.appliedState.machine,
    }));
    const batcher = (this.#batcher = new ProposalBatcher({ raft, timestamper }));
    this.forwarder = new ProposalForwarder({
      raft,
      peers,
      scheduler,
      clock,
      timings,
      settings,
      batcher,
      bootId,
    });
    const readIndexQueue = (this.#readIndexQueue = new ReadIndexQueue({
      raft,
      scheduler,
      clock,
      settings,
      timestamper,
    }));
    this.readBarrier = new ReadBarrier({ raft, peers, scheduler, clock, settings, readIndexQueue, bootId });
    this.#logRetention = new LogRetention({ raft, scheduler, disk, settings, logWriter });
    this.appliedState = new AppliedState(
      {
        raft,
        scheduler,
        disk,
        clock,
        random,
        timings,
        settings,
        onEntryApplied: (entry, proposals, outcome) => this.#onEntryApplied(entry, proposals, outcome),
      },
      machine,
    );
    this.snapshotInstaller = new SnapshotInstaller({
      raft,
      peers,
      scheduler,
      disk,
      network,
      logger,
      logWriter,
      appliedState: this.appliedState,
      onInstalled: () => this.#onSnapshotInstalled(),
    });
    this.#resetWatchHistory("this member restarted");
  }

  get hasWaiters(): boolean {
    return this.forwarder.size + this.readBarrier.size + this.watches.size > 0;
  }

  receive(from: NodeIdentity, message: PeerMessage): void {
    const { raft, peers } = this.#dependencies;
    switch (message.kind) {
      case "forward":
        return this.#batcher.accept(message);
      case "readIndex":
        return this.#readIndexQueue.requestReadIndex((index) => {
          raft.requestCommitNotification(from);
          peers.send(from, { kind: "readIndexReply", bootId: message.bootId, number: message.number, index });
        });
      case "readIndexReply":
        return this.readBarrier.onReply(message);
      default:
        return raft.receive(from, message);
    }
  }

  processReady(): void {
    const { raft } = this.#dependencies;
    const leader = raft.leaderStatus;
    this.forwarder.sendQueued();
    this.#readIndexQueue.respondToConfirmed();
    this.readBarrier.sendRequest();
    this.#readIndexQueue.escalateIfLate();
    // Proposals that arrive during a log write share the next entry, so entries grow with the load.
    if (leader && this.logWriter.isIdle) this.#batcher.appendQueued(leader);
    this.logWriter.writeNext();
    for (const effect of raft.takeEffects()) this.#executeEffect(effect);

    this.appliedState.applyCommitted();
    if (this.appliedState.isReplacing) return;
    const appliedIndex = this.appliedState.position.applied.index;
    this.readBarrier.resolveThrough(appliedIndex);
    raft.evictCachedEntries(Math.min(leader?.replicatedThrough ?? appliedIndex, appliedIndex));
    if (leader) this.timestamper.proposeTimestampIfDue(leader);
  }

  tick(): void {
    this.forwarder.tick();
    this.readBarrier.tick();
    if (!this.appliedState.isReplacing) this.#logRetention.purgeIfDue();
  }

  #executeEffect(effect: Effect): void {
    const { raft, peers, disk, scheduler } = this.#dependencies;
    switch (effect.kind) {
      case "send":
        return peers.send(effect.to, effect.message);
      case "saveVote":
        return scheduler.onResolved(disk.saveVote(effect.vote), () => raft.onVoteSaved(effect.vote));
      case "retryCampaign":
        return scheduleCampaign({ raft, scheduler }, 0);
      case "pullSnapshot":
        return this.snapshotInstaller.pullSnapshot(effect.from, effect.index);
      case "logReverted":
        return this.#dependencies.quarantineDataDirectory(createLogRevertedReason(effect.index));
    }
  }

  #onEntryApplied(entry: Entry, proposals: readonly Proposal[], outcome: ApplyOutcome): void {
    if (entry.membership && entry.membership.epoch !== this.#publishedEpoch) {
      this.forwarder.abandonInFlight("a forced recovery started a new epoch", entry.term);
      this.#resetWatchHistory("the cluster began a new epoch");
    } else {
      this.watches.publish(entry.index, outcome);
      this.forwarder.onEntryApplied(entry.term, proposals, outcome.results);
    }
    this.#logRetention.onEntryApplied(entry.index, entry.payload.length + ENTRY_OVERHEAD_BYTES);
  }

  #onSnapshotInstalled(): void {
    this.forwarder.abandonInFlight("this member caught up from a snapshot");
    this.#resetWatchHistory("this member caught up from a snapshot");
  }

  #resetWatchHistory(cause: string): void {
    const { applied, membership } = this.appliedState.position;
    this.#publishedEpoch = membership.epoch;
    const error = new MetaError("WATCH_INTERRUPTED", `the watch would have a gap: ${cause}. Watch again.`);
    this.watches.reset(applied.index, error);
  }
}
