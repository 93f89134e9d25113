import { type Key, keyFromText, type KeyRange } from "../protocol/key.ts";

/** The set of keys that start with at least one of the given prefixes. */
export class PrefixSet {
  readonly #prefixes: readonly Key[];

  constructor(prefixes: readonly string[]) {
    this.#prefixes = prefixes.map(keyFromText);
  }

  /** If true for `key`, also true for every key that has `key` as a prefix. */
  has(key: Key): boolean {
    for (const prefix of this.#prefixes) if (key.startsWith(prefix)) return true;
    return false;
  }

  covers({ start, end }: KeyRange): boolean {
    return this.#prefixes.some(
      (prefix) => start.startsWith(prefix) && (prefix === "" || end <= getPrefixEnd(prefix)),
    );
  }
}

/** The exclusive upper bound of the keys with `prefix`. Databend's clients end a range over `a/` at `a0`. */
function getPrefixEnd(prefix: Key): string {
  return prefix.slice(0, -1) + String.fromCharCode(prefix.charCodeAt(prefix.length - 1) + 1);
}
