import type { Clock } from "../../common/clock.ts";
import { MetaError } from "../../common/errors.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { Peers } from "../cluster/peers.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { ReadIndexReply } from "../interfaces/network.ts";
import type { Scheduler } from "../scheduler.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";
import type { ReadIndexQueue } from "./read-index-queue.ts";

const RETRY_TICKS = 3;
const WAIT_IN_ELECTION_TIMEOUTS = 3;
/**
 * Reads that arrive while a request is in flight share the next request, which is delayed by at most this fraction of
 * `heartbeatMs`. On a slow network they would otherwise take up to two round trips.
 */
const MAX_BATCHING_HEARTBEATS = 0.05;
const CONFIRMED = Promise.resolve();

/** Concurrent reads that share one promise. */
interface ReadBatch extends PromiseWithResolvers<void> {
  readonly startedAtMs: number;
  /** The first request number that is sent after these reads arrived. A reply to it or a later request serves them. */
  firstRequest: number;
  /** The read index, which must be applied before the reads proceed. Infinity until it is known. */
  index: number;
}

export interface ReadBarrierDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "send">;
  readonly scheduler: Pick<Scheduler, "wake" | "wakeBy">;
  readonly clock: Clock;
  readonly settings: Pick<NodeSettings, "heartbeatMs">;
  readonly readIndexQueue: Pick<ReadIndexQueue, "getLeasedReadIndex" | "requestReadIndex">;
  readonly bootId: string;
}

/** The requesting side of ReadIndex: gets the read index from the leader, and waits until it is applied locally. */
export class ReadBarrier {
  /** The monotonic time of the last successful read barrier. */
  confirmedAtMs = -Infinity;
  readonly #dependencies: ReadBarrierDependencies;
  #batches: ReadBatch[] = [];
  /** New reads join this batch until a request is sent for it. */
  #openBatch: ReadBatch | undefined;
  #lastRequest = 0;
  /** The term of the leader that received the last request. */
  #term = 0;
  #inFlightRequest: { readonly sentAtMs: number; ageTicks: number } | undefined;
  #appliedIndex = 0;

  constructor(dependencies: ReadBarrierDependencies) {
    this.#dependencies = dependencies;
  }

  get size(): number {
    return this.#batches.length;
  }

  ensureLinearizable(): Promise<void> {
    if ((this.#dependencies.readIndexQueue.getLeasedReadIndex() ?? Infinity) <= this.#appliedIndex) {
      this.confirmedAtMs = this.#dependencies.clock.monotonicMs();
      return CONFIRMED;
    }
    if (!this.#openBatch) {
      const startedAtMs = this.#dependencies.clock.monotonicMs();
      this.#openBatch = { startedAtMs, firstRequest: Infinity, index: Infinity, ...Promise.withResolvers() };
      this.#batches.push(this.#openBatch);
      this.#dependencies.scheduler.wake();
    }
    return this.#openBatch.promise;
  }

  sendRequest(): void {
    const { raft, peers, clock } = this.#dependencies;
    if (!raft.leader) return;
    if (raft.term !== this.#term) this.#resetForTerm(raft.term);
    if (!this.#isRequestDue()) return;
    const number = ++this.#lastRequest;
    if (this.#openBatch) this.#openBatch.firstRequest = number;
    this.#openBatch = undefined;
    this.#inFlightRequest = { sentAtMs: clock.monotonicMs(), ageTicks: 0 };
    if (raft.leaderStatus)
      this.#dependencies.readIndexQueue.requestReadIndex((index) => this.#onReadIndex(number, index));
    else peers.send(raft.leader, { kind: "readIndex", bootId: this.#dependencies.bootId, number });
  }

  onReply({ bootId, number, index }: ReadIndexReply): void {
    if (bootId === this.#dependencies.bootId) this.#onReadIndex(number, index);
  }

  resolveThrough(appliedIndex: number): void {
    this.#appliedIndex = appliedIndex;
    if (this.#batches.length === 0) return;
    this.#batches = this.#batches.filter((batch) => {
      if (batch.index > appliedIndex) return true;
      this.confirmedAtMs = this.#dependencies.clock.monotonicMs();
      batch.resolve();
      return false;
    });
  }

  tick(): void {
    if (this.#inFlightRequest) this.#inFlightRequest.ageTicks++;
    // Without a leader no request closes the batch, and later reads would share the first read's deadline.
    if (this.#openBatch) this.#openBatch.firstRequest = this.#lastRequest + 1;
    this.#openBatch = undefined;
    const { clock, settings } = this.#dependencies;
    const cutoffMs = clock.monotonicMs() - WAIT_IN_ELECTION_TIMEOUTS * getElectionTimeoutMs(settings);
    while (this.#batches[0] && this.#batches[0].startedAtMs < cutoffMs) {
      const cause =
        this.#batches[0].index === Infinity
          ? "no leader confirmed it in time"
          : "this member has not applied the read index yet";
      this.#batches
        .shift()
        ?.reject(new MetaError("UNAVAILABLE", `cannot read: ${cause}. Retry, or see /v1/ready.`));
    }
  }

  rejectAll(error: MetaError): void {
    this.#openBatch = undefined;
    for (const batch of this.#batches.splice(0)) batch.reject(error);
  }

  #isRequestDue(): boolean {
    // A reply for the newest batch also serves the older batches.
    const newest = this.#batches.at(-1);
    if (newest?.index !== Infinity) return false;
    if (!this.#inFlightRequest || this.#inFlightRequest.ageTicks >= RETRY_TICKS) return true;
    if (newest.firstRequest <= this.#lastRequest) return false;
    const { clock, settings, scheduler } = this.#dependencies;
    const dueAtMs = this.#inFlightRequest.sentAtMs + MAX_BATCHING_HEARTBEATS * settings.heartbeatMs;
    if (clock.monotonicMs() >= dueAtMs) return true;
    scheduler.wakeBy(dueAtMs);
    return false;
  }

  /**
   * An earlier leader may have returned an index that it never committed, and that the new leader's log does not reach.
   */
  #resetForTerm(term: number): void {
    this.#term = term;
    this.#inFlightRequest = undefined;
    for (const batch of this.#batches) {
      batch.firstRequest = this.#lastRequest + 1;
      batch.index = Infinity;
    }
  }

  #onReadIndex(number: number, index: number): void {
    if (number === this.#lastRequest) this.#inFlightRequest = undefined;
    for (const batch of this.#batches)
      if (batch.firstRequest <= number) batch.index = Math.min(batch.index, index);
  }
}
