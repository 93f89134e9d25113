import { MAX_ELECTION_TICKS, MIN_ELECTION_TICKS, type RoleContext } from "./context.ts";
import type { Entry } from "./entry.ts";
import type { NodeIdentity } from "./membership.ts";
import type { AppendAccepted, AppendRejected } from "./messages.ts";
import type { ProgressStatus } from "./status.ts";

/** The maximum size of an append. A larger entry is sent in an append of its own. */
const MAX_APPEND_BYTES = 1024 * 1024;
/** The minimum size charged per entry. A window is read from disk in one iteration, which delays heartbeats. */
const MIN_ENTRY_BYTES = 2048;
/** No further append is sent while this many bytes are unacknowledged. */
const WINDOW_BYTES = 8 * 1024 * 1024;
const WINDOW_APPENDS = 64;
/** After this many ticks without an acknowledgement, the leader probes for lost messages. */
const STALLED_TICKS = 2;

/** The leader's replication state for one follower. */
export class Progress implements ProgressStatus {
  readonly node: NodeIdentity;
  match = 0;
  round = 0;
  /** The start of the latest lease that the follower has promised to honour, or 0. */
  leaseStartMs = 0;
  /** The follower was among the first to reply in the latest confirmed round, so read rounds include it. */
  isInReadQuorum = false;
  /** Starts at 0, so a new follower counts as recently active for one election timeout. */
  ticksSinceLastContact = 0;
  /** Counts down after the follower's removal. Replication continues meanwhile, so that it learns of the removal. */
  removalGraceTicks = Infinity;
  /**
   * `replicate`: appends are pipelined, up to the window. `probe`: the last matching index is unknown, and the leader
   * searches for it with one empty append at a time. `snapshot`: the entries that the follower needs are purged.
   */
  #state: "replicate" | "probe" | "snapshot" = "replicate";
  #nextIndex: number;
  #inFlightAppends: { readonly lastIndex: number; readonly bytes: number }[] = [];
  #stalledTicks = 0;
  #needsCommitNotification = false;
  #commitSent = 0;
  readonly #context: RoleContext;

  constructor(context: RoleContext, node: NodeIdentity, nextIndex: number) {
    this.#context = context;
    this.node = node;
    this.#nextIndex = nextIndex;
  }

  get isRecentlyActive(): boolean {
    return this.ticksSinceLastContact < MAX_ELECTION_TICKS;
  }

  get isResponsive(): boolean {
    return this.round > 0 && this.ticksSinceLastContact < MIN_ELECTION_TICKS;
  }

  /** The follower does not need the entries through this index. */
  get replicatedThrough(): number {
    if (!this.isRecentlyActive) return Infinity;
    return this.#state === "snapshot" ? this.#context.log.purged.index : this.match;
  }

  tick(): void {
    this.ticksSinceLastContact++;
    this.removalGraceTicks--;
    if (this.match < this.#context.log.lastIndex) this.#stalledTicks++;
  }

  /** Sends the entries that the window allows, and the commit index if the follower waits for it. */
  replicate(): void {
    const { log } = this.#context;
    while (this.#state === "replicate" && this.#nextIndex <= log.lastIndex && this.#hasWindowCapacity())
      this.#sendEntries();
    const isCommitAwaited =
      this.#needsCommitNotification || this.#commitSent < log.committedMembership.version;
    if (isCommitAwaited && this.#commitSent < Math.min(this.match, log.commit)) this.sendHeartbeat(0);
  }

  /** Applies until the follower's next acknowledgement overwrites the flag. */
  requestCommitNotification(): void {
    this.#needsCommitNotification = true;
  }

  sendHeartbeat(round: number, leaseStartMs = 0): void {
    const { term, log } = this.#context;
    const commit = Math.min(this.match, log.commit);
    this.#commitSent = Math.max(this.#commitSent, commit);
    this.#context.send(this.node, { kind: "heartbeat", term, round, commit, leaseStartMs });
  }

  onHeartbeatReply(round: number, leaseStartMs: number): void {
    this.leaseStartMs = Math.max(this.leaseStartMs, leaseStartMs);
    this.round = Math.max(this.round, round);
    if (this.#stalledTicks >= STALLED_TICKS) this.#probe();
  }

  onAccepted({ index, eager }: AppendAccepted): void {
    this.#needsCommitNotification = eager;
    if (index < this.match) {
      // The follower has restarted, and commits nothing until an append has verified its log again.
      if (this.match >= this.#context.log.purged.index) this.#sendAppend(this.match, []);
      return;
    }
    if (index > this.match) this.#stalledTicks = 0;
    this.match = index;
    this.#inFlightAppends = this.#inFlightAppends.filter((append) => append.lastIndex > index);
    if (index + 1 >= this.#nextIndex) {
      this.#nextIndex = index + 1;
      this.#state = "replicate";
    }
  }

  onRejected({ index, hint }: AppendRejected): void {
    const isStale = index <= this.match || (this.#state !== "replicate" && index !== this.#nextIndex - 1);
    if (isStale) return;
    this.#nextIndex =
      Math.max(this.match, Math.min(index - 1, this.#context.log.findConflictByTerm(hint))) + 1;
    this.#state = "probe";
    this.#inFlightAppends = [];
    this.#probe();
  }

  #hasWindowCapacity(): boolean {
    if (this.#inFlightAppends.length >= WINDOW_APPENDS) return false;
    return this.#inFlightAppends.reduce((sum, append) => sum + append.bytes, 0) < WINDOW_BYTES;
  }

  #sendEntries(): void {
    const { log } = this.#context;
    if (this.#nextIndex <= log.purged.index) return this.#probe();
    const previous = this.#nextIndex - 1;
    const entries: Entry[] = [];
    let bytes = 0;
    while (this.#nextIndex <= log.lastIndex) {
      const entry = log.getEntry(this.#nextIndex);
      const size = Math.max(entry.payload.length, MIN_ENTRY_BYTES);
      if (entries.length > 0 && bytes + size > MAX_APPEND_BYTES) break;
      entries.push(entry);
      bytes += size;
      this.#nextIndex++;
    }
    this.#inFlightAppends.push({ lastIndex: this.#nextIndex - 1, bytes });
    this.#sendAppend(previous, entries);
    this.#commitSent = Math.max(this.#commitSent, Math.min(this.#nextIndex - 1, log.commit));
  }

  /** Checks whether the follower has all entries before `#nextIndex`. The reply repairs a lost append or ack. */
  #probe(): void {
    const { term, log } = this.#context;
    this.#stalledTicks = 0;
    if (this.#nextIndex > log.purged.index) return this.#sendAppend(this.#nextIndex - 1, []);
    this.#state = "snapshot";
    this.#inFlightAppends = [];
    this.#context.send(this.node, { kind: "needSnapshot", term, index: log.purged.index });
  }

  #sendAppend(previousIndex: number, entries: Entry[]): void {
    const { term, log } = this.#context;
    const previous = log.idAt(previousIndex);
    this.#context.send(this.node, { kind: "append", term, previous, entries, commit: log.commit });
  }
}
