import { constants, type Http2Session, type ServerHttp2Stream } from "node:http2";
import { MetaError } from "../../common/errors.ts";
import { ByteBudget } from "./byte-budget.ts";

const MIB = 1024 * 1024;

/** The limits of each gRPC port. They apply to all clients, authenticated or not. */
export const PORT_LIMITS = {
  /** Each connection uses a file descriptor, and some must remain for storage. */
  connections: 16_384,
  /** Sent as HTTP/2's MAX_CONCURRENT_STREAMS, so clients queue further calls themselves. */
  callsPerConnection: 4096,
  calls: 65_536,
  /** New calls in one event loop iteration. */
  callsPerIteration: 1024,
  /** The total size of partly received requests, and the time within which each must arrive completely. */
  arrivingBytes: 128 * MIB,
  arrivalTimeoutMs: 120_000,
  /** Stream messages up to this size need no reservation, so ordinary and peer traffic is always accepted. */
  smallMessageBytes: 2 * MIB,
  /**
   * The total size of responses that clients have not read. It may be exceeded for `unreadGraceMs`, up to
   * `unreadPeakBytes`, as when many clients read one large value.
   */
  unreadBytes: 128 * MIB,
  unreadGraceMs: 2000,
  unreadPeakBytes: 512 * MIB,
};

export type PortLimits = typeof PORT_LIMITS;

/** A stream with fewer unsent bytes than this does not count as a slow reader. */
const SLOW_READER_BACKLOG_BYTES = 16 * 1024;
/**
 * Closed calls are removed each time `#calls` grows by this fraction, and backlogs are summed each time this fraction of
 * `unreadBytes` has been sent.
 */
const CHECK_FRACTION = 1 / 16;
const MIN_CALLS_BETWEEN_CHECKS = 64;
const FULL_RECHECK_INTERVAL_MS = 100;
/** A closed call in `#calls` retains its request, so a timer removes it even if no further call arrives. */
const CLEANUP_INTERVAL_MS = 500;
const RETRY_ADVICE = "Nothing was done; retry with backoff.";

/** Limits the number and memory of one port's calls. Scans the streams periodically, to avoid a listener on each. */
export class AdmissionController {
  readonly limits: PortLimits;
  readonly arrivalBudget: ByteBudget;
  /** Includes the calls that have closed since the last check. */
  #calls: ServerHttp2Stream[] = [];
  #checkAtLength = 0;
  #fullUntilMs = 0;
  #isCleanupScheduled = false;
  /** The time at which each stream became a slow reader, oldest first. */
  readonly #slowReaders = new Map<ServerHttp2Stream, number>();
  #recheckTimer: NodeJS.Timeout | undefined;
  #bytesSinceCheck = 0;
  #runningHandlerCount = 0;

  constructor(limits: PortLimits) {
    this.limits = limits;
    this.arrivalBudget = new ByteBudget(
      limits.arrivingBytes,
      `too many large requests are arriving at this member. ${RETRY_ADVICE}`,
    );
  }

  /** Registers the call, or returns an OVERLOADED error if the port is at its call limit. */
  admit(stream: ServerHttp2Stream): MetaError | undefined {
    const isFull = this.#calls.length >= this.#checkAtLength && !this.#reclaimCapacity();
    if (isFull || this.#runningHandlerCount >= this.limits.calls) {
      return new MetaError("OVERLOADED", `this port has ${this.limits.calls} open calls. ${RETRY_ADVICE}`);
    }
    this.#calls.push(stream);
    if (!this.#isCleanupScheduled) this.#scheduleCleanup();
    return undefined;
  }

  /** Counts a call as open until its handler settles. A reset ends the stream at once, but not the handler's work. */
  trackHandler(handler: Promise<void>): void {
    this.#runningHandlerCount++;
    void handler.then(this.#onHandlerSettled);
  }

  readonly #onHandlerSettled = (): void => {
    this.#runningHandlerCount--;
  };

  /** Must be called before each response is written. */
  recordResponseBytes(byteCount: number): void {
    if ((this.#bytesSinceCheck += byteCount) < this.limits.unreadBytes * CHECK_FRACTION) return;
    this.#bytesSinceCheck = 0;
    this.#resetSlowReaders();
  }

  getActiveSessions(): Set<Http2Session | undefined> {
    return new Set(this.#calls.map((stream) => stream.session));
  }

  #reclaimCapacity(): boolean {
    const nowMs = performance.now();
    if (nowMs < this.#fullUntilMs) return false;
    this.#removeClosedCalls();
    const { length } = this.#calls;
    const step = Math.max(MIN_CALLS_BETWEEN_CHECKS, length * CHECK_FRACTION);
    this.#checkAtLength = Math.min(length + step, this.limits.calls);
    if (length < this.limits.calls) return true;
    this.#fullUntilMs = nowMs + FULL_RECHECK_INTERVAL_MS;
    return false;
  }

  #scheduleCleanup(): void {
    this.#isCleanupScheduled = true;
    setTimeout(() => {
      this.#removeClosedCalls();
      this.#isCleanupScheduled = false;
      if (this.#calls.length > 0) this.#scheduleCleanup();
    }, CLEANUP_INTERVAL_MS).unref();
  }

  #removeClosedCalls(): void {
    this.#calls = this.#calls.filter((stream) => !stream.destroyed);
    for (const stream of this.#slowReaders.keys()) if (stream.destroyed) this.#slowReaders.delete(stream);
  }

  #resetSlowReaders(): void {
    clearTimeout(this.#recheckTimer);
    const { unreadBytes, unreadGraceMs, unreadPeakBytes } = this.limits;
    const nowMs = performance.now();
    let backlogBytes = this.#measureBacklogs(nowMs);
    for (const [stream, slowSinceMs] of this.#slowReaders) {
      // A single response may exceed `unreadBytes`.
      if (backlogBytes <= unreadBytes || this.#slowReaders.size === 1) return;
      if (backlogBytes <= unreadPeakBytes && nowMs - slowSinceMs < unreadGraceMs) {
        this.#recheckTimer = setTimeout(() => this.#resetSlowReaders(), unreadGraceMs).unref();
        return;
      }
      backlogBytes -= stream.writableLength;
      this.#slowReaders.delete(stream);
      // Clients see RESOURCE_EXHAUSTED. On most other codes, Databend's clients would retry a completed write.
      stream.close(constants.NGHTTP2_ENHANCE_YOUR_CALM);
    }
  }

  #measureBacklogs(nowMs: number): number {
    let totalBytes = 0;
    for (const stream of this.#calls) {
      const backlogBytes = stream.destroyed || stream.rstCode ? 0 : stream.writableLength;
      if (backlogBytes < SLOW_READER_BACKLOG_BYTES) this.#slowReaders.delete(stream);
      else {
        if (!this.#slowReaders.has(stream)) this.#slowReaders.set(stream, nowMs);
        totalBytes += backlogBytes;
      }
    }
    return totalBytes;
  }
}

export function createArrivalTimeoutError(timeoutMs: number): MetaError {
  return new MetaError(
    "LIMIT_EXCEEDED",
    `the request did not arrive within ${timeoutMs} ms. Send it without pauses.`,
  );
}
