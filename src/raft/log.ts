import { assert, assertDefined } from "../common/assert.ts";
import { Queue } from "../common/queue.ts";
import type { Entry, LogId } from "./entry.ts";
import type { Membership } from "./membership.ts";
import { Quorum } from "./quorum.ts";
import type { ReadonlyRaftLog } from "./status.ts";

/** Durable entries stay cached up to this size, for the state machine and for followers that lag slightly. */
const CACHE_BYTES = 16 * 1024 * 1024;
const ENTRY_OVERHEAD_BYTES = 256;

export interface LogContents {
  readonly purged: LogId;
  readonly lastIndex: number;
  readonly termStarts: readonly LogId[];
  /** In log order. The first membership is committed. */
  readonly memberships: readonly Membership[];
  readonly commit: number;
}

/**
 * The in-memory part of the log: all term boundaries and memberships, and the newest entries. Older entries are read
 * from the log store. Invariants: `purged <= commit <= last` and `purged <= durable <= submitted <= last`.
 */
export class RaftLog implements ReadonlyRaftLog {
  #purged: LogId;
  #lastIndex: number;
  #commit: number;
  #submitted: number;
  #durable: number;
  #termStarts: LogId[];
  /** The latest committed membership, followed by the uncommitted memberships. */
  #memberships: Membership[];
  #quorum: Quorum;
  /** The newest entries. A `Map` would delay the garbage collection of deleted entries for a long time. */
  #cache = new Queue<Entry>();
  #cachedBytes = 0;
  readonly #readStored: (index: number) => Entry;

  constructor(contents: LogContents, readStored: (index: number) => Entry) {
    this.#purged = contents.purged;
    this.#lastIndex = this.#submitted = this.#durable = contents.lastIndex;
    this.#termStarts = [...contents.termStarts];
    this.#memberships = [...contents.memberships];
    this.#quorum = new Quorum(this.membership);
    this.#readStored = readStored;
    this.#commit = contents.purged.index;
    this.commitThrough(contents.commit);
  }

  get purged(): LogId {
    return this.#purged;
  }

  get lastIndex(): number {
    return this.#lastIndex;
  }

  get last(): LogId {
    return this.idAt(this.#lastIndex);
  }

  get commit(): number {
    return this.#commit;
  }

  get durable(): number {
    return this.#durable;
  }

  get membership(): Membership {
    return assertDefined(this.#memberships.at(-1), "the membership");
  }

  get committedMembership(): Membership {
    return assertDefined(this.#memberships[0], "the committed membership");
  }

  get quorum(): Quorum {
    return this.#quorum;
  }

  termAt(index: number): number | undefined {
    if (index > this.#lastIndex || index < this.#purged.index) return undefined;
    return this.#termStarts.findLast((start) => start.index <= index)?.term ?? this.#purged.term;
  }

  idAt(index: number): LogId {
    return { term: assertDefined(this.termAt(index), "the term of an entry"), index };
  }

  matchTerm({ term, index }: LogId): boolean {
    return index < this.#purged.index || this.termAt(index) === term;
  }

  /** Returns the highest index at which this log can match a log that contains `other`. The index may be purged. */
  findConflictByTerm(other: LogId): number {
    if (this.#purged.term > other.term) return Math.min(other.index, this.#purged.index - 1);
    const firstLater = this.#termStarts.find((start) => start.term > other.term);
    return Math.min(other.index, firstLater ? firstLater.index - 1 : this.#lastIndex);
  }

  getEntry(index: number): Entry {
    const cached =
      index >= this.#firstCachedIndex ? this.#cache.at(index - this.#firstCachedIndex) : undefined;
    return cached ?? this.#readStored(index);
  }

  append(entry: Entry): void {
    assert(entry.index === this.#lastIndex + 1, () => `appending ${entry.index} after ${this.#lastIndex}`);
    if (entry.term !== this.termAt(this.#lastIndex)) {
      this.#termStarts.push({ term: entry.term, index: entry.index });
    }
    this.#lastIndex = entry.index;
    this.#cache.push(entry);
    this.#cachedBytes += entry.payload.length + ENTRY_OVERHEAD_BYTES;
    if (entry.membership) this.#setMemberships([...this.#memberships, entry.membership]);
  }

  /** Appends a leader's entries, and truncates the local entries that conflict with them. */
  merge(entries: readonly Entry[]): void {
    for (const entry of entries) {
      if (this.matchTerm(entry)) continue;
      if (entry.index <= this.#lastIndex) this.#truncateFrom(entry.index);
      this.append(entry);
    }
  }

  commitThrough(index: number): void {
    if (index <= this.#commit) return;
    assert(index <= this.#lastIndex, () => `committing ${index}, but the log ends at ${this.#lastIndex}`);
    this.#commit = index;
    while ((this.#memberships[1]?.version ?? Infinity) <= index) this.#memberships.shift();
  }

  /** Returns the entries to write next. Call `markSubmittedStable` before the next call. */
  takeUnstableEntries(): Entry[] {
    const entries: Entry[] = [];
    while (this.#submitted < this.#lastIndex) entries.push(this.getEntry(++this.#submitted));
    return entries;
  }

  markSubmittedStable(): void {
    // A truncation during the write has lowered `#submitted`, so overwritten entries are not marked durable.
    this.#durable = this.#submitted;
  }

  /**
   * Evicts durable entries from the cache through `throughIndex`, and further while the cache exceeds `CACHE_BYTES`.
   */
  evictCachedEntries(throughIndex: number): void {
    while (
      this.#firstCachedIndex <= this.#durable &&
      (this.#firstCachedIndex <= throughIndex || this.#cachedBytes > CACHE_BYTES)
    ) {
      this.#subtractCachedBytes(this.#cache.shift());
    }
  }

  purgeThrough(index: number): void {
    assert(index <= this.#commit, () => `purging through ${index}, but committed only ${this.#commit}`);
    this.#purged = this.idAt(index);
    this.#termStarts = this.#termStarts.filter((start) => start.index > index);
    this.evictCachedEntries(index);
  }

  /** Empties the log after the installation of a snapshot whose last entry is `purged`. */
  reset(purged: LogId, membership: Membership): void {
    assert(purged.index > this.#commit, () => `a snapshot at ${purged.index} would undo ${this.#commit}`);
    this.#purged = purged;
    this.#lastIndex = this.#commit = this.#submitted = this.#durable = purged.index;
    this.#termStarts = [];
    this.#cache = new Queue();
    this.#cachedBytes = 0;
    this.#setMemberships([membership]);
  }

  #truncateFrom(index: number): void {
    assert(index > this.#commit, () => `truncating from ${index}, but committed ${this.#commit}`);
    for (let count = Math.min(this.#cache.length, this.#lastIndex - index + 1); count > 0; count--) {
      this.#subtractCachedBytes(this.#cache.pop());
    }
    this.#lastIndex = index - 1;
    this.#submitted = Math.min(this.#submitted, index - 1);
    this.#durable = Math.min(this.#durable, index - 1);
    this.#termStarts = this.#termStarts.filter((start) => start.index < index);
    this.#setMemberships(this.#memberships.filter((membership) => membership.version < index));
  }

  get #firstCachedIndex(): number {
    return this.#lastIndex + 1 - this.#cache.length;
  }

  #subtractCachedBytes(entry: Entry | undefined): void {
    this.#cachedBytes -= assertDefined(entry, "a cached entry").payload.length + ENTRY_OVERHEAD_BYTES;
  }

  #setMemberships(memberships: Membership[]): void {
    this.#memberships = memberships;
    this.#quorum = new Quorum(this.membership);
  }
}
