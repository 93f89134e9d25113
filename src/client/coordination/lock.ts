import { hasCode, MetaError } from "../../common/errors.ts";
import type { Key } from "../../protocol/key.ts";
import type { CommandResult } from "../../protocol/results.ts";
import { type CallOptions, checkTimeout, toBytes, toKey, type Value, checkInteger } from "../options.ts";
import { sendUnaryRequest, expectKind } from "../requests/unary-request.ts";
import { ignoreResult } from "../requests/call-tracker.ts";
import type { LeaseKeepAlive, Lease, LeaseOptions, ClientLeaseManager } from "./lease.ts";

/** `timeoutMs` and `signal` bound the wait for the grant. By default the wait lasts until the lock is free. */
export interface LockOptions extends LeaseOptions {
  /** Returned by `holders`, for example to identify the holder. */
  readonly value?: Value | undefined;
}

export interface Lock {
  readonly name: string;
  /** The fencing token, which is higher than the token of every earlier grant. */
  readonly token: number;
  /** Aborts before the lock can be granted to another client, and when the lock is released. */
  readonly signal: AbortSignal;
  /** Keys that are put with this lease are deleted when the lock is released or lost. */
  readonly lease: Lease;
  release(options?: CallOptions): Promise<void>;
}

export interface AcquireOptions extends LockOptions {
  readonly permits: number;
  readonly wait: boolean;
}

/** Each acquisition has its own lease, so revoking that lease undoes a failure at any step. */
export async function acquireLock(
  leases: ClientLeaseManager,
  name: string,
  acquireOptions: AcquireOptions,
): Promise<Lock | undefined> {
  const key = toKey(name);
  const value = Buffer.from(toBytes(acquireOptions.value ?? ""));
  const permits = checkInteger(acquireOptions.permits, "permits", 1);
  const getRemainingOptions = createRemainingOptionsGetter(leases, acquireOptions);
  let lease: LeaseKeepAlive | undefined;
  let lock: Lock | undefined;
  try {
    lease = await leases.grant({ ttlMs: acquireOptions.ttlMs, ...getRemainingOptions() });
    const token = await requestLock(
      leases,
      lease,
      { name, key, value, permits, wait: acquireOptions.wait },
      getRemainingOptions,
    );
    if (token === undefined) return undefined;
    // If this process was suspended, the lease may have expired since the grant.
    lease.signal.throwIfAborted();
    return (lock = createLock(name, token, lease));
  } catch (error) {
    // Whether or not a step was applied, the caller does not hold the lock.
    throw hasCode(error, "OUTCOME_UNKNOWN") && error.cause instanceof MetaError ? error.cause : error;
  } finally {
    if (!lock) lease?.revoke().catch(ignoreResult);
  }
}

async function requestLock(
  { context, writer }: ClientLeaseManager,
  lease: LeaseKeepAlive,
  { name, ...fields }: { name: string; key: Key; value: Buffer; permits: number; wait: boolean },
  getRemainingOptions: () => CallOptions,
): Promise<number | undefined> {
  const command = { kind: "acquire", lease: lease.id, ...fields } as const;
  const { ticket, token } = await writer.write(() => command, getAcquireResult, getRemainingOptions());
  if (token !== undefined || ticket === undefined) return token;
  const { signal, timeoutMs = Infinity } = getRemainingOptions();
  const request = { kind: "awaitGrant", awaitGrant: { key: name, ticket } } as const;
  const response = await sendUnaryRequest(context, request, "streaming", {
    signal,
    timeoutMs,
    abortReason: lease.abortReason,
  });
  return expectKind(response, "token").token;
}

function createRemainingOptionsGetter(
  { context: { clock } }: ClientLeaseManager,
  { signal, timeoutMs }: CallOptions,
): () => CallOptions {
  if (timeoutMs === undefined) return () => ({ signal });
  const deadlineMs = clock.monotonicMs() + checkTimeout(timeoutMs);
  return () => ({ signal, timeoutMs: Math.max(Math.ceil(deadlineMs - clock.monotonicMs()), 1) });
}

function getAcquireResult(result: CommandResult) {
  return expectKind(result, "acquire");
}

function createLock(name: string, token: number, lease: LeaseKeepAlive): Lock {
  return {
    name,
    token,
    lease,
    get signal() {
      return lease.signal;
    },
    release: (options) => lease.revoke(options),
  };
}
