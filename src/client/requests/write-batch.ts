import { MetaError } from "../../common/errors.ts";
import { assembleWriteBatch } from "../../protocol/codec/encode-commands.ts";
import type { SuccessResponseBody, RequestBody } from "../../pipeline/messages.ts";
import { decodeResults } from "../../protocol/codec/result-codec.ts";
import type { CommandResult } from "../../protocol/results.ts";
import { type RetryableRequest, isRetryable } from "../routing/dispatcher.ts";
import { expectKind } from "./unary-request.ts";
import { PendingCall, CALL_OVERHEAD_BYTES, outcomeUnknownError } from "./call-tracker.ts";
import type { RequestContext } from "./request-context.ts";

/**
 * A larger batch is sticky: the member may seem stalled while it processes the batch, and a retry would slow it further
 * with a second copy in the log.
 */
const LARGE_BATCH_BYTES = 2 * 1024 * 1024;

export class WriteCall extends PendingCall {
  readonly command: Buffer;
  readonly interpret: (result: CommandResult) => unknown;
  readonly resolve: (value: unknown) => void;
  readonly reject: (error: unknown) => void;
  batch: SessionWriteBatch | undefined;

  constructor(
    command: Buffer,
    interpret: (result: CommandResult) => unknown,
    resolve: (value: unknown) => void,
    reject: (error: unknown) => void,
  ) {
    super();
    this.command = command;
    this.interpret = interpret;
    this.resolve = resolve;
    this.reject = reject;
    this.retainedBytes = command.length + CALL_OVERHEAD_BYTES;
  }

  settle(result: CommandResult | undefined): void {
    try {
      if (!result)
        throw outcomeUnknownError(new MetaError("UNKNOWN_FORMAT", "the member sent no result for it."));
      if (result.kind === "refused") throw new MetaError(result.code, result.message);
      this.resolve(this.interpret(result));
    } catch (error) {
      this.reject(error);
    }
  }

  onAborted(error: MetaError): void {
    this.reject(this.batch?.mayBeApplied ? outcomeUnknownError(error) : error);
    this.batch?.onCallAborted();
  }
}

export interface BatchOwner {
  /** The lowest sequence number that a caller still awaits. The state machine never applies a lower one again. */
  readonly firstPendingSequence: number;
  onBatchFinished(batch: SessionWriteBatch): void;
  onSessionExpired(): void;
}

/** Writes that are sent in one request, and keep one sequence number across retries. */
export class SessionWriteBatch implements RetryableRequest {
  readonly routingMode: "unary" | "sticky";
  readonly bytes: number;
  sequenceNumber = 0;
  hasFailed = false;
  /** The batch was definitely not applied, and waits for `start` in a new session. */
  needsSession = false;

  readonly #context: RequestContext;
  readonly #owner: BatchOwner;
  #calls: WriteCall[];
  #openCallCount: number;
  #session = 0;
  #isInFlight = false;
  #isOutcomeUnknown = false;

  constructor(context: RequestContext, owner: BatchOwner, calls: WriteCall[]) {
    this.#context = context;
    this.#owner = owner;
    this.#calls = calls;
    this.#openCallCount = calls.length;
    let bytes = 0;
    for (const call of calls) {
      call.batch = this;
      bytes += call.command.length;
    }
    this.bytes = bytes;
    this.routingMode = bytes > LARGE_BATCH_BYTES ? "sticky" : "unary";
  }

  get mayBeApplied(): boolean {
    return this.#isInFlight || this.#isOutcomeUnknown;
  }

  start(session: number, sequenceNumber: number): void {
    this.#session = session;
    this.sequenceNumber = sequenceNumber;
    this.needsSession = false;
    this.#context.dispatcher.start(this);
  }

  /** Called when no member has the batch's session any more, so a retry could not be deduplicated. */
  abandonSession(error: MetaError): void {
    this.#context.dispatcher.cancel(this);
    if (this.mayBeApplied) this.#fail(error);
    else this.needsSession = true;
  }

  buildRequest(): RequestBody {
    // Drop aborted calls while the batch is definitely unapplied: their callers were told that the write failed.
    if (!this.#isOutcomeUnknown && this.#openCallCount < this.#calls.length) {
      this.#calls = this.#calls.filter(({ isOpen }) => isOpen);
    }
    this.#isInFlight = true;
    const retry = {
      session: this.#session,
      number: this.sequenceNumber,
      firstPendingSequence: this.#owner.firstPendingSequence,
    };
    const commands = this.#calls.map(({ command }) => command);
    return { kind: "write", write: assembleWriteBatch(retry, commands) };
  }

  onResponse(response: SuccessResponseBody): boolean {
    // The batch was applied, even if decoding the response throws.
    this.#isOutcomeUnknown = true;
    const results = decodeResults(expectKind(response, "results").results);
    this.#calls.forEach((call, index) => {
      if (this.#context.calls.close(call)) call.settle(results[index]);
    });
    // Release the calls, because the dispatcher's maps can retain a finished batch for a long time.
    this.#calls = [];
    this.#owner.onBatchFinished(this);
    return true;
  }

  onError(error: MetaError): boolean {
    this.#isInFlight = false;
    this.hasFailed = true;
    if (error.code === "OUTCOME_UNKNOWN") this.#isOutcomeUnknown = true;
    if (isRetryable(error)) return true;
    const isSessionExpired = error.code === "SESSION_EXPIRED";
    this.needsSession = isSessionExpired && !this.#isOutcomeUnknown;
    if (isSessionExpired) this.#owner.onSessionExpired();
    if (!this.needsSession) this.#fail(error);
    return false;
  }

  onCallAborted(): void {
    if (--this.#openCallCount > 0) return;
    this.#context.dispatcher.cancel(this);
    this.#owner.onBatchFinished(this);
  }

  #fail(cause: MetaError): void {
    const error = this.mayBeApplied ? outcomeUnknownError(cause) : cause;
    for (const call of this.#calls) if (this.#context.calls.close(call)) call.reject(error);
    this.#owner.onBatchFinished(this);
  }
}
