import type { Http2Session } from "node:http2";
import type { PortLimits } from "./admission-controller.ts";

/**
 * The counter's reset is scheduled only at this fraction of the limit, to avoid a `setImmediate` per call at low load.
 */
const RESET_THRESHOLD_FRACTION = 1 / 16;

/**
 * Node accepts all streams buffered in its sockets in one event loop iteration, and cannot send heartbeats meanwhile.
 * Above `callsPerIteration`, this lowers a connection's MAX_CONCURRENT_STREAMS to 1. HTTP/2 then cheaply rejects the
 * streams in flight with REFUSED_STREAM, which clients see as UNAVAILABLE.
 */
export class StreamRateLimiter {
  readonly #limits: PortLimits;
  readonly #resetThreshold: number;
  readonly #throttledSessions = new WeakSet<Http2Session>();
  #callsThisIteration = 0;

  constructor(limits: PortLimits) {
    this.#limits = limits;
    this.#resetThreshold = Math.ceil(limits.callsPerIteration * RESET_THRESHOLD_FRACTION);
  }

  recordStream(session: Http2Session | undefined): void {
    if (++this.#callsThisIteration === this.#resetThreshold)
      setImmediate(() => (this.#callsThisIteration = 0));
    if (this.#callsThisIteration > this.#limits.callsPerIteration && session) this.#throttleSession(session);
  }

  /**
   * Restores the limit only after the client's ACK, because Node closes a connection with many unacknowledged SETTINGS.
   */
  #throttleSession(session: Http2Session): void {
    if (this.#throttledSessions.has(session) || session.destroyed) return;
    this.#throttledSessions.add(session);
    session.settings({ maxConcurrentStreams: 1 }, () =>
      setImmediate(() => {
        this.#throttledSessions.delete(session);
        if (!session.destroyed) session.settings({ maxConcurrentStreams: this.#limits.callsPerConnection });
      }),
    );
  }
}
