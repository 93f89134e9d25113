import type { Cancel } from "../../common/clock.ts";
import { hasCode, MetaError, getErrorMessage } from "../../common/errors.ts";
import type { CommandResult } from "../../protocol/results.ts";
import { type CallOptions, checkInteger } from "../options.ts";
import { expectKind, runIdempotentCommand } from "../requests/unary-request.ts";
import { ignoreResult } from "../requests/call-tracker.ts";
import type { RequestContext } from "../requests/request-context.ts";
import type { WriteBatcher } from "../requests/write-batcher.ts";

const DEFAULT_TTL_MS = 10_000;
const MIN_TTL_MS = 100;
/** Both fractions are of `ttlMs`, measured from when the last acknowledged renewal was sent. */
const RENEWAL_FRACTION = 1 / 4;
const VALIDITY_FRACTION = 9 / 10;

export interface LeaseOptions extends CallOptions {
  /** How long the lease lasts after its last renewal. Default 10,000. */
  readonly ttlMs?: number | undefined;
}

/** A lease is renewed until it is revoked or the client is closed. Its keys are deleted when it expires or is revoked. */
export interface Lease {
  readonly id: number;
  readonly ttlMs: number;
  /** Aborts a tenth of `ttlMs` before the lease can expire on the server, and when the lease is revoked. */
  readonly signal: AbortSignal;
  revoke(options?: CallOptions): Promise<void>;
}

/** Grants and tracks the leases of one client. */
export class ClientLeaseManager {
  readonly context: RequestContext;
  readonly writer: WriteBatcher;
  readonly activeLeases = new Set<LeaseKeepAlive>();
  #closeReason: MetaError | undefined;

  constructor(context: RequestContext, writer: WriteBatcher) {
    this.context = context;
    this.writer = writer;
  }

  async grant(options: LeaseOptions = {}): Promise<LeaseKeepAlive> {
    const { clock } = this.context;
    const ttlMs = checkInteger(options.ttlMs ?? DEFAULT_TTL_MS, "ttlMs", MIN_TTL_MS);
    let sentAtMs = clock.monotonicMs();
    const id = await this.writer.write(() => ({ kind: "grantLease", ttlMs }), getLeaseId, options);
    // A slow grant, for example during an election, leaves too little of the TTL, so renew before returning.
    if (clock.monotonicMs() - sentAtMs > ttlMs / 2) {
      sentAtMs = clock.monotonicMs();
      await runIdempotentCommand(this.context, { kind: "renewLease", lease: id }, options);
    }
    if (this.#closeReason) throw this.#closeReason;
    return new LeaseKeepAlive(this, id, ttlMs, sentAtMs);
  }

  close(reason: MetaError): void {
    this.#closeReason = reason;
    for (const lease of this.activeLeases) lease.revokeWithReason(reason, undefined).catch(ignoreResult);
  }

  invalidateAll(error: MetaError): void {
    for (const lease of this.activeLeases) lease.invalidate(error);
  }
}

export class LeaseKeepAlive implements Lease {
  readonly id: number;
  readonly ttlMs: number;
  readonly #manager: ClientLeaseManager;
  readonly #controller = new AbortController();
  readonly #abortReason = Promise.withResolvers<MetaError>();
  #validUntilMs = 0;
  #cancelTimer: Cancel | undefined;
  #revocation: Promise<void> | undefined;

  constructor(manager: ClientLeaseManager, id: number, ttlMs: number, sentAtMs: number) {
    this.id = id;
    this.ttlMs = ttlMs;
    this.#manager = manager;
    manager.activeLeases.add(this);
    this.#extendValidity(sentAtMs);
  }

  get signal(): AbortSignal {
    // After this process was suspended, the caller may run before the overdue expiry timer does.
    if (this.#manager.context.clock.monotonicMs() >= this.#validUntilMs) this.#expire();
    return this.#controller.signal;
  }

  /** Resolves with the abort reason when `signal` aborts. */
  get abortReason(): Promise<MetaError> {
    return this.#abortReason.promise;
  }

  revoke(options?: CallOptions): Promise<void> {
    return this.revokeWithReason(new MetaError("CANCELLED", "the lease was revoked by its owner."), options);
  }

  revokeWithReason(reason: MetaError, options: CallOptions | undefined): Promise<void> {
    if (this.#revocation) return this.#revocation;
    const wasLost = !this.#manager.activeLeases.has(this);
    this.#abort(reason);
    const revocation = this.#manager.writer
      .write(() => ({ kind: "revokeLease", lease: this.id }), ignoreResult, options)
      .catch((error: unknown) => {
        if (!wasLost && !hasCode(error, "LEASE_NOT_FOUND")) throw error;
      });
    // A lost lease expires on the server anyway, so the caller need not wait for an unreachable cluster.
    return (this.#revocation = wasLost ? Promise.resolve() : revocation);
  }

  /** Aborts `signal` without sending a revocation, because its id may now belong to another lease. */
  invalidate(error: MetaError): void {
    this.#revocation ??= Promise.resolve();
    this.#abort(error);
  }

  #extendValidity(sentAtMs: number): void {
    if (!this.#manager.activeLeases.has(this)) return;
    this.#validUntilMs = sentAtMs + this.ttlMs * VALIDITY_FRACTION;
    this.#scheduleAt(sentAtMs + this.ttlMs * RENEWAL_FRACTION, () => this.#renew());
  }

  #renew(): void {
    const { context } = this.#manager;
    const { signal } = this;
    if (signal.aborted) return;
    const sentAtMs = context.clock.monotonicMs();
    this.#scheduleAt(this.#validUntilMs, () => this.#expire());
    runIdempotentCommand(
      context,
      { kind: "renewLease", lease: this.id },
      { signal, timeoutMs: Infinity },
    ).then(
      () => this.#extendValidity(sentAtMs),
      (error: unknown) => this.#markLost(`it could not be renewed: ${getErrorMessage(error)}`),
    );
  }

  #scheduleAt(timeMs: number, action: () => void): void {
    const { clock } = this.#manager.context;
    this.#cancelTimer?.();
    this.#cancelTimer = clock.setTimeout(timeMs - clock.monotonicMs(), () => {
      if (clock.monotonicMs() >= timeMs) action();
      else this.#scheduleAt(timeMs, action);
    });
  }

  #expire(): void {
    this.#markLost("no renewal was acknowledged in time.");
  }

  #markLost(reason: string): void {
    if (!this.#manager.activeLeases.has(this)) return;
    this.#abort(
      new MetaError("LEASE_NOT_FOUND", `lease ${this.id} is lost, with its keys and locks: ${reason}`),
    );
  }

  #abort(error: MetaError): void {
    if (!this.#manager.activeLeases.delete(this)) return;
    this.#cancelTimer?.();
    this.#abortReason.resolve(error);
    this.#controller.abort(error);
  }
}

function getLeaseId(result: CommandResult): number {
  return expectKind(result, "lease").lease;
}
