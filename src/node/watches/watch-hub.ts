import type { Cancel } from "../../common/clock.ts";
import { MetaError } from "../../common/errors.ts";
import type { ApplyOutcome } from "../../kv/interfaces.ts";
import type { Author } from "../../protocol/commands.ts";
import { getSingleKeyRange, type Key, type KeyRange } from "../../protocol/key.ts";
import type { Change } from "../../protocol/results.ts";
import { WatcherQueue, EventBatch, type QueueMemoryUsage } from "./watcher-queue.ts";
import { EventRingBuffer, type WatchEvent } from "./event-history.ts";
import { RangeIndex } from "./range-index.ts";

const MIB = 1024 * 1024;

export const WATCH_LIMITS = {
  /** The maximum number of watches, lock waiters and lock observers on one member. */
  open: 50_000,
  backlogBytes: 16 * MIB,
  totalBacklogBytes: 96 * MIB,
  historyBytes: 32 * MIB,
};

/**
 * Encodes the changes that the entry at `index` made in one range as zero or more messages. Watchers of one range that
 * pass the same function share its result, so pass a constant, not a new closure.
 */
export type WatchEventEncoder = (changes: readonly Change[], index: number) => readonly Buffer[];

/** The callbacks run while the node applies an entry, so they must be fast and must not throw. */
interface Subscriber {
  readonly owner: Author;
  /** Called when the queue of a watch becomes non-empty, or when the holders or waiters of an observed lock change. */
  readonly onReady: () => void;
  /**
   * Called after the hub closes the subscription and drops its queued messages. Not called if the subscriber closes it.
   */
  readonly onEnd: (error: Error) => void;
}

export interface WatchRequest extends Subscriber {
  readonly range: KeyRange;
  readonly encode: WatchEventEncoder;
}

export interface Watch {
  /** Dequeues the next message. Call it only as fast as the client reads, so that the backlog limits cover the rest. */
  take(): Buffer | undefined;
  /**
   * Returns the next message without dequeuing it. Undefined means that every change up to `WatchHub.index` was taken.
   */
  peek(): Buffer | undefined;
  close(): void;
}

export interface SubscriptionInfo {
  readonly kind: "keys" | "lock";
  readonly owner: Author;
  readonly range: KeyRange;
}

export interface ReplayBatch {
  readonly events: WatchEvent[];
  /** The index of the last log entry that this batch covers. */
  readonly through: number;
}

interface Subscription extends SubscriptionInfo, Subscriber {
  readonly queue: WatcherQueue;
  /** Removes the subscription from `#watcherGroups` or `#lockObservers`. */
  readonly unregister: Cancel;
}

/** The watchers of one range, by their encoder. */
interface WatcherGroup {
  readonly watchers: Map<WatchEventEncoder, Set<Subscription>>;
  /** The changes in this range, collected during one `publish` call. */
  changes: Change[];
}

/** Delivers applied changes to watchers without gaps. A watch that would miss a change is closed with an error. */
export class WatchHub {
  readonly #limits: typeof WATCH_LIMITS;
  readonly #history: EventRingBuffer;
  readonly #subscriptions = new Set<Subscription>();
  readonly #watcherGroups = new RangeIndex<WatcherGroup>();
  readonly #lockObservers = new Map<Key, Set<Subscription>>();
  readonly #queueMemory: QueueMemoryUsage = { bytes: 0 };
  #index = 0;
  #suspensionError: Error | undefined;

  constructor(limits = WATCH_LIMITS) {
    this.#limits = limits;
    this.#history = new EventRingBuffer(limits.historyBytes);
  }

  /** The number of open watches, lock waiters and lock observers. */
  get size(): number {
    return this.#subscriptions.size;
  }

  /** The index of the last published entry. */
  get index(): number {
    return this.#index;
  }

  get backlogBytes(): number {
    return this.#queueMemory.bytes;
  }

  /**
   * Call when the state is replaced by the state at `index`. Clears the history and closes every subscription with
   * `error`.
   */
  reset(index: number, error: Error): void {
    this.#index = index;
    this.#history.reset(index);
    this.#abortAll(error);
  }

  /** Closes every subscription with `error`, and rejects new subscriptions until `resume`. */
  suspend(error: Error): void {
    this.#suspensionError = error;
    this.#abortAll(error);
  }

  resume(): void {
    this.#suspensionError = undefined;
  }

  /** Call for every applied entry, in the same event loop iteration in which its changes become readable. */
  publish(index: number, { changes, changedLocks }: Pick<ApplyOutcome, "changes" | "changedLocks">): void {
    this.#index = index;
    if (changes.length > 0) this.#history.append(index, changes);
    if (this.#subscriptions.size === 0) return;
    for (const group of this.#assignChangesToGroups(changes)) this.#deliverChanges(group);
    for (const key of changedLocks) this.#lockObservers.get(key)?.forEach((observer) => observer.onReady());
  }

  /**
   * Subscribes to the entries after `this.index`. A `state.view()` taken in the same event loop iteration contains
   * exactly the earlier entries, with no gap or overlap.
   */
  watch({ range, owner, encode, onReady, onEnd }: WatchRequest): Watch {
    this.#checkAdmission();
    let group = this.#watcherGroups.get(range);
    if (!group) this.#watcherGroups.add(range, (group = { watchers: new Map(), changes: [] }));
    const { watchers } = group;
    const subscription = this.#subscribe({ kind: "keys", range, owner, onReady, onEnd }, () => {
      removeFromMultimap(watchers, encode, subscription);
      if (watchers.size === 0) this.#watcherGroups.delete(range);
    });
    watchers.getOrInsertComputed(encode, () => new Set()).add(subscription);
    const { queue } = subscription;
    return {
      take: () => queue.take(),
      peek: () => queue.peek(),
      close: () => this.#closeSubscription(subscription),
    };
  }

  /** The caller must read the lock from the state, immediately and after each `onReady`. */
  observeLock(key: Key, { owner, onReady, onEnd }: Subscriber): Cancel {
    this.#checkAdmission();
    const range = getSingleKeyRange(key);
    const subscription = this.#subscribe({ kind: "lock", range, owner, onReady, onEnd }, () => {
      removeFromMultimap(this.#lockObservers, key, subscription);
    });
    this.#lockObservers.getOrInsertComputed(key, () => new Set()).add(subscription);
    return () => this.#closeSubscription(subscription);
  }

  /**
   * Returns one batch of the changes after `afterIndex`, for a watch that resumes, or undefined if the history no
   * longer contains them. Once `through` equals `this.index`, a `watch` call in the same event loop iteration continues
   * without a gap. The values alias the history buffer, so use them in that iteration too.
   */
  replay(afterIndex: number, range: KeyRange, budgetBytes: number): ReplayBatch | undefined {
    if (afterIndex < this.#history.startsAfter) return undefined;
    const { events, through } = this.#history.read(afterIndex, range, budgetBytes);
    return { events, through: through ?? this.#index };
  }

  /** Yields the open subscriptions, oldest first. Lazy, so that the caller can stop at its own limit. */
  *listSubscriptions(): Generator<SubscriptionInfo> {
    for (const { kind, owner, range } of this.#subscriptions) yield { kind, owner, range };
  }

  #checkAdmission(): void {
    if (this.#suspensionError) throw this.#suspensionError;
    if (this.#subscriptions.size < this.#limits.open) return;
    throw new MetaError(
      "LIMIT_EXCEEDED",
      `this member already serves ${this.#limits.open} watches, which is its limit. ` +
        "Close some, or watch one prefix instead of many keys.",
    );
  }

  #subscribe(subscriber: SubscriptionInfo & Subscriber, unregister: Cancel): Subscription {
    const subscription = { queue: new WatcherQueue(this.#queueMemory), unregister, ...subscriber };
    this.#subscriptions.add(subscription);
    return subscription;
  }

  #assignChangesToGroups(changes: readonly Change[]): WatcherGroup[] {
    const affectedGroups: WatcherGroup[] = [];
    let change: Change;
    const addChange = (group: WatcherGroup): void => {
      if (group.changes.push(change) === 1) affectedGroups.push(group);
    };
    for (change of changes) this.#watcherGroups.forEachContaining(change.key, addChange);
    return affectedGroups;
  }

  #deliverChanges(group: WatcherGroup): void {
    const { changes } = group;
    group.changes = [];
    for (const [encode, watchers] of group.watchers) {
      if (this.#queueMemory.bytes > this.#limits.totalBacklogBytes) this.#evictSlowestWatchers();
      const messages = encode(changes, this.#index);
      if (messages.length === 0) continue;
      const batch = new EventBatch(messages);
      for (const watcher of watchers) {
        const { queue } = watcher;
        if (queue.lagBytes > this.#limits.backlogBytes) {
          this.#abortSubscription(watcher, createSlowWatcherError());
          continue;
        }
        queue.push(batch);
        if (queue.bytes === batch.bytes) watcher.onReady();
      }
    }
  }

  /**
   * Closes the watchers with the largest queues until a quarter of `totalBacklogBytes` is free, so sorting is rare.
   */
  #evictSlowestWatchers(): void {
    const error = createSlowWatcherError();
    for (const watcher of [...this.#subscriptions].sort((a, b) => b.queue.bytes - a.queue.bytes)) {
      if (this.#queueMemory.bytes <= this.#limits.totalBacklogBytes * 0.75) return;
      this.#abortSubscription(watcher, error);
    }
  }

  #abortAll(error: Error): void {
    for (const subscription of [...this.#subscriptions]) this.#abortSubscription(subscription, error);
  }

  #abortSubscription(subscription: Subscription, error: Error): void {
    if (!this.#subscriptions.has(subscription)) return;
    this.#closeSubscription(subscription);
    subscription.onEnd(error);
  }

  #closeSubscription(subscription: Subscription): void {
    if (!this.#subscriptions.delete(subscription)) return;
    subscription.queue.clear();
    subscription.unregister();
  }
}

function createSlowWatcherError(): MetaError {
  return new MetaError(
    "WATCH_INTERRUPTED",
    "the watcher read too slowly, and its events no longer fit in memory. Watch again, and read faster.",
  );
}

function removeFromMultimap<MapKey, Item>(multimap: Map<MapKey, Set<Item>>, key: MapKey, item: Item): void {
  const set = multimap.get(key);
  if (set?.delete(item) && set.size === 0) multimap.delete(key);
}
