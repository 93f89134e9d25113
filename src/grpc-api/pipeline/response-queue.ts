import type { Writable } from "node:stream";
import { copyToUnpooledBuffer } from "../../common/unpooled-buffer.ts";
import { Queue } from "../../common/queue.ts";
import {
  type Cluster,
  computeCreditCost,
  type Response,
  type ResponseBody,
  type ServerMessage,
} from "../../pipeline/messages.ts";

const FULL_MESSAGE_BYTES = 256 * 1024;
const FULL_QUEUE_BYTES = 1024 * 1024;
/** The size assumed for a page that is still being read from disk. */
const RESERVATION_BYTES = FULL_QUEUE_BYTES / 4;

export interface Recipient {
  readonly id: number;
  /** The sequence number, within the stream, of this recipient's latest response. */
  lastResponseNumber: number;
}

/** The responses that one stream has not written yet. Responses that are queued in the same tick share a message. */
export class ResponseQueue {
  readonly #stream: Writable;
  readonly #onDrain: () => void;
  readonly #responses = new Queue<Response>();
  readonly #sharedPages = new Map<Buffer, { readonly ids: number[]; readonly responseNumber: number }>();
  #responseCount = 0;
  #queuedBytes = 0;
  #cluster: Cluster | null = null;
  #isWriting = false;

  constructor(stream: Writable, onDrain: () => void) {
    this.#stream = stream;
    this.#onDrain = onDrain;
  }

  /** A full queue still accepts responses, but producers that can pause must wait for `onDrain`. */
  get isFull(): boolean {
    return this.#queuedBytes >= FULL_QUEUE_BYTES;
  }

  get isEmpty(): boolean {
    return this.#queuedBytes === 0;
  }

  /** A page that is already queued for another watch needs no additional capacity. */
  hasCapacityFor(sharedPage: Buffer | undefined): boolean {
    return !this.isFull || (sharedPage !== undefined && this.#sharedPages.has(sharedPage));
  }

  send(recipient: Recipient, body: ResponseBody): void {
    this.#enqueue(recipient, { ids: [recipient.id], ...copyPooledBuffers(body) });
  }

  /** Watches of the same range pass the same `page` buffer, which is then sent once with all their ids. */
  sendShared(recipient: Recipient, page: Buffer): void {
    const shared = this.#sharedPages.get(page);
    if (shared && shared.responseNumber > recipient.lastResponseNumber) {
      shared.ids.push(recipient.id);
      recipient.lastResponseNumber = shared.responseNumber;
      return;
    }
    const ids = [recipient.id];
    this.#enqueue(recipient, { kind: "page", page, ids });
    this.#sharedPages.set(page, { ids, responseNumber: recipient.lastResponseNumber });
  }

  sendToAll(recipients: readonly Recipient[], body: ResponseBody): void {
    this.#enqueue({ id: 0, lastResponseNumber: 0 }, { ids: recipients.map(({ id }) => id), ...body });
    for (const recipient of recipients) recipient.lastResponseNumber = this.#responseCount;
  }

  sendClusterInfo(cluster: Cluster): void {
    this.#cluster = cluster;
    this.scheduleFlush();
  }

  /** Reserves capacity while `produce` runs, so that a stream builds only a few pages concurrently. */
  async withReservation<T>(produce: () => Promise<T>): Promise<T> {
    this.#queuedBytes += RESERVATION_BYTES;
    try {
      return await produce();
    } finally {
      this.#releaseBytes(RESERVATION_BYTES);
    }
  }

  /** If nothing is queued, this sends an empty message, which serves as a keepalive. */
  scheduleFlush(): void {
    if (this.#isWriting) return;
    this.#isWriting = true;
    process.nextTick(() => this.#writeMessage());
  }

  #enqueue(recipient: Recipient, response: Response): void {
    recipient.lastResponseNumber = ++this.#responseCount;
    this.#responses.push(response);
    this.#queuedBytes += computeCreditCost(response);
    this.scheduleFlush();
  }

  /** Writes one message at a time, because grpc-js would buffer messages regardless of their size. */
  #writeMessage(): void {
    if (!this.#stream.writable) return;
    const responses: Response[] = [];
    let byteCount = 0;
    while (byteCount < FULL_MESSAGE_BYTES) {
      const response = this.#responses.shift();
      if (!response) break;
      responses.push(response);
      byteCount += computeCreditCost(response);
      if (response.kind === "page") this.#sharedPages.delete(response.page);
    }
    const message: ServerMessage = { cluster: this.#cluster, responses };
    this.#cluster = null;
    this.#stream.write(message, () => this.#onWritten(byteCount));
  }

  #onWritten(byteCount: number): void {
    this.#isWriting = false;
    if (this.#responses.length > 0 || this.#cluster) this.scheduleFlush();
    this.#releaseBytes(byteCount);
  }

  #releaseBytes(byteCount: number): void {
    const wasFull = this.isFull;
    this.#queuedBytes -= byteCount;
    if (wasFull && this.#queuedBytes < FULL_QUEUE_BYTES) this.#onDrain();
  }
}

/** Copies the buffers out of Node's pool, so that a queued response retains no more memory than is counted for it. */
function copyPooledBuffers(body: ResponseBody): ResponseBody {
  switch (body.kind) {
    case "page":
      return { kind: "page", page: copyToUnpooledBuffer(body.page) };
    case "results":
      return { kind: "results", results: copyToUnpooledBuffer(body.results) };
    case "holders": {
      const holders = body.holders.holders.map((holder) => ({
        ...holder,
        value: copyToUnpooledBuffer(holder.value),
      }));
      return { kind: "holders", holders: { holders } };
    }
    default:
      return body;
  }
}
