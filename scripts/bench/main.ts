import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { Command, Option } from "commander";
import { z } from "zod";
import { isEngineInstalled } from "../../test/support/engine/query-engine.ts";
import { CallSuite } from "./databend/suite.ts";
import { CALL_WORKLOADS } from "./databend/workloads.ts";
import { Dataset } from "./dataset.ts";
import { renderChart, formatMeasurement, formatResultTable, type Row } from "./report.ts";
import type { GrpcDeployment, SystemName } from "./system.ts";
import { getEtcdVersion, startEtcd } from "./systems/etcd.ts";
import { startRaftMeta } from "./systems/raft-meta.ts";
import { driveZooKeeper, startZooKeeper, getZooKeeperVersion } from "./systems/zookeeper.ts";
import { type Bench, MANY_KEYS, type Workload, WORKLOADS } from "./workloads.ts";

const ALL_WORKLOADS = [...WORKLOADS, MANY_KEYS];
const parsePositiveNumber = (text: string): number => z.coerce.number().positive().parse(text);

const options = new Command("npm run bench --")
  .description(
    "Runs three nodes of raft-meta, databend-meta, etcd and ZooKeeper in turn on loopback, and compares them.",
  )
  .addOption(
    new Option("--only <work...>", "run only these tables or rows").choices([
      "databend",
      "client",
      ...[...CALL_WORKLOADS, ...ALL_WORKLOADS].map(({ name }) => name),
    ]),
  )
  .option("--rounds <count>", "the number of rounds whose median is reported", parsePositiveNumber, 3)
  .option("--seconds <count>", "seconds to measure each workload, after its warm-up", parsePositiveNumber, 6)
  .option("--etcd <program>", "the etcd to run", "etcd")
  .option("--databend-meta <program>", "the databend-meta to run, or the test server of its repository")
  .option("--alone", "run only raft-meta")
  .option(
    "--secured",
    "run raft-meta with TLS, mutual TLS between members, and a user restricted to prefixes",
  )
  .option("--chart <file>", "also write a chart as SVG")
  .parse()
  .opts<{
    only?: string[];
    rounds: number;
    seconds: number;
    etcd: string;
    databendMeta?: string;
    alone?: true;
    secured?: true;
    chart?: string;
  }>();

// The warm-up lets the JIT compilers of Node and Java finish, even with one call in flight.
const timing = { warmUpMs: 4000, measureMs: options.seconds * 1000 };
const hasH2load = spawnSync("h2load", ["--version"]).status === 0;
const etcd = options.alone ? undefined : getEtcdVersion(options.etcd);
const zooKeeper = options.alone ? undefined : getZooKeeperVersion();

const databendMeta = options.alone ? undefined : options.databendMeta;

const isSelected = (table: string, name: string): boolean =>
  options.only?.some((selected) => selected === table || selected === name) ?? true;

const rows = ALL_WORKLOADS.filter(({ name }) => isSelected("client", name)).map((workload): Row => ({
  workload,
  measurements: { "raft-meta": [], etcd: [], ZooKeeper: [] },
}));
const callWorkloads = CALL_WORKLOADS.filter(({ name }) => isSelected("databend", name) && !options.secured);
const callSuite = new CallSuite({
  workloads: callWorkloads,
  timing,
  databendMeta,
  etcd: etcd && options.etcd,
});

function recordMeasurement({ workload, measurements }: Row, system: SystemName, measurement: number): void {
  measurements[system].push(measurement);
  console.error(`  ${system}, ${workload.name}: ${formatMeasurement(measurement, workload.unit)}`);
}

async function runOverGrpc<System extends GrpcDeployment>(
  system: SystemName,
  start: () => Promise<System>,
  getRunner: (workload: Workload) => ((bench: Bench<System>) => Promise<number>) | undefined,
  group: readonly Row[],
): Promise<void> {
  if (!group.some(({ workload }) => getRunner(workload))) return;
  const deployment = await start();
  try {
    const keys = new Dataset("keys", 100_000);
    for (const row of group) {
      const run = getRunner(row.workload);
      if (!run) continue;
      const store = await deployment.connect((await deployment.waitForServers())[0]);
      if (!keys.isFilled) await keys.fill(store);
      recordMeasurement(row, system, await run({ deployment, store, keys, timing }));
      await store.close();
    }
  } finally {
    await deployment.close();
  }
}

async function runZooKeeper(group: readonly Row[]): Promise<void> {
  if (!group.some(({ workload }) => workload.zooKeeper)) return;
  const deployment = await startZooKeeper();
  try {
    await driveZooKeeper("fill", (await deployment.waitForServers()).slice(0, 1), timing);
    for (const row of group) {
      const measurement = await row.workload.zooKeeper?.(deployment, timing);
      if (measurement !== undefined) recordMeasurement(row, "ZooKeeper", measurement);
    }
  } finally {
    await deployment.close();
  }
}

process.on("SIGINT", () => process.exit(130));
const groups = [true, false].map((sharesCluster) =>
  rows.filter(({ workload }) => WORKLOADS.includes(workload) === sharesCluster),
);
for (let round = 1; round <= options.rounds; round++) {
  console.error(`Round ${round} of ${options.rounds}`);
  await callSuite.runRound();
  for (const group of groups) {
    await runOverGrpc(
      "raft-meta",
      () => startRaftMeta({ secured: options.secured }),
      ({ ours }) => ours,
      group,
    );
    if (etcd && hasH2load)
      await runOverGrpc(
        "etcd",
        () => startEtcd(options.etcd),
        (workload) => workload.etcd,
        group,
      );
    if (zooKeeper) await runZooKeeper(group);
  }
}

if (callWorkloads.length > 0) console.log(`${callSuite.formatTable()}\n`);
if (rows.length > 0) console.log(`${formatResultTable(rows)}\n`);
console.log(
  `Medians of ${options.rounds} rounds, with no failed call. Node ${process.version}, ${availableParallelism()} cores.`,
);
console.log(etcd ? `etcd ${etcd}.` : "etcd did not run: pass --etcd.");
if (!hasH2load)
  console.log("etcd is missing from our client's table: that needs h2load, from Debian's nghttp2-client.");
if (!databendMeta) console.log("databend-meta did not run: pass --databend-meta.");
if (!isEngineInstalled()) console.log("No SQL ran: that needs `npm run install:engine`.");
console.log(
  zooKeeper ? `ZooKeeper ${zooKeeper}.` : "ZooKeeper did not run: it needs Debian's zookeeper and a JDK.",
);
if (options.chart !== undefined) writeFileSync(options.chart, renderChart(rows));
