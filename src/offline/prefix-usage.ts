import type { Key } from "../protocol/key.ts";

const MAX_REPORTED_PREFIXES = 20;

export interface Usage {
  /** A common prefix that ends in `/`, or the parent prefix itself for the keys that have no further `/`. */
  readonly prefix: Key;
  keys: number;
  /** The total size of the keys and values. */
  bytes: number;
}

/** Finds the largest common prefixes directly below `parent`, in constant memory. Keys must be added in order. */
export class PrefixUsage {
  readonly total: Usage;
  readonly #directChildren: Usage;
  #candidates: Usage[] = [];
  #current: Usage | undefined;

  constructor(parent: Key) {
    this.total = { prefix: parent, keys: 0, bytes: 0 };
    this.#directChildren = { ...this.total };
  }

  add(key: Key, valueBytes: number): void {
    const slashIndex = key.indexOf("/", this.total.prefix.length);
    for (const usage of [
      this.total,
      slashIndex < 0 ? this.#directChildren : this.#getOrCreateUsage(key.slice(0, slashIndex + 1) as Key),
    ]) {
      usage.keys++;
      usage.bytes += key.length + valueBytes;
    }
  }

  getLargestPrefixes(): Usage[] {
    return selectLargest([...this.#candidates, this.#directChildren].filter(({ keys }) => keys > 0));
  }

  #getOrCreateUsage(prefix: Key): Usage {
    if (this.#current?.prefix === prefix) return this.#current;
    if (this.#candidates.length >= 10 * MAX_REPORTED_PREFIXES)
      this.#candidates = selectLargest(this.#candidates);
    this.#current = { prefix, keys: 0, bytes: 0 };
    this.#candidates.push(this.#current);
    return this.#current;
  }
}

function selectLargest(usages: Usage[]): Usage[] {
  return usages.sort((a, b) => b.bytes - a.bytes).slice(0, MAX_REPORTED_PREFIXES);
}
