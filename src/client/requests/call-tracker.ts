import type { Cancel, Clock } from "../../common/clock.ts";
import { MetaError } from "../../common/errors.ts";
import { type CallOptions, checkTimeout } from "../options.ts";

/** The approximate memory use of a pending call and its promise. */
export const CALL_OVERHEAD_BYTES = 256;
const MAX_PENDING_BYTES = 256 * 1024 * 1024;
/** The minimum interval between deadline sweeps, because a sweep visits every open call. */
const MIN_SWEEP_INTERVAL_MS = 10;

/** An operation whose result a caller of the client awaits. */
export abstract class PendingCall {
  deadlineMs = Infinity;
  timeoutMs = Infinity;
  signal: AbortSignal | undefined;
  /** The memory that this call retains, counted against `MAX_PENDING_BYTES`. */
  retainedBytes = 0;
  isOpen = false;
  /** The index of this call in `CallTracker.#openCalls`. */
  index = 0;

  /** Called after the call was closed without a result: by its deadline, its signal or `abortCalls`. */
  abstract onAborted(error: MetaError): void;
}

/** Enforces the deadlines and signals of calls, with one shared timer and one listener per signal. */
export class CallTracker {
  readonly #clock: Clock;
  readonly #defaultTimeoutMs: number;
  readonly #createTimeoutError: (timeoutMs: number) => MetaError;
  /**
   * An array instead of a `Set`: V8 links each outgrown hash table of a `Set` to its replacement, so once the first
   * table is in the old generation, every later call is retained until a full garbage collection.
   */
  readonly #openCalls: PendingCall[] = [];
  readonly #callsBySignal = new Map<AbortSignal, Set<PendingCall>>();
  #pendingBytes = 0;
  #sweepAtMs = Infinity;
  #cancelSweep: Cancel | undefined;
  #rejectionError: MetaError | undefined;
  #onDrained: (() => void) | undefined;

  constructor(clock: Clock, defaultTimeoutMs: number, createTimeoutError: (timeoutMs: number) => MetaError) {
    this.#clock = clock;
    this.#defaultTimeoutMs = defaultTimeoutMs;
    this.#createTimeoutError = createTimeoutError;
  }

  /** Throws if the call cannot start. */
  open(call: PendingCall, options: CallOptions | undefined): void {
    const signal = options?.signal;
    if (this.#rejectionError) throw this.#rejectionError;
    if (signal?.aborted) throw abortedError(signal);
    if (call.retainedBytes > 0 && this.#pendingBytes > MAX_PENDING_BYTES) {
      throw new MetaError("OVERLOADED", "pending calls exceed 256 MiB. Await some before making more.");
    }
    call.timeoutMs = checkTimeout(options?.timeoutMs ?? this.#defaultTimeoutMs);
    if (signal) this.#addAbortListener(call, signal);
    call.isOpen = true;
    call.index = this.#openCalls.push(call) - 1;
    this.#pendingBytes += call.retainedBytes;
    this.restartTimeout(call);
  }

  /** Returns whether `call` was open. */
  close(call: PendingCall): boolean {
    if (!call.isOpen) return false;
    call.isOpen = false;
    const last = this.#openCalls.pop();
    if (last && last !== call) this.#openCalls[(last.index = call.index)] = last;
    this.#pendingBytes -= call.retainedBytes;
    if (call.signal) this.#removeAbortListener(call, call.signal);
    if (this.#openCalls.length === 0) this.#onDrained?.();
    return true;
  }

  restartTimeout(call: PendingCall): void {
    call.deadlineMs = this.#clock.monotonicMs() + call.timeoutMs;
    if (call.deadlineMs < this.#sweepAtMs) this.#scheduleSweep(call.deadlineMs);
  }

  rejectNewCalls(error: MetaError): void {
    this.#rejectionError = error;
  }

  /** Resolves once no call is open. */
  waitUntilDrained(): Promise<void> {
    return new Promise((resolve) => {
      this.#onDrained = resolve;
      if (this.#openCalls.length === 0) resolve();
    });
  }

  abortCalls(error: MetaError, isAffected: (call: PendingCall) => boolean): void {
    for (const call of [...this.#openCalls]) if (isAffected(call) && this.close(call)) call.onAborted(error);
    if (this.#openCalls.length === 0) this.#scheduleSweep(Infinity);
  }

  #scheduleSweep(atMs: number): void {
    this.#cancelSweep?.();
    this.#sweepAtMs = atMs;
    this.#cancelSweep =
      atMs === Infinity
        ? undefined
        : this.#clock.setTimeout(atMs - this.#clock.monotonicMs(), () => this.#sweep());
  }

  #sweep(): void {
    const now = this.#clock.monotonicMs();
    for (const call of this.#openCalls.filter(({ deadlineMs }) => deadlineMs <= now)) {
      if (this.close(call)) call.onAborted(this.#createTimeoutError(call.timeoutMs));
    }
    // Computed after the callbacks, so that the next sweep covers calls that the callbacks opened.
    const nextDeadlineMs = this.#openCalls.reduce(
      (earliest, { deadlineMs }) => Math.min(earliest, deadlineMs),
      Infinity,
    );
    this.#scheduleSweep(Math.max(nextDeadlineMs, now + MIN_SWEEP_INTERVAL_MS));
  }

  #addAbortListener(call: PendingCall, signal: AbortSignal): void {
    let calls = this.#callsBySignal.get(signal);
    if (!calls) {
      signal.addEventListener("abort", this.#onSignalAbort);
      this.#callsBySignal.set(signal, (calls = new Set()));
    }
    calls.add(call);
    call.signal = signal;
  }

  #removeAbortListener(call: PendingCall, signal: AbortSignal): void {
    const calls = this.#callsBySignal.get(signal);
    if (!calls?.delete(call) || calls.size > 0) return;
    this.#callsBySignal.delete(signal);
    signal.removeEventListener("abort", this.#onSignalAbort);
  }

  readonly #onSignalAbort = (event: Event): void => {
    const signal = event.target as AbortSignal;
    const error = abortedError(signal);
    for (const call of this.#callsBySignal.get(signal) ?? []) if (this.close(call)) call.onAborted(error);
  };
}

function abortedError(signal: AbortSignal): MetaError {
  return new MetaError("CANCELLED", "the call was aborted by its signal.", { cause: signal.reason });
}

export function outcomeUnknownError(cause: MetaError): MetaError {
  return new MetaError(
    "OUTCOME_UNKNOWN",
    `the write may or may not have been applied: ${cause.message} Read to find out before repeating it.`,
    { cause },
  );
}

export function ignoreResult(): void {
  // Discards a result or an error that no caller needs.
}
