import { mkdtempDisposable } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isEngineInstalled, QueryEngine } from "../../../test/support/engine/query-engine.ts";
import { Dataset } from "../dataset.ts";
import type { Timing } from "../load.ts";
import { formatMeasurement, formatTable, formatTargetResult, computeMedian } from "../report.ts";
import type { Deployment } from "../system.ts";
import { startDatabendMeta } from "../systems/databend-meta.ts";
import { startEtcd } from "../systems/etcd.ts";
import { startRaftMeta } from "../systems/raft-meta.ts";
import { connectToEtcd, connectToMetaService } from "./clients.ts";
import { type CallBench, type CallWorkload, KEY_COUNT, KEYS_PER_PREFIX, type Rates } from "./workloads.ts";

const SYSTEM_NAMES = ["raft-meta", "databend-meta", "lease", "etcd"] as const;
type SystemName = (typeof SYSTEM_NAMES)[number];

/** The warm-up also lets the background work of the previously measured system finish. */
const SAMPLE: Timing = { warmUpMs: 300, measureMs: 700 };

export interface CallSuiteOptions {
  readonly workloads: readonly CallWorkload[];
  readonly timing: Timing;
  /** The executables of the compared systems. A system without one is skipped. */
  readonly databendMeta: string | undefined;
  readonly etcd: string | undefined;
}

/**
 * Databend's traffic: one gRPC call per operation, from one driver for every system, and SQL through its engine.
 * A shared machine's speed can double within a minute. So all clusters stay up, and their one-second samples alternate.
 */
export class CallSuite {
  readonly #options: CallSuiteOptions;
  /** By row title, the rates of the systems in each sample. */
  readonly #samples = new Map<string, Partial<Record<SystemName, number>>[]>();

  constructor(options: CallSuiteOptions) {
    this.#options = options;
  }

  async runRound(): Promise<void> {
    const { workloads, timing, databendMeta, etcd } = this.#options;
    if (workloads.length === 0) return;
    await using resources = new AsyncDisposableStack();
    const benches = new Map<SystemName, CallBench>();
    const addSystem = async (system: SystemName, deployment: Deployment) =>
      benches.set(system, await prepareBench(system, deployment, resources));
    await addSystem("raft-meta", await startRaftMeta());
    if (databendMeta) await addSystem("databend-meta", await startDatabendMeta(databendMeta));
    await addSystem("lease", await startRaftMeta({ settings: { raft_config: { read_mode: "lease" } } }));
    if (etcd) await addSystem("etcd", await startEtcd(etcd));

    for (const workload of workloads) {
      const participants = [...benches].filter(([system]) => system !== "lease" || workload.runsWithLease);
      for (const [, bench] of participants) await workload.measure(bench, { ...timing, measureMs: 0 });
      for (let elapsedMs = 0; elapsedMs < timing.measureMs; elapsedMs += SAMPLE.measureMs) {
        const sample = new Map<SystemName, Rates>();
        for (const [system, bench] of participants) sample.set(system, await workload.measure(bench, SAMPLE));
        for (const { title } of workload.rows) {
          const rates = [...sample].map(([system, byTitle]) => [system, byTitle[title]] as const);
          this.#samples.getOrInsert(title, []).push(Object.fromEntries(rates));
        }
      }
      console.error(`  ${workload.name}`);
    }
  }

  /** Each ratio is the median of the per-sample ratios. */
  formatTable(): string {
    const rateHeader = ["raft-meta", "databend-meta", "With a lease", "etcd"];
    const ratioHeader = ["x databend-meta", "x etcd", "With a lease, x databend-meta"];
    const rows = this.#options.workloads
      .flatMap(({ rows }) => rows)
      .map(({ title, targets }) => {
        const samples = this.#samples.get(title) ?? [];
        const formatRate = (system: SystemName): string => {
          const rate = computeMedian(samples.flatMap((sample) => sample[system] ?? []));
          return rate === undefined ? "-" : formatMeasurement(rate, "/s");
        };
        const formatRatio = (ours: SystemName, peer: SystemName, target: number | undefined): string => {
          const ratio = computeMedian(
            samples.flatMap(({ [ours]: rate, [peer]: peerRate }) =>
              rate && peerRate ? rate / peerRate : [],
            ),
          );
          if (ratio === undefined) return "-";
          return ratio.toFixed(2) + (target === undefined ? "" : ` (${formatTargetResult(ratio, target)})`);
        };
        return [
          title,
          ...SYSTEM_NAMES.map(formatRate),
          formatRatio("raft-meta", "databend-meta", targets.databend),
          formatRatio("raft-meta", "etcd", targets.etcd),
          formatRatio("lease", "databend-meta", targets.lease),
        ];
      });
    return formatTable(["Work, calls in flight", ...rateHeader, ...ratioHeader], rows);
  }
}

/** `resources` takes ownership of `deployment`, and of the client and engine started for it. */
async function prepareBench(
  system: SystemName,
  deployment: Deployment,
  resources: AsyncDisposableStack,
): Promise<CallBench> {
  resources.defer(() => deployment.close());
  const [{ address }] = await deployment.waitForServers();
  const client = await (system === "etcd" ? connectToEtcd : connectToMetaService)(address);
  resources.defer(() => client.close());
  const startEngine = async () => {
    const { path } = resources.use(await mkdtempDisposable(join(tmpdir(), "meta-engine-")));
    return resources.use(await QueryEngine.start({ endpoints: [address], directory: path }));
  };
  let engine: Promise<QueryEngine> | undefined;
  const bench: CallBench = {
    client,
    keys: new Dataset("keys", KEY_COUNT, KEYS_PER_PREFIX),
    uncheckedKeys: new Dataset("unchecked", KEY_COUNT, KEYS_PER_PREFIX),
    getEngine: system !== "etcd" && isEngineInstalled() ? () => (engine ??= startEngine()) : undefined,
  };
  for (const keys of [bench.keys, bench.uncheckedKeys]) await keys.fill(client, { concurrency: 256 });
  return bench;
}
