import { hasCode, MetaError } from "../../src/common/errors.ts";
import type { Random } from "../../test/simulation/fakes/random.ts";
import type { Driver } from "./drivers/driver.ts";
import {
  type Call,
  createEmptyHistory,
  type Outcome,
  type Transaction,
  type TransactionCall,
} from "./history.ts";

const KEYS_PER_GROUP = 3;
/** After this many calls the clients switch to new keys, which keeps each linearizability search small. */
const CALLS_PER_GROUP = 150;

async function recordCall<Request, Result>(
  { name: client }: Driver,
  request: Request,
  call: () => Promise<Result>,
): Promise<Call<Request, Result>> {
  const startMs = performance.now();
  let outcome: Outcome<Result>;
  try {
    outcome = { kind: "completed", result: await call() };
  } catch (error) {
    if (!(error instanceof MetaError)) throw error;
    const kind = hasCode(error, "OUTCOME_UNKNOWN", "WRITE_FAILED") ? "unknown" : "rejected";
    outcome = { kind, error: `${error.code}: ${error.message}` };
  }
  return { client, startMs, endMs: performance.now(), request, outcome };
}

/** Makes calls on the keys under one prefix and records them in `history`. Each returns whether it got a result. */
export class Recorder {
  readonly history = createEmptyHistory();
  readonly counterDirectory: string;
  readonly totalKey: string;
  readonly #directory: string;
  /** The last observed values. A compare-and-swap expects these, so that many swaps succeed. */
  #lastSeen: Record<string, string | null> = {};
  #nextValue = 0;

  constructor(directory: string) {
    this.#directory = directory;
    this.counterDirectory = `${directory}/counter`;
    this.totalKey = `${this.counterDirectory}/total`;
  }

  /** The group that new calls go to. */
  get currentGroupIndex(): number {
    const { callGroups } = this.history;
    if ((callGroups.at(-1)?.length ?? Infinity) >= CALLS_PER_GROUP) {
      callGroups.push([]);
      this.#lastSeen = {};
    }
    return callGroups.length - 1;
  }

  getGroupKeys(groupIndex: number): string[] {
    return Array.from({ length: KEYS_PER_GROUP }, (_, key) => `${this.#directory}/${groupIndex}/${key}`);
  }

  read(driver: Driver, groupIndex: number, reads = this.getGroupKeys(groupIndex)): Promise<boolean> {
    return this.transact(driver, groupIndex, { reads, expected: {}, writes: {} });
  }

  makeRandomCall(driver: Driver, random: Random): Promise<boolean> {
    const groupIndex = this.currentGroupIndex;
    const pickKeys = () =>
      random.toShuffled(this.getGroupKeys(groupIndex)).slice(0, random.pick([1, 1, 2, 3]));
    const createValue = () => (random.drawBoolean(0.1) ? null : String(this.#nextValue++));
    const kind = random.pick(["read", "read", "write", "swap", "transaction", "increment"] as const);
    if (kind === "increment") return this.increment(driver);
    const keys = pickKeys();
    if (kind === "read") return this.read(driver, groupIndex, keys);
    const reads = { write: [], swap: keys, transaction: pickKeys() }[kind];
    return this.transact(driver, groupIndex, {
      reads,
      expected: Object.fromEntries(reads.map((key) => [key, this.#lastSeen[key] ?? null])),
      writes: Object.fromEntries(keys.map((key) => [key, createValue()])),
    });
  }

  async transact(driver: Driver, groupIndex: number, request: Transaction): Promise<boolean> {
    const call: TransactionCall = await recordCall(driver, request, () => driver.transact(request));
    this.history.callGroups[groupIndex]?.push(call);
    if (call.outcome.kind !== "completed") return false;
    const { values, succeeded } = call.outcome.result;
    Object.assign(this.#lastSeen, values, succeeded ? request.writes : {});
    return true;
  }

  async increment(driver: Driver): Promise<boolean> {
    const receipt = `${this.counterDirectory}/receipt-${this.#nextValue++}`;
    const call = await recordCall(driver, receipt, () => driver.increment(this.totalKey, receipt));
    this.history.increments.push(call);
    return call.outcome.kind === "completed";
  }

  /** Resolves when the driver is closed. */
  async watch(driver: Driver): Promise<void> {
    const observations = (this.history.watches[driver.name] ??= []);
    for await (const change of driver.watch(this.counterDirectory)) {
      if (change === "resync") observations.push({ kind: "resync" });
      else if (change.key === this.totalKey)
        observations.push({ kind: "total", total: Number(change.value) });
      else observations.push({ kind: "receipt", key: change.key });
    }
  }

  async readCounter(records: AsyncIterable<{ key: string; value: Buffer }>): Promise<void> {
    const counter = { total: 0, receipts: [] as string[] };
    for await (const { key, value } of records) {
      if (key === this.totalKey) counter.total = Number(value.toString());
      else counter.receipts.push(key);
    }
    this.history.counter = counter;
  }
}
