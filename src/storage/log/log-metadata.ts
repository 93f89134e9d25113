import { assert } from "../../common/assert.ts";
import type { Entry, LogId } from "../../raft/entry.ts";

/** The in-memory metadata of the stored log: its bounds, terms and payload sizes. */
export class LogMetadata {
  purged: LogId;
  /** The first entry of each term after `purged`. */
  termStarts: LogId[] = [];
  payloadBytes = 0;
  readonly #payloadSizes: number[] = [];

  constructor(purged: LogId) {
    this.purged = purged;
  }

  get lastIndex(): number {
    return this.purged.index + this.#payloadSizes.length;
  }

  get last(): LogId {
    return { term: (this.termStarts.at(-1) ?? this.purged).term, index: this.lastIndex };
  }

  /** Whether the given log id is an entry of the log or equals `purged`. */
  matchTerm({ term, index }: LogId): boolean {
    return index >= this.purged.index && index <= this.lastIndex && this.#getTerm(index) === term;
  }

  add({ term, index, payload }: Entry): void {
    assert(index === this.lastIndex + 1, () => `entry ${index} does not follow entry ${this.lastIndex}`);
    if (term !== this.termStarts.at(-1)?.term) this.termStarts.push({ term, index });
    this.#payloadSizes.push(payload.length);
    this.payloadBytes += payload.length;
  }

  truncateAfter(index: number): void {
    assert(
      index >= this.purged.index,
      () => `cannot truncate the log after index ${index}, below the purged index ${this.purged.index}`,
    );
    for (const size of this.#payloadSizes.splice(index - this.purged.index)) this.payloadBytes -= size;
    this.termStarts = this.termStarts.filter((start) => start.index <= index);
  }

  purgeThrough(purged: LogId): void {
    const next = { term: this.#getTerm(purged.index + 1), index: purged.index + 1 };
    const laterTermStarts = this.termStarts.filter((start) => start.index > next.index);
    this.termStarts = next.index <= this.lastIndex ? [next, ...laterTermStarts] : [];
    for (const size of this.#payloadSizes.splice(0, purged.index - this.purged.index))
      this.payloadBytes -= size;
    this.purged = purged;
  }

  #getTerm(index: number): number {
    return (this.termStarts.findLast((start) => start.index <= index) ?? this.purged).term;
  }
}
