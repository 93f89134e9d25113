import { Queue } from "../../common/queue.ts";

/** The memory that a queued message uses in addition to its bytes: its `Buffer` object. */
const MESSAGE_OVERHEAD_BYTES = 128;
/** The memory that a batch uses in each queue that references it. */
const SLOT_BYTES = 16;
/** The memory of an `EventBatch` object and the metadata of its allocation. */
const BATCH_OVERHEAD_BYTES = 256;

/** The encoded changes of one log entry, shared by every watcher of one range. */
export class EventBatch {
  readonly messages: readonly Buffer[];
  readonly bytes: number;
  refCount = 0;

  /**
   * Copies `messages`, because a small message would retain a whole slab of Node's buffer pool, which no limit counts.
   */
  constructor(messages: readonly Buffer[]) {
    const buffer = Buffer.allocUnsafeSlow(messages.reduce((sum, message) => sum + message.length, 0));
    let offset = 0;
    this.messages = messages.map((message) =>
      buffer.subarray(offset, (offset += message.copy(buffer, offset))),
    );
    this.bytes = buffer.length + messages.length * MESSAGE_OVERHEAD_BYTES + BATCH_OVERHEAD_BYTES;
  }
}

/** The memory that all watcher queues use together. A shared batch is counted once. */
export interface QueueMemoryUsage {
  bytes: number;
}

/** The messages that one watcher has not taken yet. */
export class WatcherQueue {
  readonly #memoryUsage: QueueMemoryUsage;
  readonly #batches = new Queue<EventBatch>();
  #nextMessageIndex = 0;
  #bytes = 0;

  constructor(memoryUsage: QueueMemoryUsage) {
    this.#memoryUsage = memoryUsage;
  }

  get bytes(): number {
    return this.#bytes;
  }

  /** `bytes` without the first batch, so that a single large transaction does not mark a watcher as slow. */
  get lagBytes(): number {
    return this.#bytes - (this.#batches.at(0)?.bytes ?? 0);
  }

  push(batch: EventBatch): void {
    this.#batches.push(batch);
    this.#bytes += batch.bytes;
    this.#memoryUsage.bytes += SLOT_BYTES + (batch.refCount++ === 0 ? batch.bytes : 0);
  }

  peek(): Buffer | undefined {
    return this.#batches.at(0)?.messages[this.#nextMessageIndex];
  }

  take(): Buffer | undefined {
    const batch = this.#batches.at(0);
    if (!batch) return undefined;
    const message = batch.messages[this.#nextMessageIndex++];
    if (this.#nextMessageIndex === batch.messages.length) this.#dropFirstBatch();
    return message;
  }

  clear(): void {
    while (this.#batches.length > 0) this.#dropFirstBatch();
  }

  #dropFirstBatch(): void {
    const batch = this.#batches.shift();
    if (!batch) return;
    this.#nextMessageIndex = 0;
    this.#bytes -= batch.bytes;
    this.#memoryUsage.bytes -= SLOT_BYTES + (--batch.refCount === 0 ? batch.bytes : 0);
  }
}
