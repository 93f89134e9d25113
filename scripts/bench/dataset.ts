import { randomBytes } from "node:crypto";
import { runInParallel } from "./load.ts";
import type { Store } from "./system.ts";

export const VALUE_BYTES = 256;
const VERIFIED_KEY_COUNT = 2000;
/** Values are random slices of this buffer, which is cheap for the driver. No measured system compresses values. */
const RANDOM_BYTES = randomBytes(512 * 1024);
const createPaddedNumbers = (count: number, digits: number): string[] =>
  Array.from({ length: count }, (_, number) => String(number).padStart(digits, "0"));
const KEY_NAMES = createPaddedNumbers(100, 2);

const randomBelow = (bound: number): number => Math.floor(Math.random() * bound);
const getValueAt = (offset: number): Buffer => RANDOM_BYTES.subarray(offset, offset + VALUE_BYTES);
const randomOffset = (): number => randomBelow(RANDOM_BYTES.length - VALUE_BYTES);

export const randomValue = (): Buffer => getValueAt(randomOffset());

/** Keys grouped under prefixes, and the expected value of each key. */
export class Dataset {
  readonly prefix: string;
  readonly size: number;
  isFilled = false;
  readonly #keysPerPrefix: number;
  readonly #prefixes: string[];
  readonly #offsets: Uint32Array;
  /** Prevents concurrent puts to one key, which would make its expected value ambiguous. */
  readonly #isBeingWritten: Uint8Array;

  constructor(name: string, size: number, keysPerPrefix = KEY_NAMES.length) {
    this.size = size;
    this.prefix = `${name}/`;
    this.#keysPerPrefix = keysPerPrefix;
    this.#prefixes = createPaddedNumbers(Math.ceil(size / keysPerPrefix), 5).map((group) =>
      [name, group, ""].join("/"),
    );
    this.#offsets = new Uint32Array(size);
    this.#isBeingWritten = new Uint8Array(size);
  }

  randomKey(): string {
    return this.#getKey(randomBelow(this.size));
  }

  randomPrefix(): string {
    return this.randomKey().slice(0, -2);
  }

  /** Writes the keys from `first` up to `end` once each, in scattered order. */
  async fill(
    store: Pick<Store, "put">,
    { first = 0, end = this.size, concurrency = 1024 } = {},
  ): Promise<void> {
    const count = end - first;
    let next = 0;
    await runInParallel(concurrency, async () => {
      // A stride that is prime, and so shares no factor with the count, visits every key.
      while (next < count) await this.#put(store, first + ((next++ * 7919) % count));
    });
    this.isFilled = end === this.size;
  }

  putRandom(store: Store): Promise<void> {
    let index = randomBelow(this.size);
    while (this.#isBeingWritten[index]) index = randomBelow(this.size);
    return this.#put(store, index);
  }

  async getRandom(store: Pick<Store, "get">): Promise<void> {
    const index = randomBelow(this.size);
    const value = await store.get(this.#getKey(index));
    const offset = this.#offsets[index] ?? 0;
    if (value?.compare(RANDOM_BYTES, offset, offset + VALUE_BYTES) !== 0) {
      throw new Error(`${this.#getKey(index)} does not have the value that was last written to it`);
    }
  }

  async verifySample(store: Store): Promise<void> {
    await runInParallel(VERIFIED_KEY_COUNT, () => this.getRandom(store));
  }

  async #put(store: Pick<Store, "put">, index: number): Promise<void> {
    const offset = randomOffset();
    this.#isBeingWritten[index] = 1;
    await store.put(this.#getKey(index), getValueAt(offset));
    this.#offsets[index] = offset;
    this.#isBeingWritten[index] = 0;
  }

  #getKey(index: number): string {
    const prefix = this.#prefixes[Math.floor(index / this.#keysPerPrefix)] ?? "";
    return `${prefix}${KEY_NAMES[index % this.#keysPerPrefix] ?? ""}`;
  }
}
