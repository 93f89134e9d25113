import { coalesce } from "../../common/clock.ts";
import type { MetaError } from "../../common/errors.ts";
import { Queue } from "../../common/queue.ts";
import type { Command } from "../../protocol/commands.ts";
import { encodeCommand } from "../../protocol/codec/encode-commands.ts";
import type { CommandResult } from "../../protocol/results.ts";
import { validateCommand } from "../../protocol/validate.ts";
import type { CallOptions } from "../options.ts";
import { expectKind, runIdempotentCommand } from "./unary-request.ts";
import { ignoreResult } from "./call-tracker.ts";
import type { RequestContext } from "./request-context.ts";
import { type BatchOwner, SessionWriteBatch, WriteCall } from "./write-batch.ts";

const TARGET_BATCH_BYTES = 96 * 1024;
const MAX_BATCH_CALLS = 512;
const MAX_BATCHES_IN_FLIGHT = 8;
const MAX_BYTES_IN_FLIGHT = 4 * 1024 * 1024;

/** While `isOpen` is true, the writes behind the barrier stay in the queue. `isOpen` means pending, as for a call. */
export interface Barrier {
  isOpen: boolean;
}

/**
 * Batches writes, and ensures that they are applied exactly once and in call order. Each batch gets a sequence number
 * within a session, and the state machine applies each sequence number once and in order.
 */
export class WriteBatcher implements BatchOwner {
  readonly #context: RequestContext;
  readonly #queue = new Queue<WriteCall | Barrier>();
  /** The batches that have started and not finished, in sequence order. */
  #batches: SessionWriteBatch[] = [];
  #session: number | undefined;
  #isOpeningSession = false;
  #lastSequenceNumber = 0;
  readonly #scheduleFlush: () => void;

  constructor(context: RequestContext) {
    this.#context = context;
    this.#scheduleFlush = coalesce(context.clock, () => this.#flush());
  }

  get firstPendingSequence(): number {
    return this.#batches[0]?.sequenceNumber ?? this.#lastSequenceNumber + 1;
  }

  /** `buildCommand` runs synchronously. An error from `buildCommand` or `interpret` rejects only this call. */
  write<T>(
    buildCommand: () => Command,
    interpret: (result: CommandResult) => T,
    options: CallOptions | undefined,
  ): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      const command = buildCommand();
      validateCommand(command);
      const call = new WriteCall(
        encodeCommand(command),
        interpret,
        resolve as (value: unknown) => void,
        reject,
      );
      this.#context.calls.open(call, options);
      this.#enqueue(call);
    });
  }

  /** Closes the session after the queued writes. If there is no session yet, opens one for those writes. */
  endSession(): void {
    const session = this.#session;
    if (session !== undefined)
      this.write(() => ({ kind: "closeSession", session }), ignoreResult, undefined).catch(ignoreResult);
    else if (this.#queue.length > 0) this.#openSession();
  }

  /** Enqueues a barrier, and returns the function that removes it. */
  blockLaterWrites(): () => void {
    const barrier = { isOpen: true };
    this.#enqueue(barrier);
    return () => {
      barrier.isOpen = false;
      this.#scheduleFlush();
    };
  }

  onBatchFinished(batch: SessionWriteBatch): void {
    this.#batches = this.#batches.filter((other) => other !== batch);
    if (this.#queue.length > 0 || this.#session === undefined) this.#scheduleFlush();
  }

  /** Writes that were definitely not applied continue in a new session. The others fail with OUTCOME_UNKNOWN. */
  onSessionExpired(): void {
    this.#session = undefined;
    this.#scheduleFlush();
  }

  /** After a restore or a recovery, the session id may belong to another client. */
  onClusterReset(error: MetaError): void {
    for (const batch of this.#batches) batch.abandonSession(error);
    this.onSessionExpired();
  }

  #enqueue(item: WriteCall | Barrier): void {
    // Drops closed calls from the head, so that timed-out calls do not accumulate while nothing can be sent.
    this.#peekOpenItem();
    this.#queue.push(item);
    this.#scheduleFlush();
  }

  #peekOpenItem(): WriteCall | Barrier | undefined {
    while (this.#queue.at(0)?.isOpen === false) this.#queue.shift();
    return this.#queue.at(0);
  }

  #flush(): void {
    const session = this.#session;
    if (session === undefined) {
      // Wait until every in-flight batch has its outcome in the old session.
      if (this.#batches.some(({ needsSession }) => !needsSession)) return;
      if (this.#batches.length > 0 || this.#peekOpenItem() instanceof WriteCall) this.#openSession();
      return;
    }
    while (this.#peekOpenItem() instanceof WriteCall && this.#canSendBatch()) {
      const batch = new SessionWriteBatch(this.#context, this, this.#takeCalls());
      this.#batches.push(batch);
      batch.start(session, ++this.#lastSequenceNumber);
    }
  }

  #canSendBatch(): boolean {
    // A batch sent after a batch that awaits a retry would be rejected as out of order.
    if (this.#batches.length >= MAX_BATCHES_IN_FLIGHT || this.#batches.some(({ hasFailed }) => hasFailed)) {
      return false;
    }
    return this.#batches.reduce((sum, { bytes }) => sum + bytes, 0) < MAX_BYTES_IN_FLIGHT;
  }

  #takeCalls(): WriteCall[] {
    const calls: WriteCall[] = [];
    for (let bytes = 0; bytes < TARGET_BATCH_BYTES && calls.length < MAX_BATCH_CALLS;) {
      const call = this.#peekOpenItem();
      if (!(call instanceof WriteCall)) break;
      this.#queue.shift();
      calls.push(call);
      bytes += call.command.length;
    }
    return calls;
  }

  #openSession(): void {
    if (this.#isOpeningSession) return;
    this.#isOpeningSession = true;
    runIdempotentCommand(this.#context, { kind: "openSession" }, { timeoutMs: Infinity })
      .then((result) => this.#beginSession(expectKind(result, "session").session))
      .catch((error: unknown) => {
        this.#isOpeningSession = false;
        this.#context.calls.abortCalls(error as MetaError, (call) => call instanceof WriteCall);
      });
  }

  #beginSession(session: number): void {
    this.#isOpeningSession = false;
    this.#session = session;
    this.#lastSequenceNumber = 0;
    for (const batch of this.#batches) batch.start(session, ++this.#lastSequenceNumber);
    this.#flush();
  }
}
