import type { Clock } from "../../common/clock.ts";
import { Queue } from "../../common/queue.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { LeaderStatus } from "../../raft/status.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { EntryTimestamper } from "../proposals/entry-timestamper.ts";
import type { Scheduler } from "../scheduler.ts";

/** A round is late after twice the average round trip, but not before this fraction of `heartbeatMs`. */
const MIN_LATE_HEARTBEATS = 0.1;
/** The weight of each new round in the moving average. */
const SMOOTHING = 1 / 8;

interface PendingReadIndex {
  readonly leader: LeaderStatus;
  readonly round: number;
  readonly index: number;
  readonly requestedAtMs: number;
  readonly respond: (index: number) => void;
}

export interface ReadIndexQueueDependencies {
  readonly raft: RaftHandle<"requestReadRound">;
  readonly scheduler: Pick<Scheduler, "wake" | "wakeBy">;
  readonly clock: Clock;
  readonly settings: Pick<NodeSettings, "heartbeatMs">;
  readonly timestamper: Pick<EntryTimestamper, "getReadIndex">;
}

/**
 * The leader side of ReadIndex. Without a lease, it returns the read index only after a quorum has replied to a
 * heartbeat round that started after the request arrived, which proves that no newer leader had acknowledged a write by
 * then. A round goes to the fastest quorum, and to the other voters only if that quorum is late.
 */
export class ReadIndexQueue {
  readonly #dependencies: ReadIndexQueueDependencies;
  readonly #pending = new Queue<PendingReadIndex>();
  #averageRoundTripMs = 0;
  /** The latest read for which a round was sent to all voters. */
  #lastEscalated: PendingReadIndex | undefined;

  constructor(dependencies: ReadIndexQueueDependencies) {
    this.#dependencies = dependencies;
  }

  /** Returns the read index if this node is the leader and has a read lease. */
  getLeasedReadIndex(): number | undefined {
    const leader = this.#dependencies.raft.leaderStatus;
    return leader?.hasReadLease ? this.#dependencies.timestamper.getReadIndex(leader) : undefined;
  }

  /** Never calls `respond` if this node is not the leader, or loses leadership first. */
  requestReadIndex(respond: (index: number) => void): void {
    const { raft, clock } = this.#dependencies;
    const leader = raft.leaderStatus;
    if (!leader) return;
    const index = this.#dependencies.timestamper.getReadIndex(leader);
    if (leader.hasReadLease) return respond(index);
    const round = raft.requestReadRound("readQuorum");
    this.#pending.push({ leader, round, index, requestedAtMs: clock.monotonicMs(), respond });
  }

  respondToConfirmed(): void {
    const { raft, clock } = this.#dependencies;
    // Samples are capped, so that one stall does not delay the next escalation.
    const maxSampleMs = this.#getLateThresholdMs();
    for (let read; (read = this.#pending.at(0)); this.#pending.shift()) {
      if (read.leader !== raft.leaderStatus) continue;
      if (read.round > read.leader.confirmedRound) return;
      const roundTripMs = Math.min(clock.monotonicMs() - read.requestedAtMs, maxSampleMs);
      this.#averageRoundTripMs += (roundTripMs - this.#averageRoundTripMs) * SMOOTHING;
      read.respond(read.index);
    }
  }

  /** Call it after `respondToConfirmed`, which drops the reads of earlier terms. */
  escalateIfLate(): void {
    const oldest = this.#pending.at(0);
    if (!oldest || oldest === this.#lastEscalated) return;
    const { raft, clock, scheduler } = this.#dependencies;
    const lateAtMs = oldest.requestedAtMs + this.#getLateThresholdMs();
    if (clock.monotonicMs() < lateAtMs) return scheduler.wakeBy(lateAtMs);
    this.#lastEscalated = oldest;
    raft.requestReadRound("voters");
    // If this node has become the sole voter, the round is confirmed as it starts.
    scheduler.wake();
  }

  #getLateThresholdMs(): number {
    return Math.max(
      2 * this.#averageRoundTripMs,
      MIN_LATE_HEARTBEATS * this.#dependencies.settings.heartbeatMs,
    );
  }
}
