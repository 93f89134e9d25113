import { assertDefined } from "../../../src/common/assert.ts";
import type { RandomSource } from "../../../src/node/interfaces/environment.ts";

/** The seeded source of all randomness in a run. The generator is a counter passed through an integer hash. */
export class Random implements RandomSource {
  #counter: number;
  readonly #key: number;

  constructor(seed: number) {
    this.#counter = hashUint32(seed);
    this.#key = hashUint32(~seed);
  }

  fraction(): number {
    return this.#nextUint32() / 2 ** 32;
  }

  id(): string {
    return [this.#nextUint32(), this.#nextUint32()]
      .map((word) => word.toString(16).padStart(8, "0"))
      .join("");
  }

  drawBoolean(probability: number): boolean {
    return probability > 0 && this.fraction() < probability;
  }

  uniform(min: number, max: number): number {
    return min + this.fraction() * (max - min);
  }

  /** Both bounds are inclusive. */
  integer(min: number, max: number): number {
    return Math.floor(this.uniform(min, max + 1));
  }

  /** Log-uniform: every order of magnitude is equally likely, so that both short and long delays occur. */
  logUniform(min: number, max: number): number {
    return min * (max / min) ** this.fraction();
  }

  pick<T>(choices: readonly T[]): T {
    return assertDefined(choices[this.integer(0, choices.length - 1)], "an element of a non-empty `choices`");
  }

  toShuffled<T>(items: readonly T[]): T[] {
    return items
      .map((item) => ({ item, rank: this.fraction() }))
      .sort((a, b) => a.rank - b.rank)
      .map(({ item }) => item);
  }

  #nextUint32(): number {
    this.#counter = (this.#counter + 0x9e3779b9) | 0;
    return hashUint32(hashUint32(this.#counter) ^ this.#key);
  }
}

function hashUint32(word: number): number {
  word = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  word = Math.imul(word ^ (word >>> 13), 0xc2b2ae35);
  return (word ^ (word >>> 16)) >>> 0;
}
