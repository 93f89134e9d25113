import type { RoleContext } from "./context.ts";
import type { NodeIdentity } from "./membership.ts";
import type { Append, Heartbeat, NeedSnapshot } from "./messages.ts";

/** The follower role, for one leader in one term. */
export class Follower {
  readonly kind = "follower";
  readonly #context: RoleContext;
  readonly #needsCommitNotification: () => boolean;
  /**
   * The local log is verified to match the leader's through this index. No later entry is acknowledged or committed.
   */
  #matchIndex = 0;
  #lastAckedIndex = 0;
  /** The highest heartbeat `commit`. This node has previously acknowledged every entry through that index. */
  #knownAckedIndex = 0;
  readonly leader: NodeIdentity;

  constructor(context: RoleContext, leader: NodeIdentity, needsCommitNotification: () => boolean) {
    this.#context = context;
    this.leader = leader;
    this.#needsCommitNotification = needsCommitNotification;
  }

  onAppend({ previous, entries, commit }: Append): void {
    const { log } = this.#context;
    if (!log.matchTerm(previous)) return this.#reject(previous);
    log.merge(entries);
    const end = previous.index + entries.length;
    this.#matchIndex = Math.max(this.#matchIndex, end, log.commit);
    log.commitThrough(Math.min(commit, this.#matchIndex));
    // Otherwise `onEntriesSaved` sends the acknowledgement.
    if (end <= log.durable) this.#acknowledge();
  }

  onHeartbeat({ round, commit, leaseStartMs }: Heartbeat): void {
    const { term, log } = this.#context;
    if (commit > log.lastIndex) return this.#context.emit({ kind: "logReverted", index: commit });
    this.#knownAckedIndex = Math.max(this.#knownAckedIndex, commit);
    this.#matchIndex = Math.max(this.#matchIndex, log.commit);
    log.commitThrough(Math.min(commit, this.#matchIndex));
    // After a restart `#matchIndex` is below the leader's `match` for this node. Acknowledging the lower index makes
    // the leader send an empty append at `match`, which verifies the log.
    if (commit > this.#matchIndex) this.#acknowledge();
    if (round > 0) this.#context.send(this.leader, { kind: "heartbeatReply", term, round, leaseStartMs });
  }

  onNeedSnapshot({ index }: NeedSnapshot): void {
    if (index <= this.#context.log.commit) this.acknowledgeCommitted();
    else this.#context.emit({ kind: "pullSnapshot", from: this.leader, index });
  }

  /** Committed entries need no verification, because every leader's log contains them. */
  acknowledgeCommitted(): void {
    this.#matchIndex = Math.max(this.#matchIndex, this.#context.log.commit);
    this.#acknowledge();
  }

  onEntriesSaved(): void {
    if (Math.min(this.#matchIndex, this.#context.log.durable) > this.#lastAckedIndex) this.#acknowledge();
  }

  #acknowledge(): void {
    const { term, log } = this.#context;
    const index = Math.min(this.#matchIndex, log.durable);
    this.#lastAckedIndex = index;
    this.#context.send(this.leader, {
      kind: "accepted",
      term,
      index,
      eager: this.#needsCommitNotification(),
    });
  }

  #reject(previous: Append["previous"]): void {
    const { term, log } = this.#context;
    if (previous.index <= this.#knownAckedIndex)
      return this.#context.emit({ kind: "logReverted", index: previous.index });
    const hint = log.idAt(Math.max(log.findConflictByTerm(previous), log.purged.index));
    this.#context.send(this.leader, { kind: "rejected", term, index: previous.index, hint });
  }
}
