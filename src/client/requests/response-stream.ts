import type { MetaError } from "../../common/errors.ts";
import { Queue } from "../../common/queue.ts";
import { type SuccessResponseBody, computeCreditCost, type RequestBody } from "../../pipeline/messages.ts";
import type { CallOptions } from "../options.ts";
import { isRetryable, type RetryableRequest, type RoutingMode } from "../routing/dispatcher.ts";
import { PendingCall } from "./call-tracker.ts";
import type { RequestContext } from "./request-context.ts";

const KIB = 1024;
/**
 * The flow-control window: how many bytes a member may send ahead of the consumer. The streams of one client share
 * `total`, each between `min` and `max`. A stream that has not been read yet gets at most `initial`.
 */
const WINDOW_BYTES = { total: 16 * KIB * KIB, min: 16 * KIB, max: 512 * KIB, initial: 64 * KIB };

interface Chunk<Item> {
  readonly items: readonly Item[];
  readonly cost: number;
}

/**
 * A request with many responses, read with `for await`. The member sends only against credit, which is granted as items
 * are consumed, so a stalled consumer does not block other requests on the connection.
 */
export abstract class ResponseStream<Item>
  extends PendingCall
  implements RetryableRequest, AsyncIterableIterator<Item, undefined>
{
  abstract readonly routingMode: RoutingMode;
  protected readonly context: RequestContext;
  #chunks = new Queue<Chunk<Item>>();
  readonly #waiters = new Queue<PromiseWithResolvers<IteratorResult<Item, undefined>>>();
  #headChunkOffset = 0;
  #bufferedBytes = 0;
  #credit = 0;
  #hasBeenRead = false;
  #isFinished = false;
  /** Thrown once, after the buffered items have been consumed. */
  #error: Error | undefined;

  constructor(context: RequestContext) {
    super();
    this.context = context;
  }

  /** Builds the request for the next attempt, which resumes after the items already received. */
  protected abstract buildBody(): RequestBody;

  /** Returns the items in `response`, and calls `finish` if no more follow. */
  protected abstract readItems(response: SuccessResponseBody): readonly Item[];

  /** Called when the consumer waits for an item and the buffer is empty. */
  protected onBufferEmpty?(): void;

  /** `validate` checks the arguments. The first `next` rejects with any error that `validate` throws. */
  open(options: CallOptions | undefined, validate?: () => void): this {
    try {
      validate?.();
      this.context.calls.open(this, options);
    } catch (error) {
      this.onAborted(error as MetaError);
      return this;
    }
    this.context.streams.add(this);
    this.context.dispatcher.start(this);
    return this;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<Item, undefined>> {
    this.#hasBeenRead = true;
    if (this.#chunks.length > 0) return Promise.resolve({ done: false, value: this.#takeItem() });
    const waiter = Promise.withResolvers<IteratorResult<Item, undefined>>();
    this.#waiters.push(waiter);
    if (this.#isFinished) this.#settleWaiters();
    else this.onBufferEmpty?.();
    return waiter.promise;
  }

  return(): Promise<IteratorResult<Item, undefined>> {
    this.stop(undefined);
    return Promise.resolve({ done: true, value: undefined });
  }

  buildRequest(): RequestBody {
    this.#credit = Math.max(this.#windowBytes - this.#bufferedBytes, 0);
    return { credit: this.#credit, ...this.buildBody() };
  }

  onResponse(response: SuccessResponseBody): boolean {
    const cost = response.kind === "progress" ? 0 : computeCreditCost(response);
    const items = this.readItems(response);
    this.#credit -= cost;
    if (items.length > 0) {
      this.#chunks.push({ items, cost });
      this.#bufferedBytes += cost;
    } else this.#replenishCredit();
    this.#settleWaiters();
    return this.#isFinished;
  }

  onError(error: MetaError): boolean {
    if (isRetryable(error)) return true;
    this.finish(error);
    this.#settleWaiters();
    return false;
  }

  onAborted(error: MetaError): void {
    this.stop(error);
  }

  /** Ends the stream. Buffered items are still delivered. */
  protected finish(error?: Error): void {
    this.#isFinished = true;
    this.#error = error;
    this.context.calls.close(this);
    this.context.streams.delete(this);
  }

  /** Cancels the request and discards the buffered items. */
  protected stop(error: Error | undefined): void {
    this.context.dispatcher.cancel(this);
    this.#chunks = new Queue();
    this.finish(error);
    this.#settleWaiters();
  }

  get #windowBytes(): number {
    const { total, min, max, initial } = WINDOW_BYTES;
    const shareBytes = Math.max(Math.floor(total / Math.max(this.context.streams.size, 1)), min);
    return Math.min(shareBytes, this.#hasBeenRead ? max : initial);
  }

  #takeItem(): Item {
    const chunk = this.#chunks.at(0) as Chunk<Item>;
    const item = chunk.items[this.#headChunkOffset++] as Item;
    if (this.#headChunkOffset < chunk.items.length) return item;
    this.#chunks.shift();
    this.#headChunkOffset = 0;
    this.#bufferedBytes -= chunk.cost;
    this.#replenishCredit();
    return item;
  }

  #replenishCredit(): void {
    const windowBytes = this.#windowBytes;
    const freeBytes = windowBytes - this.#bufferedBytes - this.#credit;
    if (this.#isFinished || freeBytes < windowBytes / 4) return;
    this.#credit += freeBytes;
    this.context.dispatcher.addCredit(this, freeBytes);
  }

  #settleWaiters(): void {
    while (this.#chunks.length > 0 || this.#isFinished) {
      const waiter = this.#waiters.shift();
      if (!waiter) return;
      if (this.#chunks.length > 0) waiter.resolve({ done: false, value: this.#takeItem() });
      else if (!this.#error) waiter.resolve({ done: true, value: undefined });
      else {
        waiter.reject(this.#error);
        this.#error = undefined;
      }
    }
  }
}
