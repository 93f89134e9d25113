import { coalesce } from "../../common/clock.ts";
import type { MetaError } from "../../common/errors.ts";
import { Queue } from "../../common/queue.ts";
import { checkLimit } from "../../protocol/limits.ts";
import { type SuccessResponseBody, errorFromWire, type RequestBody } from "../../pipeline/messages.ts";
import { decodePage, type EntryMapper } from "../../pipeline/page.ts";
import { type CallOptions, invalidArgumentError, type MetaRecord, toKey } from "../options.ts";
import { type RetryableRequest, isRetryable } from "../routing/dispatcher.ts";
import { expectKind } from "./unary-request.ts";
import { PendingCall, CALL_OVERHEAD_BYTES } from "./call-tracker.ts";
import type { RequestContext } from "./request-context.ts";

const TARGET_BATCH_BYTES = 96 * 1024;
const MAX_BATCHES_IN_FLIGHT = 16;
const KEY_OVERHEAD_BYTES = 8;

type GetResult = MetaRecord | undefined;

class ReadCall extends PendingCall {
  /** A single key resolves to a record, and an array of keys to an array of records. */
  readonly keys: string | readonly string[];
  readonly resolve: (value: never) => void;
  readonly reject: (error: unknown) => void;
  batch: ReadBatch | undefined;

  constructor(
    keys: string | readonly string[],
    resolve: (value: never) => void,
    reject: (error: unknown) => void,
  ) {
    super();
    this.keys = keys;
    this.resolve = resolve;
    this.reject = reject;
  }

  onAborted(error: MetaError): void {
    this.reject(error);
    this.batch?.onCallAborted();
  }
}

/** Batches concurrent gets, so that the member needs only one linearizable read barrier per batch. */
export class ReadBatcher {
  readonly #context: RequestContext;
  readonly #local: boolean;
  readonly #queue = new Queue<ReadCall>();
  #inFlightBatchCount = 0;
  readonly #scheduleFlush: () => void;

  constructor(context: RequestContext, local: boolean) {
    this.#context = context;
    this.#local = local;
    this.#scheduleFlush = coalesce(context.clock, () => this.#flush());
  }

  get(key: string, options: CallOptions | undefined): Promise<GetResult> {
    return new Promise((resolve, reject) => {
      this.#enqueue(new ReadCall(key, resolve, reject), toKey(key).length, options);
    });
  }

  getMany(keys: Iterable<string>, options: CallOptions | undefined): Promise<GetResult[]> {
    return new Promise((resolve, reject) => {
      if (typeof keys === "string")
        throw invalidArgumentError("getMany takes a list of keys. For one key, use get.");
      const keyList = [...keys];
      const bytes = keyList.reduce((sum, key) => sum + toKey(key).length + KEY_OVERHEAD_BYTES, 0);
      checkLimit(keyList.length, "operations");
      checkLimit(bytes, "transactionBytes");
      if (keyList.length === 0) resolve([]);
      else this.#enqueue(new ReadCall(keyList, resolve, reject), bytes, options);
    });
  }

  #enqueue(call: ReadCall, keyBytes: number, options: CallOptions | undefined): void {
    call.retainedBytes = keyBytes + CALL_OVERHEAD_BYTES;
    this.#context.calls.open(call, options);
    this.#queue.push(call);
    this.#scheduleFlush();
  }

  #flush(): void {
    while (this.#queue.length > 0 && this.#inFlightBatchCount < MAX_BATCHES_IN_FLIGHT) {
      const calls: ReadCall[] = [];
      for (let bytes = 0; bytes < TARGET_BATCH_BYTES;) {
        const call = this.#queue.shift();
        if (!call) break;
        if (!call.isOpen) continue;
        calls.push(call);
        bytes += call.retainedBytes;
      }
      if (calls.length === 0) return;
      this.#inFlightBatchCount++;
      this.#context.dispatcher.start(new ReadBatch(this.#context, calls, this.#local, this.#onBatchFinished));
    }
  }

  readonly #onBatchFinished = (): void => {
    this.#inFlightBatchCount--;
    if (this.#queue.length > 0) this.#scheduleFlush();
  };
}

const createGetResult: EntryMapper<GetResult | MetaError> = (_key, seq, value, error) => {
  if (error) return errorFromWire(error);
  return seq === 0 ? undefined : { value, seq };
};

class ReadBatch implements RetryableRequest {
  readonly #context: RequestContext;
  readonly #local: boolean;
  readonly #onFinished: () => void;
  #calls: ReadCall[];
  #openCallCount: number;
  #settledCallCount = 0;
  #interruptionCount = 0;
  /** The results received so far for the current multi-key call. */
  #partialResults: (GetResult | MetaError)[] = [];

  constructor(context: RequestContext, calls: ReadCall[], local: boolean, onFinished: () => void) {
    this.#context = context;
    this.#calls = calls;
    this.#openCallCount = calls.length;
    this.#local = local;
    this.#onFinished = onFinished;
    for (const call of calls) call.batch = this;
  }

  /**
   * A large value on a slow link looks like a stalled member. Sticky after three interruptions, because a request that
   * is rerouted every time would never complete.
   */
  get routingMode(): "unary" | "sticky" {
    return this.#interruptionCount < 3 ? "unary" : "sticky";
  }

  buildRequest(): RequestBody {
    if (this.#openCallCount < this.#calls.length) this.#calls = this.#calls.filter(({ isOpen }) => isOpen);
    this.#settledCallCount = 0;
    this.#partialResults = [];
    const keys: string[] = [];
    for (const call of this.#calls) {
      if (typeof call.keys === "string") keys.push(call.keys);
      else for (const key of call.keys) keys.push(key);
    }
    return { kind: "get", get: { keys, local: this.#local } };
  }

  onResponse(response: SuccessResponseBody): boolean {
    for (const result of decodePage(expectKind(response, "page").page, createGetResult).items) {
      const call = this.#calls[this.#settledCallCount];
      if (!call) break;
      if (typeof call.keys === "string") this.#settleCall(call, result);
      else if (this.#partialResults.push(result) === call.keys.length) {
        this.#settleCall(
          call,
          this.#partialResults.find((item) => item instanceof Error) ?? this.#partialResults,
        );
        this.#partialResults = [];
      }
    }
    if (this.#settledCallCount < this.#calls.length) return false;
    // Release the calls, because the dispatcher's maps can retain a finished batch for a long time.
    this.#calls = [];
    this.#onFinished();
    return true;
  }

  onError(error: MetaError): boolean {
    if (error.code === "OUTCOME_UNKNOWN") this.#interruptionCount++;
    if (isRetryable(error) && this.#openCallCount > 0) return true;
    for (const call of this.#calls) this.#settleCall(call, error);
    this.#onFinished();
    return false;
  }

  onCallAborted(): void {
    if (--this.#openCallCount > 0) return;
    this.#context.dispatcher.cancel(this);
    this.#onFinished();
  }

  #settleCall(call: ReadCall, outcome: unknown): void {
    this.#settledCallCount++;
    if (!this.#context.calls.close(call)) return;
    this.#openCallCount--;
    if (outcome instanceof Error) call.reject(outcome);
    else call.resolve(outcome as never);
  }
}
