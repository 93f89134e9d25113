import type { Clock } from "../../common/clock.ts";
import { MetaError } from "../../common/errors.ts";
import type { ApplyOutcome } from "../../kv/interfaces.ts";
import type { CommandResult } from "../../protocol/results.ts";
import { findMember } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { Peers } from "../cluster/peers.ts";
import type { WriteOptions } from "../interfaces/api.ts";
import type { NodeSettings, Timings } from "../interfaces/environment.ts";
import type { Forward } from "../interfaces/network.ts";
import type { Proposal } from "../log/payload.ts";
import type { Scheduler } from "../scheduler.ts";
import { type ProposalBatcher, takeBatch } from "./proposal-batcher.ts";

const MAX_PENDING_BYTES = 64 * 1024 * 1024;
/**
 * The approximate memory of a pending write in addition to its bytes, so that the count of tiny writes is bounded too.
 */
const WRITE_OVERHEAD_BYTES = 2048;
/** One proposal is replicated while the previous proposal is applied. A higher limit would only shrink the batches. */
const MAX_PROPOSALS_IN_FLIGHT = 2;
const FIRST_RETRY_TICKS = 3;
/** A queued write is rejected when its remaining time is less than this multiple of the last commit latency. */
const DEADLINE_MARGIN_COMMITS = 3;

interface PendingWrite {
  readonly writeRequest: Buffer;
  readonly timeoutMs: number;
  readonly deadlineMs: number;
  readonly isCancelled: (() => boolean) | undefined;
  readonly resolve: (results: readonly CommandResult[]) => void;
  readonly reject: (error: MetaError) => void;
  isSettled: boolean;
}

interface InFlightProposal {
  readonly number: number;
  readonly term: number;
  readonly writes: readonly PendingWrite[];
  readonly sentAtMs: number;
  ageTicks: number;
  retryAtTicks: number;
}

export interface ProposalForwarderDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "send">;
  readonly scheduler: Pick<Scheduler, "wake">;
  readonly clock: Clock;
  readonly timings: Timings;
  readonly settings: Pick<NodeSettings, "heartbeatMs">;
  readonly batcher: Pick<ProposalBatcher, "accept">;
  readonly bootId: string;
}

/**
 * Tracks this node's writes from their arrival to their results. They are sent to the leader in proposals and resolved
 * when this node applies them, so leaders and followers use the same path.
 *
 * A proposal is valid in one term only. Once an entry of a later term is applied before the proposal, the proposal can
 * never be applied, and only then are its writes proposed again. No write is therefore applied twice.
 */
export class ProposalForwarder {
  readonly #dependencies: ProposalForwarderDependencies;
  #nextNumber = 1;
  #queue: PendingWrite[] = [];
  /** Oldest first. */
  #inFlightProposals: InFlightProposal[] = [];
  #pendingBytes = 0;
  #pendingWriteCount = 0;
  #commitLatencyMs = 0;

  constructor(dependencies: ProposalForwarderDependencies) {
    this.#dependencies = dependencies;
  }

  get size(): number {
    return this.#pendingWriteCount;
  }

  get isFull(): boolean {
    return this.#pendingBytes >= MAX_PENDING_BYTES;
  }

  write(writeRequest: Buffer, { timeoutMs, isCancelled }: WriteOptions): Promise<readonly CommandResult[]> {
    if (this.isFull) return Promise.reject(createOverloadedError());
    this.#pendingBytes += writeRequest.length + WRITE_OVERHEAD_BYTES;
    this.#pendingWriteCount++;
    this.#dependencies.scheduler.wake();
    const deadlineMs = this.#dependencies.clock.monotonicMs() + timeoutMs;
    return new Promise((resolve, reject) => {
      this.#queue.push({
        writeRequest,
        timeoutMs,
        deadlineMs,
        isCancelled,
        resolve,
        reject,
        isSettled: false,
      });
    });
  }

  sendQueued(): void {
    const { raft, clock } = this.#dependencies;
    // A node that is being removed might never receive the entry, and so never learn the outcome.
    while (this.#queue.length > 0 && this.#canSend() && findMember(raft.log.membership, raft.self)) {
      const { batch } = takeBatch(this.#queue, (write) => write.writeRequest.length);
      for (const write of batch) if (write.isCancelled?.()) this.#rejectWrites([write], createCancelledError);
      const writes = batch.filter((write) => !write.isSettled);
      if (writes.length === 0) continue;
      const sentAtMs = clock.monotonicMs();
      const number = this.#nextNumber++;
      const proposal = {
        number,
        term: raft.term,
        writes,
        sentAtMs,
        ageTicks: 0,
        retryAtTicks: FIRST_RETRY_TICKS,
      };
      this.#inFlightProposals.push(proposal);
      this.#send(proposal);
    }
  }

  /** `results` has one element for each write request of each proposal, in order. */
  onEntryApplied(term: number, proposals: readonly Proposal[], results: ApplyOutcome["results"]): void {
    if (this.#inFlightProposals.length === 0) return;
    let resultIndex = 0;
    for (const proposal of proposals) {
      const sent =
        proposal.bootId === this.#dependencies.bootId
          ? this.#inFlightProposals.find(({ number }) => number === proposal.number)
          : undefined;
      if (sent) this.#resolveWrites(sent, results, resultIndex);
      resultIndex += proposal.submissions.length;
    }
    const retries: PendingWrite[] = [];
    for (const sent of this.#inFlightProposals) {
      if (sent.term >= term) break;
      this.#removeInFlight(sent);
      retries.push(...sent.writes.filter((write) => !write.isSettled));
    }
    if (retries.length > 0) this.#queue = [...retries, ...this.#queue];
    if (this.#queue.length > 0) this.#dependencies.scheduler.wake();
  }

  tick(): void {
    // Deadlines are checked once per tick and one tick early, so that no write exceeds its timeout.
    const horizonMs = this.#dependencies.clock.monotonicMs() + this.#dependencies.settings.heartbeatMs;
    const isDue = (write: PendingWrite): boolean => write.deadlineMs < horizonMs;
    // Without the margin, under overload each write would be sent just before its deadline and end in OUTCOME_UNKNOWN.
    const hasLeader = this.#dependencies.raft.leader !== undefined;
    const marginMs = hasLeader ? DEADLINE_MARGIN_COMMITS * this.#commitLatencyMs : 0;
    const isTooLate = (write: PendingWrite): boolean =>
      write.deadlineMs < horizonMs + Math.min(marginMs, write.timeoutMs / 2);
    this.#rejectWrites(this.#queue.filter(isTooLate), () => createNotSentError(hasLeader));
    this.#queue = this.#queue.filter((write) => !write.isSettled);
    for (const sent of this.#inFlightProposals) {
      this.#rejectWrites(sent.writes.filter(isDue), () =>
        createOutcomeUnknownError("it was not committed in time"),
      );
      if (sent.writes.every((write) => write.isSettled)) this.#removeInFlight(sent);
      else if (++sent.ageTicks >= sent.retryAtTicks) {
        sent.retryAtTicks *= 2;
        this.#send(sent);
      }
    }
  }

  /** Rejects in-flight writes with OUTCOME_UNKNOWN, when this node will not apply the entries that may contain them. */
  abandonInFlight(reason: string, beforeTerm = Infinity): void {
    for (const sent of this.#inFlightProposals) {
      if (sent.term >= beforeTerm) break;
      this.#removeInFlight(sent);
      this.#rejectWrites(sent.writes, () => createOutcomeUnknownError(reason));
    }
  }

  rejectQueued(error: MetaError): void {
    this.#rejectWrites(this.#queue.splice(0), () => error);
  }

  /**
   * Nothing is sent in a new term while a proposal of an earlier term is in flight, which preserves the write order.
   */
  #canSend(): boolean {
    const { raft } = this.#dependencies;
    if (!raft.leader || raft.leaderStatus?.canPropose === false) return false;
    const oldest = this.#inFlightProposals[0];
    return this.#inFlightProposals.length < MAX_PROPOSALS_IN_FLIGHT && (!oldest || oldest.term === raft.term);
  }

  #send({ number, term, writes }: InFlightProposal): void {
    const { raft, peers } = this.#dependencies;
    if (term !== raft.term || !raft.leader) return;
    const forward: Forward = {
      kind: "forward",
      term,
      bootId: this.#dependencies.bootId,
      number,
      settledBelow: this.#inFlightProposals[0]?.number ?? number,
      submissions: writes.map((write) => write.writeRequest),
    };
    if (raft.leaderStatus) this.#dependencies.batcher.accept(forward);
    else peers.send(raft.leader, forward);
  }

  #resolveWrites(sent: InFlightProposal, results: ApplyOutcome["results"], resultIndex: number): void {
    this.#removeInFlight(sent);
    this.#commitLatencyMs = this.#dependencies.clock.monotonicMs() - sent.sentAtMs;
    this.#dependencies.timings.recordCommit(this.#commitLatencyMs);
    for (const write of sent.writes) {
      const result = results[resultIndex++];
      if (result && this.#markSettled(write)) write.resolve(result);
    }
  }

  #removeInFlight(sent: InFlightProposal): void {
    this.#inFlightProposals = this.#inFlightProposals.filter((other) => other !== sent);
  }

  #rejectWrites(writes: readonly PendingWrite[], createError: () => MetaError): void {
    let error: MetaError | undefined;
    for (const write of writes) if (this.#markSettled(write)) write.reject((error ??= createError()));
  }

  #markSettled(write: PendingWrite): boolean {
    if (write.isSettled) return false;
    write.isSettled = true;
    this.#pendingBytes -= write.writeRequest.length + WRITE_OVERHEAD_BYTES;
    this.#pendingWriteCount--;
    return true;
  }
}

function createOverloadedError(): MetaError {
  return new MetaError(
    "OVERLOADED",
    "too many writes are pending on this member. Nothing was written; retry with backoff.",
  );
}

function createCancelledError(): MetaError {
  return new MetaError(
    "CANCELLED",
    "the caller cancelled the write before it was sent. Nothing was written.",
  );
}

function createNotSentError(hasLeader: boolean): MetaError {
  const cause = hasLeader ? "the write waited too long in the queue" : "no leader was found in time";
  return new MetaError("UNAVAILABLE", `${cause}. Nothing was written; retry, or see /v1/ready.`);
}

function createOutcomeUnknownError(reason: string): MetaError {
  return new MetaError(
    "OUTCOME_UNKNOWN",
    `the write may or may not have been applied: ${reason}. Read the key before you repeat it.`,
  );
}
