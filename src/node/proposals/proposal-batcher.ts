import type { RaftHandle } from "../../raft/raft.ts";
import type { LeaderStatus } from "../../raft/status.ts";
import type { Forward } from "../interfaces/network.ts";
import { type Proposal, sumByteLengths } from "../log/payload.ts";
import type { EntryTimestamper } from "./entry-timestamper.ts";

/** The maximum size of an entry or a proposal. A larger write request gets a batch of its own. */
const MAX_BATCH_BYTES = 1024 * 1024;
/** The bytes appended per iteration. Each entry is copied several times in the iteration, which delays heartbeats. */
const MAX_BYTES_PER_ITERATION = 8 * 1024 * 1024;
/** Above this size, forwarded proposals are dropped. Their senders retransmit them. */
const MAX_QUEUE_BYTES = 64 * 1024 * 1024;
/** No proposal is appended while this many entries are uncommitted. */
const MAX_UNCOMMITTED_ENTRIES = 16;

interface Sender {
  firstPendingSequence: number;
  readonly accepted: Set<number>;
}

export interface ProposalBatcherDependencies {
  readonly raft: RaftHandle<"propose">;
  readonly timestamper: Pick<EntryTimestamper, "createPayload">;
}

/** The leader side of writes: deduplicates the nodes' proposals, and packs them into log entries. */
export class ProposalBatcher {
  readonly #dependencies: ProposalBatcherDependencies;
  #term = 0;
  /** By boot id. A leader that restarts cannot lead the same term again, so this state need not be durable. */
  readonly #senders = new Map<string, Sender>();
  #queue: Proposal[] = [];
  #queuedBytes = 0;

  constructor(dependencies: ProposalBatcherDependencies) {
    this.#dependencies = dependencies;
  }

  accept(forward: Forward): void {
    const leader = this.#dependencies.raft.leaderStatus;
    if (leader?.term !== forward.term || !leader.canPropose) return;
    this.#enterTerm(leader);
    const sender = this.#senders.get(forward.bootId) ?? { firstPendingSequence: 0, accepted: new Set() };
    this.#senders.set(forward.bootId, sender);
    sender.firstPendingSequence = Math.max(sender.firstPendingSequence, forward.settledBelow);
    for (const number of sender.accepted)
      if (number < sender.firstPendingSequence) sender.accepted.delete(number);
    if (forward.number < sender.firstPendingSequence || sender.accepted.has(forward.number)) return;
    if (this.#queuedBytes >= MAX_QUEUE_BYTES) return;
    sender.accepted.add(forward.number);
    this.#queue.push(forward);
    this.#queuedBytes += sumByteLengths(forward.submissions);
  }

  appendQueued(leader: LeaderStatus): void {
    this.#enterTerm(leader);
    const { raft } = this.#dependencies;
    const { log } = raft;
    let budgetBytes = MAX_BYTES_PER_ITERATION;
    while (
      budgetBytes > 0 &&
      this.#queue.length > 0 &&
      leader.canPropose &&
      log.lastIndex - log.commit < MAX_UNCOMMITTED_ENTRIES
    ) {
      const { batch, bytes } = takeBatch(this.#queue, (proposal) => sumByteLengths(proposal.submissions));
      this.#queuedBytes -= bytes;
      budgetBytes -= bytes;
      raft.propose(this.#dependencies.timestamper.createPayload(batch));
    }
  }

  /** Drops the proposals of an earlier term, because their senders may already have proposed the same writes again. */
  #enterTerm(leader: LeaderStatus): void {
    if (leader.term === this.#term) return;
    this.#term = leader.term;
    this.#senders.clear();
    this.#queue = [];
    this.#queuedBytes = 0;
  }
}

/** Removes up to `MAX_BATCH_BYTES` of items from the front of `queue`, and at least one item. */
export function takeBatch<T>(queue: T[], getSize: (item: T) => number): { batch: T[]; bytes: number } {
  let count = 0;
  let bytes = 0;
  for (const item of queue) {
    const size = getSize(item);
    if (count > 0 && bytes + size > MAX_BATCH_BYTES) break;
    bytes += size;
    count++;
  }
  return { batch: queue.splice(0, count), bytes };
}
