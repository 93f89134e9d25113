import btree from "sorted-btree";

/** An ordered map that the applier mutates while readers use the last published copy. Copies share B-tree nodes. */
export class CopyOnWriteMap<K extends string | number, V> {
  readonly #current = new btree.default<K, V>();
  #published: btree.default<K, V> | undefined;

  get size(): number {
    return this.#current.size;
  }

  get(key: K): V | undefined {
    return this.#current.get(key);
  }

  getNextHigher(key: K | undefined): V | undefined {
    return this.#current.nextHigherPair(key)?.[1];
  }

  set(key: K, value: V): void {
    this.#current.set(key, value);
    this.#published = undefined;
  }

  delete(key: K): void {
    this.#current.delete(key);
    this.#published = undefined;
  }

  publish(): ReadonlySortedMap<K, V> {
    return (this.#published ??= this.#current.clone());
  }
}

export type ReadonlySortedMap<K, V> = Pick<btree.default<K, V>, "size" | "get" | "getRange" | "values">;
