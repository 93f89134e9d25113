import { randomBytes } from "node:crypto";
import type { QueryEngine, StatementOutcome } from "../../../test/support/engine/query-engine.ts";
import { type Dataset, randomValue } from "../dataset.ts";
import { computePercentile, measureThroughput, type Timing } from "../load.ts";
import type { CallClient } from "./clients.ts";

export const KEY_COUNT = 20_000;
export const KEYS_PER_PREFIX = 20;
/** With its keys, a transaction of two such puts is about 1.3 KB: the record of a table with 20 columns. */
const TRANSACTION_VALUE = randomBytes(600);

/** A running system, connected to its leader. */
export interface CallBench {
  readonly client: CallClient;
  /** Every read of these keys verifies the value. */
  readonly keys: Dataset;
  /** Keys that exist, and are overwritten without tracking their values. */
  readonly uncheckedKeys: Dataset;
  /** Absent for a system that Databend cannot use, or if the engine is not installed. */
  readonly getEngine: (() => Promise<QueryEngine>) | undefined;
}

/** The minimum ratios of our rate to each peer's. `lease` compares `read_mode = "lease"` with databend-meta. */
interface Targets {
  readonly databend?: number;
  readonly etcd?: number;
  readonly lease?: number;
}

/** Operations per second, by the title of their row. A system that lacks an operation has none. */
export type Rates = Partial<Record<string, number>>;

export interface CallWorkload {
  readonly name: string;
  readonly rows: readonly { readonly title: string; readonly targets: Targets }[];
  readonly runsWithLease: boolean;
  readonly measure: (bench: CallBench, timing: Timing) => Promise<Rates>;
}

function createCallWorkload(
  name: string,
  work: string,
  concurrency: number,
  call: (bench: CallBench) => Promise<unknown>,
  targets: Targets,
): CallWorkload {
  const title = `${work}, ${concurrency}`;
  return {
    name: `${name}-${concurrency}`,
    rows: [{ title, targets }],
    runsWithLease: targets.lease !== undefined,
    measure: async (bench, timing) => ({
      [title]: await measureThroughput(concurrency, timing, () => call(bench)),
    }),
  };
}

const getKey = ({ client, keys }: CallBench) => keys.getRandom(client);
const putKey = ({ client, uncheckedKeys }: CallBench) => client.put(uncheckedKeys.randomKey(), randomValue());

async function listPrefix({ client, keys }: CallBench): Promise<void> {
  const prefix = keys.randomPrefix();
  const count = await client.list(prefix);
  if (count !== KEYS_PER_PREFIX)
    throw new Error(`${prefix} has ${KEYS_PER_PREFIX} keys, but ${count} were listed`);
}

function replaceTwoKeys({ client, uncheckedKeys }: CallBench): Promise<void> {
  const keys = new Set<string>();
  while (keys.size < 2) keys.add(uncheckedKeys.randomKey());
  return client.replaceAll([...keys], TRANSACTION_VALUE);
}

const STREAMED_GET_TITLE = "Get through `KvGetMany`, 1";

const STREAMED_GETS: CallWorkload = {
  name: "get-many-1",
  rows: [{ title: STREAMED_GET_TITLE, targets: {} }],
  runsWithLease: true,
  async measure({ client, keys }, timing) {
    const get = client.getByStream?.bind(client);
    return get
      ? { [STREAMED_GET_TITLE]: await measureThroughput(1, timing, () => keys.getRandom({ get })) }
      : {};
  },
};

/** One table after another goes through these, in this order. */
// prettier-ignore
const STATEMENTS = [
  { title: "SQL: CREATE", targets: { databend: 0.95, lease: 1 }, template: "CREATE TABLE ? (id INT, name STRING)" },
  { title: "SQL: INSERT", targets: { databend: 0.95, lease: 1 }, template: "INSERT INTO ? VALUES (1, 'one')" },
  { title: "SQL: SELECT", targets: { databend: 0.85, lease: 1 }, template: "SELECT name FROM ? WHERE id = 1" },
  { title: "SQL: RENAME", targets: { databend: 0.95, lease: 1 }, template: "RENAME TABLE ? TO ?_renamed" },
  { title: "SQL: DROP", targets: { databend: 0.95, lease: 1 }, template: "DROP TABLE ?_renamed" },
];

let tableCount = 0;

/** A statement's rate is the inverse of its median duration, which the engine's process measures. */
async function measureStatements({ getEngine }: CallBench, { warmUpMs, measureMs }: Timing): Promise<Rates> {
  if (!getEngine) return {};
  const engine = await getEngine();
  const cycles: StatementOutcome[][] = [];
  const measureFromMs = performance.now() + warmUpMs;
  while (performance.now() < measureFromMs + measureMs) {
    const table = `t${tableCount++}`;
    const outcomes = await engine.runStatements(
      STATEMENTS.map(({ template }) => template.replaceAll("?", table)),
    );
    if (performance.now() >= measureFromMs) cycles.push(outcomes);
  }
  const rates = STATEMENTS.map(({ title }, index) => {
    const durationsMs = cycles.flatMap((outcomes) => outcomes[index]?.durationMs ?? []);
    return [title, 1000 / computePercentile(durationsMs, 0.5)] as const;
  });
  return Object.fromEntries(rates);
}

// prettier-ignore
export const CALL_WORKLOADS: readonly CallWorkload[] = [
  createCallWorkload("get", "Get", 1, getKey, { databend: 0.7, etcd: 1.4, lease: 1.15 }),
  createCallWorkload("get", "Get", 16, getKey, { databend: 0.95, etcd: 1.5 }),
  createCallWorkload("get", "Get", 256, getKey, { databend: 1.15, etcd: 1.2 }),
  STREAMED_GETS,
  createCallWorkload("list", "List of 20 keys", 16, listPrefix, { databend: 1, etcd: 1.5 }),
  { name: "sql", rows: STATEMENTS, runsWithLease: true, measure: measureStatements },
  createCallWorkload("put", "Put", 1, putKey, { databend: 2.4, etcd: 1.1 }),
  createCallWorkload("put", "Put", 256, putKey, { databend: 2.8, etcd: 1.6 }),
  createCallWorkload("txn", "Two conditions and two puts (1.3 KB)", 64, replaceTwoKeys, { databend: 2.6, etcd: 1.5 }),
];
