import type { Applier, EntryTimestamps, StateView } from "../../src/kv/interfaces.ts";
import { openStateMachine } from "../../src/kv/state-machine.ts";
import { verifyAllRows } from "../../src/kv/verify-rows.ts";
import type { Command, Operation, Predicate, RetryId, WriteRequest } from "../../src/protocol/commands.ts";
import { encodeWriteRequest } from "../../src/protocol/codec/encode-commands.ts";
import { keyFromText as key, keyToText, getPrefixRange } from "../../src/protocol/key.ts";
import type { Change } from "../../src/protocol/results.ts";
import { MemoryRowStore } from "../support/memory-row-store.ts";

export { key };
export const START_MS = 1_800_000_000_000;

export const put = (name: string, value: string | Buffer = "v", overrides = {}): Operation => ({
  kind: "put",
  key: key(name),
  value: Buffer.from(value),
  ...overrides,
});
export const get = (name: string): Operation => ({ kind: "get", key: key(name) });
export const remove = (name: string, overrides = {}): Operation => ({
  kind: "delete",
  key: key(name),
  ...overrides,
});
export const deletePrefix = (name: string): Operation => ({ kind: "deletePrefix", key: key(name) });
export const increment = (name: string, delta = 1n, overrides = {}): Operation => ({
  kind: "increment",
  key: key(name),
  delta,
  floor: 0n,
  ...overrides,
});
export const transaction = (operations: Operation[], predicate?: Predicate): Command => ({
  kind: "transaction",
  branches: [{ predicate, operations }],
  withRecords: true,
});
export const generateNumbered = <T>(count: number, createItem: (number: string) => T): T[] =>
  Array.from({ length: count }, (_, n) => createItem(String(n).padStart(6, "0")));

/** `-key` for a delete, `+key` for a create and `=key` for an update. */
export const formatChanges = (changes: readonly Change[]) =>
  changes.map(({ key, previous, current }) => (!current ? "-" : previous ? "=" : "+") + keyToText(key));

export async function listAll(view: StateView, prefix = "", limit?: number) {
  const records = [];
  for await (const chunk of view.list(getPrefixRange(key(prefix)), limit)) records.push(...chunk);
  return records;
}

/** A state machine on an in-memory store, with clocks that the test advances. */
export class TestStateMachine {
  readonly store: MemoryRowStore;
  readonly cacheBytes: number;
  state!: Applier;
  timestamps: EntryTimestamps = { timeMs: START_MS, leaseClockMs: 0 };
  changes: readonly Change[] = [];
  changedLocks: readonly string[] = [];
  user = "";
  yieldToEventLoop = async () => {};

  constructor(store: MemoryRowStore, cacheBytes: number) {
    this.store = store;
    this.cacheBytes = cacheBytes;
  }

  static async open(store = new MemoryRowStore(), cacheBytes = 1 << 20) {
    const machine = new TestStateMachine(store, cacheBytes);
    await machine.#open(0);
    return machine;
  }

  advanceClocks(timeMs: number, leaseClockMs = timeMs) {
    this.timestamps = {
      timeMs: this.timestamps.timeMs + timeMs,
      leaseClockMs: this.timestamps.leaseClockMs + leaseClockMs,
    };
  }

  async applyEntry(writeRequests: WriteRequest[] = []) {
    const outcome = await this.state.apply({
      index: this.state.appliedIndex + 1,
      ...this.timestamps,
      writeRequests: writeRequests.map(encodeWriteRequest),
    });
    ({ changes: this.changes, changedLocks: this.changedLocks } = outcome);
    return outcome;
  }

  async applyBatch(commands: Command[], retry?: RetryId) {
    return (await this.applyEntry([{ author: { user: this.user, address: "test" }, retry, commands }]))
      .results[0]!;
  }

  async runCommand(command: Command) {
    return (await this.applyBatch([command]))[0];
  }

  /** Runs `operations` as one transaction and returns their results. */
  async runOperations(...operations: Operation[]) {
    return (await this.runCommand(transaction(operations))).results;
  }

  async evaluatePredicate(predicate: Predicate) {
    return (await this.runCommand(transaction([], predicate))).branch === 0;
  }

  async grantLease(ttlMs = 1000): Promise<number> {
    return (await this.runCommand({ kind: "grantLease", ttlMs })).lease;
  }

  getText(name: string) {
    return this.state.get(key(name))?.value.toString();
  }

  async listKeys(prefix = "", limit?: number) {
    const view = this.state.openView();
    const records = await listAll(view, prefix, limit);
    await view.close();
    return records.map(({ key }) => keyToText(key));
  }

  flush() {
    return this.state.flush(async (changes) => this.store.write(changes));
  }

  /** Flushes, verifies the stored rows, and opens a new state machine on the same store. */
  async reopen() {
    await this.flush();
    await verifyAllRows(this.store.rows());
    await this.#open(this.state.appliedIndex);
  }

  async #open(appliedIndex: number) {
    this.state = await openStateMachine(this.store, {
      appliedIndex,
      cacheBytes: this.cacheBytes,
      yieldToEventLoop: () => this.yieldToEventLoop(),
    });
  }
}
