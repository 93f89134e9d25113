import type { Cancel, Clock } from "../../common/clock.ts";
import { type ErrorCode, MetaError, getErrorMessage } from "../../common/errors.ts";
import {
  type SuccessResponseBody,
  errorFromWire,
  type RequestBody,
  type Response,
} from "../../pipeline/messages.ts";
import type { MemberConnection } from "./member-connection.ts";

const INITIAL_BACKOFF_MS = 4;
const MAX_BACKOFF_MS = 250;
/** After this long without a retry, the backoff resets to `INITIAL_BACKOFF_MS`. */
const BACKOFF_RESET_MS = 1000;

const RETRYABLE_CODES: readonly ErrorCode[] = [
  "UNAVAILABLE",
  "OVERLOADED",
  "NOT_LEADER",
  "CANCELLED",
  "OUTCOME_UNKNOWN",
  "WATCH_INTERRUPTED",
];

/** Whether `error` is transient, so that another attempt may succeed. */
export function isRetryable(error: MetaError): boolean {
  return RETRYABLE_CODES.includes(error.code);
}

/**
 * `unary` expects an immediate response, so a delay marks the connection as stalled. `streaming` may wait
 * indefinitely. Both move to a better connection, whereas `sticky` stays on its connection until that closes.
 */
export type RoutingMode = "unary" | "streaming" | "sticky";

/** A request that the dispatcher retries until it completes or `onError` returns false. */
export interface RetryableRequest {
  readonly routingMode: RoutingMode;
  /** Called once per attempt. */
  buildRequest(): RequestBody;
  /** Returns whether `response` was the last response. */
  onResponse(response: SuccessResponseBody): boolean;
  /** Called when an attempt fails, with OUTCOME_UNKNOWN if no response arrived. Returns whether to retry. */
  onError(error: MetaError): boolean;
}

interface Attempt {
  readonly id: number;
  readonly request: RetryableRequest;
  readonly connection: MemberConnection;
  /** The mode under which `connection` counts this attempt. A response may change the request's own mode. */
  routingMode: RoutingMode;
}

/** Sends requests on the current connection, and retries them. Waiting requests are sent in `start` order. */
export class Dispatcher {
  /** The error of the latest rejected attempt. Any successful response clears it. */
  lastError: MetaError | undefined;

  readonly #clock: Clock;
  readonly #requests = new Map<RetryableRequest, Attempt | undefined>();
  readonly #attempts = new Map<number, Attempt>();
  #connection: MemberConnection | undefined;
  #lastId = 0;
  #backoffMs = 0;
  #lastRetryAtMs = -Infinity;
  #cancelRetry: Cancel | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  start(request: RetryableRequest): void {
    this.#requests.set(request, undefined);
    this.#send(request);
  }

  cancel(request: RetryableRequest): void {
    const attempt = this.#requests.get(request);
    this.#requests.delete(request);
    if (attempt) this.#cancelAttempt(attempt);
  }

  addCredit(request: RetryableRequest, credit: number): void {
    const attempt = this.#requests.get(request);
    attempt?.connection.link.send({ id: attempt.id, credit });
  }

  receive(response: Response): void {
    for (const id of response.ids) {
      const attempt = this.#attempts.get(id);
      if (!attempt) continue;
      if (response.kind === "error") {
        this.#removeAttempt(attempt);
        this.lastError = errorFromWire(response.error);
        if (this.#reportFailure(attempt.request, this.lastError)) this.#scheduleRetry();
      } else {
        this.lastError = undefined;
        this.#deliverResponse(attempt, response);
      }
    }
  }

  /** Moves the requests to `connection`. With `undefined`, they wait for the next connection. */
  reroute(connection: MemberConnection | undefined): void {
    const isNewConnection = connection !== this.#connection;
    const attemptsToMove = [...this.#attempts.values()].filter(
      (attempt) =>
        attempt.connection.isClosed ||
        (attempt.connection !== connection && attempt.request.routingMode !== "sticky"),
    );
    if (!isNewConnection && attemptsToMove.length === 0) return;
    // A request that an `onError` callback starts must not be sent before the requests that are being moved.
    this.#connection = undefined;
    const error = new MetaError("OUTCOME_UNKNOWN", "the connection to the member was lost.");
    for (const attempt of attemptsToMove) {
      if (!this.#attempts.has(attempt.id)) continue;
      this.#cancelAttempt(attempt);
      this.#reportFailure(attempt.request, error);
    }
    this.#connection = connection;
    this.#sendWaitingRequests();
  }

  close(): void {
    this.#cancelRetry?.();
    this.#connection = undefined;
    this.#requests.clear();
    this.#attempts.clear();
  }

  #send(request: RetryableRequest): void {
    const connection = this.#connection;
    if (!connection) return;
    const attempt = { id: ++this.#lastId, request, connection, routingMode: request.routingMode };
    this.#requests.set(request, attempt);
    this.#attempts.set(attempt.id, attempt);
    adjustRequestCount(attempt, 1);
    connection.link.send({ id: attempt.id, ...request.buildRequest() });
  }

  #deliverResponse(attempt: Attempt, response: SuccessResponseBody): void {
    const { request } = attempt;
    let isLast: boolean;
    try {
      isLast = request.onResponse(response);
    } catch (cause) {
      this.#cancelAttempt(attempt);
      this.#reportFailure(request, new MetaError("UNKNOWN_FORMAT", getErrorMessage(cause), { cause }));
      return;
    }
    if (isLast) {
      this.#removeAttempt(attempt);
      this.#requests.delete(request);
    } else if (request.routingMode !== attempt.routingMode) {
      adjustRequestCount(attempt, -1);
      attempt.routingMode = request.routingMode;
      adjustRequestCount(attempt, 1);
    }
  }

  #sendWaitingRequests(): void {
    for (const [request, attempt] of this.#requests) if (!attempt) this.#send(request);
  }

  #reportFailure(request: RetryableRequest, error: MetaError): boolean {
    this.#requests.set(request, undefined);
    const shouldRetry = request.onError(error);
    if (!shouldRetry) this.#requests.delete(request);
    return shouldRetry;
  }

  #cancelAttempt(attempt: Attempt): void {
    this.#removeAttempt(attempt);
    const { id, connection } = attempt;
    if (!connection.isClosed) connection.link.send({ id, kind: "cancel", cancel: {} });
  }

  #removeAttempt(attempt: Attempt): void {
    if (this.#attempts.delete(attempt.id)) adjustRequestCount(attempt, -1);
  }

  #scheduleRetry(): void {
    if (this.#cancelRetry) return;
    const shouldResetBackoff = this.#clock.monotonicMs() - this.#lastRetryAtMs > BACKOFF_RESET_MS;
    this.#backoffMs = shouldResetBackoff ? INITIAL_BACKOFF_MS : Math.min(this.#backoffMs * 2, MAX_BACKOFF_MS);
    this.#cancelRetry = this.#clock.setTimeout(this.#backoffMs, () => {
      this.#cancelRetry = undefined;
      this.#lastRetryAtMs = this.#clock.monotonicMs();
      this.#sendWaitingRequests();
    });
  }
}

function adjustRequestCount({ routingMode, connection }: Attempt, delta: number): void {
  if (routingMode === "unary") connection.unaryRequestCount += delta;
  else if (routingMode === "sticky") connection.stickyRequestCount += delta;
}
