import type { PeerMessage, MessageHeader } from "../node/interfaces/network.ts";
import { encodeFrame, type Frame, MAX_FRAME_BYTES } from "./frames.ts";
import { estimateEncodedSize, toWire } from "./message-codec.ts";

export const MAX_QUEUED_BULK_BYTES = 64 * 1024 * 1024;
const MAX_QUEUED_CONTROL_BYTES = 64 * 1024;
/** The rest of a frame is reserved for control messages and message headers. */
const BULK_BYTES_PER_FRAME = MAX_FRAME_BYTES / 2;
const MAX_BULK_MESSAGES_PER_FRAME = 256;

interface QueuedMessage {
  readonly route: MessageHeader;
  readonly message: PeerMessage;
  readonly encodedBytes: number;
}

/** Accepts messages while it holds less than `maxBytes`, so a message larger than `maxBytes` can still be sent. */
class BoundedMessageQueue {
  readonly items: QueuedMessage[] = [];
  readonly #maxBytes: number;
  #queuedBytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  add(item: QueuedMessage): boolean {
    if (this.#queuedBytes >= this.#maxBytes) return false;
    this.items.push(item);
    this.#queuedBytes += item.encodedBytes;
    return true;
  }

  take(count: number): QueuedMessage[] {
    const taken = this.items.splice(0, count);
    for (const { encodedBytes } of taken) this.#queuedBytes -= encodedBytes;
    return taken;
  }
}

/**
 * Packs the messages for one stream into frames. Appends and forwards are bulk messages, and keep their order. Every
 * frame includes all queued control messages, so a heartbeat waits for at most one frame of bulk data.
 */
export class SendQueue {
  readonly #control = new BoundedMessageQueue(MAX_QUEUED_CONTROL_BYTES);
  readonly #bulk = new BoundedMessageQueue(MAX_QUEUED_BULK_BYTES);
  /** The unsent remainder of a message that is being sent in fragments. */
  #unsentRemainder: Buffer | undefined;
  #lastSentRoute: MessageHeader | undefined;

  /** The number of messages that have not been sent completely. */
  get length(): number {
    return this.#control.items.length + this.#bulk.items.length + (this.#unsentRemainder ? 1 : 0);
  }

  /** Returns false if the message was dropped because its queue is full. */
  add(route: MessageHeader, message: PeerMessage): boolean {
    const queue = message.kind === "append" || message.kind === "forward" ? this.#bulk : this.#control;
    return queue.add({ route, message, encodedBytes: estimateEncodedSize(message) });
  }

  takeFrame(): { bytes: Buffer; hasAppend: boolean } {
    const bulk = this.#unsentRemainder ? [] : this.#takeBulk();
    const hasAppend = bulk.some(({ message }) => message.kind === "append");
    const [firstMessage] = bulk;
    if (firstMessage && firstMessage.encodedBytes > BULK_BYTES_PER_FRAME) {
      this.#unsentRemainder = encodeFrame({ messages: [toWire(firstMessage.message, firstMessage.route)] });
      bulk.pop();
    }
    // Bulk messages come first, so that TimeoutNow reaches its target after the appends that were queued before it.
    const messages = [...bulk, ...this.#control.take(Infinity)].map(({ route, message }) => {
      const changedRoute = route === this.#lastSentRoute ? undefined : route;
      this.#lastSentRoute = route;
      return toWire(message, changedRoute);
    });
    return { bytes: encodeFrame({ messages, fragment: this.#takeFragment() }), hasAppend };
  }

  /** Removes as many bulk messages as fit in a frame, or only the first if it is too large for one. */
  #takeBulk(): QueuedMessage[] {
    let count = 0;
    let totalBytes = 0;
    for (const { encodedBytes } of this.#bulk.items) {
      totalBytes += encodedBytes;
      if (totalBytes > BULK_BYTES_PER_FRAME || count === MAX_BULK_MESSAGES_PER_FRAME) break;
      count++;
    }
    return this.#bulk.take(Math.max(count, 1));
  }

  #takeFragment(): Frame["fragment"] {
    const unsent = this.#unsentRemainder;
    if (!unsent) return undefined;
    const last = unsent.length <= BULK_BYTES_PER_FRAME;
    this.#unsentRemainder = last ? undefined : unsent.subarray(BULK_BYTES_PER_FRAME);
    return { piece: unsent.subarray(0, BULK_BYTES_PER_FRAME), last };
  }
}
