import type { Key } from "../../protocol/key.ts";

export interface DirectoryCount {
  readonly prefix: Key;
  readonly count: number;
}

/**
 * Counts the keys under each directory, given the keys in order. Each key prefix that precedes a `/` is a directory.
 */
export class DirectoryCounter {
  /**
   * The last key's directories, outermost first. `path` ends with `/`; `totalBefore` is `#total` before its first key.
   */
  readonly #openDirectories: { path: string; totalBefore: number }[] = [];
  readonly #maxDepth: number;
  #total = 0;

  constructor(maxDepth = Infinity) {
    this.#maxDepth = maxDepth;
  }

  /** Counts `key`. Returns the completed directories, which are those that do not contain `key`, innermost first. */
  add(key: Key): DirectoryCount[] {
    const completed = this.#closeDirectories((path) => key.startsWith(path));
    let slashIndex = key.indexOf("/", this.#openDirectories.at(-1)?.path.length);
    for (
      ;
      slashIndex >= 0 && this.#openDirectories.length < this.#maxDepth;
      slashIndex = key.indexOf("/", slashIndex + 1)
    ) {
      this.#openDirectories.push({ path: key.slice(0, slashIndex + 1), totalBefore: this.#total });
    }
    this.#total++;
    return completed;
  }

  /** Returns the directories that are still open, followed by the total with an empty prefix. */
  finish(): DirectoryCount[] {
    return [...this.#closeDirectories(() => false), { prefix: "" as Key, count: this.#total }];
  }

  #closeDirectories(shouldStayOpen: (path: string) => boolean): DirectoryCount[] {
    const openCount = this.#openDirectories.findLastIndex(({ path }) => shouldStayOpen(path)) + 1;
    return this.#openDirectories
      .splice(openCount)
      .reverse()
      .map(({ path, totalBefore }) => ({
        prefix: path.slice(0, -1) as Key,
        count: this.#total - totalBefore,
      }));
  }
}
