import type { VersionArena } from "./version-arena.ts";

export const ABSENT = -1;
const INITIAL_SLOT_COUNT = 16;
/** The bit of a slot's hash that is set when the key is marked. */
const MARK_BIT = 1;

/** `seed` prevents clients from choosing keys that collide. No replicated state depends on the hash. */
export function hashKey(key: string, seed: number): number {
  let hash = seed;
  for (let index = 0; index < key.length; index++) {
    hash = Math.imul(hash ^ key.charCodeAt(index), 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  return Math.imul(hash, 0x85ebca6b) >> 1;
}

/**
 * Maps a key to the handle of its latest version. Applying entries is bound by memory latency: a `Map` of strings costs
 * four cache misses where this open-addressing table costs one, and makes the garbage collector trace every key.
 */
export class KeyIndex {
  readonly #arena: VersionArena;
  /** Each slot is the pair `(hash, handle + 1)`, or two zeros if empty. The load factor is at most 1/2. */
  #slots = new Int32Array(2 * INITIAL_SLOT_COUNT);
  #size = 0;

  constructor(arena: VersionArena) {
    this.#arena = arena;
  }

  /** An upper bound: immediately after growing, the table has four slots per key. */
  get bytes(): number {
    return this.#size * 4 * 2 * Int32Array.BYTES_PER_ELEMENT;
  }

  get(key: string, hash: number): number {
    return this.#getHandleAt(this.#findSlot(key, hash));
  }

  set(key: string, hash: number, handle: number): void {
    const offset = this.#findSlot(key, hash);
    const isNew = this.#slots[offset + 1] === 0;
    this.#slots[offset] = hash & ~MARK_BIT;
    this.#slots[offset + 1] = handle + 1;
    if (isNew && ++this.#size * 4 > this.#slots.length) this.#grow();
  }

  /** Marks `key` and returns its handle. Returns `ABSENT` if the key is missing or already marked. */
  mark(key: string, hash: number): number {
    const offset = this.#findSlot(key, hash);
    if (this.#slots[offset + 1] === 0 || this.#slots[offset] === (hash | MARK_BIT)) return ABSENT;
    this.#slots[offset] = hash | MARK_BIT;
    return this.#getHandleAt(offset);
  }

  /** No key may be added during the iteration. */
  *iterateHandles(filter: "all" | "unmarked"): Generator<number> {
    const slots = this.#slots;
    const skipMask = filter === "all" ? 0 : MARK_BIT;
    for (let offset = 0; offset < slots.length; offset += 2)
      if (slots[offset + 1] !== 0 && ((slots[offset] ?? 0) & skipMask) === 0) yield this.#getHandleAt(offset);
  }

  #getHandleAt(offset: number): number {
    return ((this.#slots[offset + 1] ?? 0) >>> 0) - 1;
  }

  /** Returns the offset of the slot that contains `key`, or of the empty slot where `key` would be inserted. */
  #findSlot(key: string, hash: number): number {
    const slots = this.#slots;
    const mask = slots.length - 2;
    for (let offset = (hash >> 5) & mask; ; offset = (offset + 2) & mask) {
      if (slots[offset + 1] === 0) return offset;
      if (
        ((slots[offset] ?? 0) | MARK_BIT) === (hash | MARK_BIT) &&
        this.#arena.hasKey(this.#getHandleAt(offset), key)
      )
        return offset;
    }
  }

  #grow(): void {
    const oldSlots = this.#slots;
    const slots = (this.#slots = new Int32Array(2 * oldSlots.length));
    const mask = slots.length - 2;
    for (let from = 0; from < oldSlots.length; from += 2) {
      if (oldSlots[from + 1] === 0) continue;
      const hash = oldSlots[from] ?? 0;
      let offset = (hash >> 5) & mask;
      while (slots[offset + 1] !== 0) offset = (offset + 2) & mask;
      slots[offset] = hash;
      slots[offset + 1] = oldSlots[from + 1] ?? 0;
    }
  }
}
