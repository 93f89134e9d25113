import type { Caller } from "../../access/caller.ts";
import { MetaError, getErrorMessage } from "../../common/errors.ts";
import type { NodeApi } from "../../node/interfaces/api.ts";
import type { Watch } from "../../node/watches/watch-hub.ts";
import { type SuccessResponseBody, computeCreditCost, type WireError } from "../../pipeline/messages.ts";
import type { ConnectionStats, RequestStats } from "../../metrics/request-stats.ts";
import type { ResponseQueue, Recipient } from "./response-queue.ts";
import type { Job, RoundRobinScheduler } from "./round-robin-scheduler.ts";

/** A request whose client reads nothing for this long fails, because its view pins old data on disk and in memory. */
const STALL_TIMEOUT_MS = 10 * 60 * 1000;

/** The state that all streams of the service share. */
export interface ServiceContext {
  readonly node: NodeApi;
  readonly stats: RequestStats;
  readonly scheduler: RoundRobinScheduler;
  openViewCount: number;
}

/** The state that all requests of one stream share. */
export interface StreamContext {
  readonly service: ServiceContext;
  readonly caller: Caller;
  /** The caller, encoded for the log. */
  readonly author: Buffer;
  readonly connection: ConnectionStats;
  readonly responseQueue: ResponseQueue;
  readonly openRequests: Map<number, PendingRequest>;
  /** The requests to reschedule when `responseQueue` drains. */
  readonly blockedRequests: Set<PendingRequest>;
}

/** One open request of a pipeline stream. Sends its responses and tracks its flow control credit. */
export class PendingRequest implements Job, Recipient {
  readonly id: number;
  readonly stream: StreamContext;
  lastResponseNumber = 0;
  isClosed = false;
  /** Set once a watch has sent its initial records or replayed events. */
  liveWatch: Watch | undefined;

  #credit: number;
  #producer: (() => boolean) | undefined;
  #closeListeners: (() => void)[] = [];
  #writableWaiter: { readonly sinceMs: number; readonly reject: (error: Error) => void } | undefined;

  constructor(id: number, credit: number, stream: StreamContext) {
    this.id = id;
    this.stream = stream;
    this.#credit = credit;
    stream.openRequests.set(id, this);
  }

  get node(): NodeApi {
    return this.stream.service.node;
  }

  send(body: SuccessResponseBody): void {
    if (this.isClosed) return;
    this.#credit -= computeCreditCost(body);
    this.stream.responseQueue.send(this, body);
  }

  sendShared(page: Buffer): void {
    this.#credit -= computeCreditCost({ kind: "page", page });
    this.stream.responseQueue.sendShared(this, page);
  }

  finish(body: SuccessResponseBody): void {
    this.send(body);
    this.close();
  }

  fail(error: unknown): void {
    if (this.isClosed) return;
    this.stream.responseQueue.send(this, { kind: "error", error: this.#toWireError(error) });
    this.close();
  }

  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    this.stream.openRequests.delete(this.id);
    this.stream.blockedRequests.delete(this);
    this.#writableWaiter?.reject(new MetaError("CANCELLED", "the request is closed."));
    for (const listener of this.#closeListeners) listener();
  }

  onClose(listener: () => void): void {
    if (this.isClosed) listener();
    else this.#closeListeners.push(listener);
  }

  addCredit(byteCount: number): void {
    const wasExhausted = this.#credit <= 0;
    this.#credit += byteCount;
    if (wasExhausted) this.scheduleProducer();
  }

  /** `producer` sends a small batch and returns whether it has more. It runs only with credit and queue capacity. */
  setProducer(producer: () => boolean): void {
    this.#producer = producer;
    this.scheduleProducer();
  }

  /** Must be called when the producer has new data to send. */
  scheduleProducer(): void {
    if (this.#producer) this.stream.service.scheduler.add(this);
  }

  /** Runs `produce` once the request has credit and the response queue has capacity for a page. */
  runWhenWritable<T>(produce: () => T | Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.isClosed) throw new MetaError("CANCELLED", "the request is closed.");
      this.#writableWaiter = { sinceMs: performance.now(), reject };
      this.setProducer(() => {
        this.#producer = this.#writableWaiter = undefined;
        resolve(this.stream.responseQueue.withReservation(async () => produce()));
        return false;
      });
    });
  }

  failIfStalled(nowMs: number): void {
    if (!this.#writableWaiter || nowMs - this.#writableWaiter.sinceMs < STALL_TIMEOUT_MS) return;
    this.fail(new MetaError("UNAVAILABLE", "the client read no response for 10 minutes. Read faster."));
  }

  step(): boolean {
    if (this.isClosed || !this.#producer || this.#credit <= 0) return false;
    if (!this.stream.responseQueue.hasCapacityFor(this.liveWatch?.peek())) {
      this.stream.blockedRequests.add(this);
      return false;
    }
    try {
      return this.#producer();
    } catch (error) {
      this.fail(error);
      return false;
    }
  }

  #toWireError(error: unknown): WireError {
    if (error instanceof MetaError && error.code !== "DATA_DAMAGED") {
      return { code: error.code, message: error.message };
    }
    // The failure is local to this member, so the client should retry on another member.
    this.node.onReadError(error);
    return { code: "UNAVAILABLE", message: `this member could not read its data: ${getErrorMessage(error)}` };
  }
}
