import { assertDefined } from "../common/assert.ts";
import { MetaError } from "../common/errors.ts";
import { copyToUnpooledBuffer } from "../common/unpooled-buffer.ts";
import { createSingleOperationCommand } from "../protocol/commands.ts";
import type { SuccessResponseBody, Holder } from "../pipeline/messages.ts";
import type {
  MembershipReport,
  Reconfiguration,
  ReconfigurationOutcome,
} from "../protocol/reconfiguration.ts";
import type { CommandResult } from "../protocol/results.ts";
import type { ClientCore } from "./client-core.ts";
import type { Lease, LeaseOptions } from "./coordination/lease.ts";
import { acquireLock, type Lock, type LockOptions } from "./coordination/lock.ts";
import {
  type CallOptions,
  type MetaRecord,
  type ReadOptions,
  validateKeyText,
  type Value,
  checkInteger,
} from "./options.ts";
import { sendUnaryRequest, expectKind } from "./requests/unary-request.ts";
import { LatestValueStream } from "./requests/latest-value-stream.ts";
import { type Listing, type ListOptions, openList } from "./requests/list.ts";
import { openWatch, type Watch, type WatchOptions } from "./requests/watch.ts";
import {
  compileTransaction,
  type LifetimeOptions,
  op,
  createPutOperation,
  type SequentialOptions,
  type Step,
  type Steps,
  type Transaction,
  type TransactionResult,
  when,
} from "./transaction.ts";

/** New voters catch up before the change commits, which can take longer than the default timeout. */
const RECONFIGURE_TIMEOUT_MS = 5 * 60 * 1000;

export interface ConditionalOptions extends CallOptions {
  /** The write throws VERSION_CONFLICT and changes nothing unless the key has this seq. 0 means an absent key. */
  readonly ifSeq?: number | undefined;
}

export interface PutOptions extends ConditionalOptions, LifetimeOptions {}

export type SwapResult =
  | { readonly swapped: true; readonly seq: number }
  | { readonly swapped: false; readonly current: MetaRecord | undefined };

/**
 * One client can serve a whole process, because concurrent calls are batched automatically. Writes are applied exactly
 * once, in call order. A write that throws was not applied, unless the code is OUTCOME_UNKNOWN.
 */
export class MetaClient {
  readonly #core: ClientCore;

  /** Use `connect`. */
  constructor(core: ClientCore) {
    this.#core = core;
  }

  get(key: string, options?: ReadOptions): Promise<MetaRecord | undefined> {
    return (options?.local ? this.#core.localReader : this.#core.reader).get(key, options);
  }

  /** Reads one consistent snapshot, and returns the records in the order of `keys`. */
  getMany(keys: Iterable<string>, options?: ReadOptions): Promise<(MetaRecord | undefined)[]> {
    return (options?.local ? this.#core.localReader : this.#core.reader).getMany(keys, options);
  }

  /** Reads one consistent snapshot, and yields the records in the order of the keys' UTF-8 bytes. */
  list(prefix: string, options?: ListOptions): Listing {
    return openList(this.#core.context, prefix, options);
  }

  /** Yields every change after this call, exactly once and in order, even across member failures. */
  watch(prefix: string, options?: WatchOptions): Watch {
    return openWatch(this.#core.context, this.#core.writer, prefix, options);
  }

  put(key: string, value: Value, options?: PutOptions): Promise<{ seq: number }> {
    const buildCommand = () =>
      createSingleOperationCommand(createPutOperation(key, value, options, getExpectedSeq(options)));
    return this.#core.writer.write(buildCommand, getStoredSeq, options);
  }

  /** Resolves to whether the key existed. */
  async delete(key: string, options?: ConditionalOptions): Promise<boolean> {
    const ifSeq = options?.ifSeq;
    if (ifSeq === undefined) return this.#runStep(op.delete(key), options);
    const outcome = await this.transaction(
      { if: [when.seq(key, "==", ifSeq)], then: [op.delete(key)] },
      options,
    );
    if (!outcome.succeeded) throw versionConflictError();
    return outcome.results[0];
  }

  /** Resolves to the number of deleted records. */
  async deletePrefix(prefix: string, options?: CallOptions): Promise<number> {
    return this.#runStep(op.deletePrefix(prefix), options);
  }

  /** Resolves to the new value. A counter starts at 0, stays within 0 to 2^64-1, and is stored as decimal text. */
  async increment(key: string, by: number | bigint = 1, options?: CallOptions): Promise<bigint> {
    return this.#runStep(op.increment(key, by), options);
  }

  /** Stores `value` under a new key, which sorts after every key that the counter has generated before. */
  async putSequential(
    prefix: string,
    value: Value,
    options: SequentialOptions & CallOptions,
  ): Promise<{ key: string; seq: number }> {
    return this.#runStep(op.putSequential(prefix, value, options), options);
  }

  /** `expected` is a record that was read, a value, or `undefined` for an absent key. */
  async compareAndSwap(
    key: string,
    expected: { readonly seq: number } | Value | undefined,
    value: Value,
    options?: LifetimeOptions & CallOptions,
  ): Promise<SwapResult> {
    const isValue = typeof expected === "string" || expected instanceof Uint8Array;
    const condition = isValue
      ? when.value(key, "==", expected)
      : when.seq(key, "==", expected === undefined ? 0 : expected.seq);
    const outcome = await this.transaction(
      { if: [condition], then: [op.put(key, value, options)], else: [op.get(key)] },
      options,
    );
    return outcome.succeeded
      ? { swapped: true, seq: outcome.results[0].seq }
      : { swapped: false, current: outcome.results[0] };
  }

  /** Runs `then` if every condition holds, and otherwise `else`, as one atomic step. */
  async transaction<const Then extends Steps = [], const Else extends Steps = []>(
    transaction: Transaction<Then, Else>,
    options?: CallOptions,
  ): Promise<TransactionResult<Then, Else>> {
    const { command, interpret } = compileTransaction(transaction);
    return this.#core.writer.write(() => command, interpret, options);
  }

  lease(options?: LeaseOptions): Promise<Lease> {
    return this.#core.leases.grant(options);
  }

  /** Waits until the lock is granted. Waiters are served in request order. */
  lock(name: string, options?: LockOptions): Promise<Lock> {
    return this.semaphore(name, 1, options);
  }

  /** Resolves to `undefined` if the lock is already held. */
  tryLock(name: string, options?: LockOptions): Promise<Lock | undefined> {
    return acquireLock(this.#core.leases, name, { ...options, permits: 1, wait: false });
  }

  /** Waits for one permit. Every user of `name` must pass the same `permits`. */
  async semaphore(name: string, permits: number, options?: LockOptions): Promise<Lock> {
    return assertDefined(
      await acquireLock(this.#core.leases, name, { ...options, permits, wait: true }),
      "the grant",
    );
  }

  /** Resolves once elected. `holders` and `watchHolders` return `value`. Release the lock to resign. */
  campaign(name: string, value: Value, options?: LeaseOptions): Promise<Lock> {
    return this.lock(name, { ...options, value });
  }

  /** Returns the holders of a lock, a semaphore or an election, in grant order. */
  holders(name: string, options?: CallOptions): Promise<Holder[]> {
    return this.#openHoldersStream(name, options).readFirst();
  }

  /** Yields the current holders, and again after they change. Intermediate states may be skipped. */
  watchHolders(name: string, options?: CallOptions): AsyncIterableIterator<Holder[], undefined> {
    return this.#openHoldersStream(name, options);
  }

  membership(options?: CallOptions): Promise<MembershipReport> {
    return this.#openMembershipStream(options).readFirst();
  }

  /** Yields the current membership, and again after it changes. */
  watchMembership(options?: CallOptions): AsyncIterableIterator<MembershipReport, undefined> {
    return this.#openMembershipStream(options);
  }

  /** Resolves once the change is committed. The request is never retried after it may have taken effect. */
  async reconfigure(change: Reconfiguration, options?: CallOptions): Promise<ReconfigurationOutcome> {
    const request = { kind: "reconfigure", reconfigure: JSON.stringify(change) } as const;
    const { signal, timeoutMs = RECONFIGURE_TIMEOUT_MS } = options ?? {};
    return parseJsonResponse(
      await sendUnaryRequest(this.#core.context, request, "sticky", { signal, timeoutMs }),
    ) as ReconfigurationOutcome;
  }

  /** Closes watches, releases leases and locks, and waits for pending calls, all within two seconds. */
  close(): Promise<void> {
    return this.#core.close();
  }

  #runStep<Result>(
    { operation, interpret }: Step<Result>,
    options: CallOptions | undefined,
  ): Promise<Result> {
    const interpretFirstResult = (result: CommandResult) =>
      interpret(expectKind(result, "transaction").results[0]);
    return this.#core.writer.write(
      () => createSingleOperationCommand(operation),
      interpretFirstResult,
      options,
    );
  }

  #openHoldersStream(name: string, options: CallOptions | undefined): LatestValueStream<Holder[]> {
    const stream = new LatestValueStream(
      this.#core.context,
      { kind: "watchHolders", watchHolders: name },
      getHolders,
    );
    return stream.open(options, () => validateKeyText(name));
  }

  #openMembershipStream(options: CallOptions | undefined): LatestValueStream<MembershipReport> {
    const request = { kind: "watchMembership", watchMembership: {} } as const;
    return new LatestValueStream(
      this.#core.context,
      request,
      (response) => parseJsonResponse(response) as MembershipReport,
    ).open(options);
  }
}

function getExpectedSeq(options: ConditionalOptions | undefined): bigint | undefined {
  return options?.ifSeq === undefined ? undefined : BigInt(checkInteger(options.ifSeq, "ifSeq"));
}

function getStoredSeq(result: CommandResult): { seq: number } {
  const { applied, seq } = expectKind(expectKind(result, "transaction").results[0], "put");
  if (!applied) throw versionConflictError();
  return { seq };
}

function versionConflictError(): MetaError {
  return new MetaError("VERSION_CONFLICT", "the key does not have the seq given as ifSeq. Read it again.");
}

function getHolders(response: SuccessResponseBody): Holder[] {
  return expectKind(response, "holders").holders.holders.map(({ token, value }) => ({
    token,
    value: copyToUnpooledBuffer(value),
  }));
}

function parseJsonResponse(response: SuccessResponseBody): unknown {
  return JSON.parse(expectKind(response, "json").json);
}
