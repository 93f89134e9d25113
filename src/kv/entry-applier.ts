import type { Command, Transaction } from "../protocol/commands.ts";
import { decodeWriteRequest } from "../protocol/codec/decode-commands.ts";
import { LIMITS } from "../protocol/limits.ts";
import type { CommandResult } from "../protocol/results.ts";
import { checkStateLimit, CommandError, createRefusal } from "./command-errors.ts";
import type { ApplyBatch } from "./interfaces.ts";
import type { Lease } from "./tables/leases.ts";
import type { ExpiryCollector } from "./expiry-collector.ts";
import { endLease, type Tables } from "./tables/tables.ts";
import { OPERATIONS_PER_YIELD, TransactionExecutor } from "./transaction-executor.ts";
import { awaitPromise, type Coroutine } from "./coroutine.ts";

/**
 * Caps the time-based counter value of a new epoch, so that a wall clock far in the future cannot exhaust the counters.
 */
const MAX_EPOCH_START = 2 ** 53 - 2 ** 50;

const DONE: CommandResult = { kind: "done" };
const ENTRY_BUDGET_EXCEEDED = createRefusal("entry_budget_exceeded");

/** Applies the commands of one log entry. */
export class EntryApplier {
  isDigestCheckpointRequested = false;
  readonly #tables: Tables;
  readonly #batch: ApplyBatch;
  #operationsSinceYield = 0;
  /** Counted per entry, because the entry's `Change` objects retain the records that they replaced. */
  #accessedBytes = 0;
  /** Counted per write request, because the results of one request are sent as one message. */
  #resultBytes = 0;

  constructor(tables: Tables, batch: ApplyBatch) {
    this.#tables = tables;
    this.#batch = batch;
  }

  *apply(expiryCollector: ExpiryCollector): Coroutine<CommandResult[][]> {
    const { sessions, rows, counters } = this.#tables;
    const batch = this.#batch;
    // Decode all requests first, so that a command from a newer release fails the entry before any state changes.
    const writeRequests = batch.writeRequests.map(decodeWriteRequest);
    counters.timestamps = { timeMs: batch.timeMs, leaseClockMs: batch.leaseClockMs };
    yield* expiryCollector.collectExpired();
    const resultsByRequest: CommandResult[][] = [];
    const resultCache = new Map<string, CommandResult[]>();
    for (const writeRequest of writeRequests) {
      const { author, retry, commands } = writeRequest;
      let results = retry && sessions.deduplicate(writeRequest, retry, resultCache);
      if (results === undefined) {
        results = [];
        this.#resultBytes = 0;
        for (const command of commands) {
          const pending = this.#runCommand(command, author.user);
          const result = pending instanceof Promise ? yield* awaitPromise(pending) : pending;
          results.push(result);
          if (this.#shouldYieldAfter(result)) yield* awaitPromise(rows.yieldToEventLoop());
        }
        if (retry) sessions.storeResults(retry, results, batch.index);
      }
      resultsByRequest.push(results);
    }
    yield* expiryCollector.collectLeasedKeys();
    return resultsByRequest;
  }

  #shouldYieldAfter(result: CommandResult): boolean {
    this.#operationsSinceYield += result.kind === "transaction" ? Math.max(result.results.length, 1) : 1;
    if (this.#operationsSinceYield < OPERATIONS_PER_YIELD) return false;
    this.#operationsSinceYield = 0;
    return true;
  }

  #runCommand(command: Command, user: string): CommandResult | Promise<CommandResult> {
    if (command.kind === "transaction") return this.#runTransaction(command, user);
    try {
      return this.#runNonTransaction(command, user);
    } catch (error) {
      return toRefusal(error);
    }
  }

  #runTransaction(transaction: Transaction, user: string): CommandResult | Promise<CommandResult> {
    if (this.#accessedBytes > LIMITS.accessedBytes || this.#resultBytes > LIMITS.batchResultBytes)
      return ENTRY_BUDGET_EXCEEDED;
    const executor = new TransactionExecutor(this.#tables, transaction, user);
    this.#tables.records.begin();
    let result;
    try {
      result = executor.execute();
    } catch (error) {
      return this.#rollBack(executor, error);
    }
    if (!(result instanceof Promise)) return this.#commit(executor, result);
    return result.then(
      (settled) => this.#commit(executor, settled),
      (error: unknown) => this.#rollBack(executor, error),
    );
  }

  #commit({ budget }: TransactionExecutor, result: CommandResult): CommandResult {
    this.#tables.records.commit();
    this.#accessedBytes += budget.accessedBytes;
    this.#resultBytes += budget.resultBytes;
    return result;
  }

  #rollBack({ budget }: TransactionExecutor, error: unknown): CommandResult {
    this.#tables.records.rollBack();
    this.#accessedBytes += budget.accessedBytes;
    return toRefusal(error);
  }

  /** Runs any command other than a transaction. Each case validates before it mutates, so none needs a rollback. */
  #runNonTransaction(
    command: Exclude<Command, Transaction>,
    user: string,
  ): CommandResult | Promise<CommandResult> {
    const { sessions, leases, locks } = this.#tables;
    switch (command.kind) {
      case "openSession":
        return { kind: "session", session: sessions.open(user, this.#batch.index) };
      case "closeSession":
        sessions.close(command.session, user);
        return DONE;
      case "grantLease":
        return toLeaseResult(leases.grant(command.ttlMs, user));
      case "renewLease":
        return toLeaseResult(leases.renew(leases.getOwnedLease(command.lease, user)));
      case "revokeLease":
        endLease(this.#tables, leases.getOwnedLease(command.lease, user));
        return DONE;
      case "acquire":
        return locks.acquire(command, user);
      case "release":
        locks.release(command.key, command.ticket, user);
        return DONE;
      case "setFeature":
        this.#setFeature(command.feature, command.enabled);
        return DONE;
      case "noteDigest":
        this.isDigestCheckpointRequested = true;
        return DONE;
      case "newEpoch":
        this.#startEpoch();
        return DONE;
      case "setClusterVersion":
        return this.#raiseClusterVersion(command.version);
      case "refuse":
        return { kind: "refused", code: command.code, message: command.message };
    }
  }

  async #raiseClusterVersion(version: number): Promise<CommandResult> {
    const { counters, sessions } = this.#tables;
    if (version <= counters.clusterVersion) return DONE;
    counters.clusterVersion = version;
    await sessions.migrateResults();
    return DONE;
  }

  #setFeature(feature: string, enabled: boolean): void {
    const { counters } = this.#tables;
    const otherFeatures = counters.enabledFeatures.filter((other) => other !== feature);
    if (enabled) checkStateLimit(otherFeatures.length + 1, "features");
    counters.enabledFeatures = enabled ? [...otherFeatures, feature].sort() : otherFeatures;
  }

  /** Advances the counters, so that no seq, token or id from a discarded history equals or exceeds a new value. */
  #startEpoch(): void {
    const { counters, sessions, leases, locks } = this.#tables;
    const minValue = Math.min(counters.timestamps.timeMs * 1024, MAX_EPOCH_START);
    const advanceCounter = (counter: number) =>
      Math.min(Math.max(counter + 2 ** 32, minValue), Number.MAX_SAFE_INTEGER);
    counters.lastSeq = advanceCounter(counters.lastSeq);
    counters.lastId = advanceCounter(counters.lastId);
    counters.digestCheckpoint = undefined;
    sessions.clear();
    locks.clear();
    while (leases.nextToExpire !== undefined) leases.end(leases.nextToExpire);
  }
}

function toLeaseResult({ lease, ttlMs }: Lease): CommandResult {
  return { kind: "lease", lease, ttlMs };
}

/** Rethrows any other error, such as corruption or a failed read: it is local to this member and must halt it. */
function toRefusal(error: unknown): CommandResult {
  if (error instanceof CommandError) return error.refusal;
  throw error;
}
