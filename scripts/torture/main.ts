import { randomInt } from "node:crypto";
import { cpSync, mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { inspect } from "node:util";
import { Command } from "commander";
import { parseNonNegativeInteger } from "../../src/cli/metactl/flags.ts";
import { PROJECT_DIRECTORY } from "../../test/support/processes/program.ts";
import { TortureRun } from "./torture.ts";

const { seconds, seed = randomInt(1e9) } = new Command("npm run torture --")
  .description(
    "Injects faults into five real nodes under concurrent clients, and checks the clients' history.",
  )
  .option("--seconds <count>", "stop injecting faults after this many seconds", parseNonNegativeInteger, 60)
  .option("--seed <number>", "determines the order of faults; random by default", parseNonNegativeInteger)
  .parse()
  .opts<{ seconds: number; seed?: number }>();

const torture = new TortureRun(seed);

const formatCounts = (counts: Iterable<[string, number]>): string =>
  [...counts].map(([name, count]) => `${name} ${count}`).join(", ");

async function saveFailureArtifacts(error: unknown): Promise<string> {
  const parentDirectory = join(PROJECT_DIRECTORY, ".cache", "torture");
  mkdirSync(parentDirectory, { recursive: true });
  const directory = mkdtempSync(join(parentDirectory, `seed-${seed}-`));
  const { journal, history, cluster } = torture;
  writeFileSync(
    join(directory, "history.json"),
    JSON.stringify({ seed, error: inspect(error), journal, history }),
  );
  await cluster.killAll();
  for (const node of cluster.nodes)
    cpSync(node.directory, join(directory, `node-${node.id}`), { recursive: true });
  return directory;
}

function printSummary(): void {
  console.log(`${torture.faultCount} faults: ${formatCounts([...torture.injectedFaultCounts].sort())}`);
  console.log(`Checked: ${formatCounts(Object.entries(torture.checkedCounts))}`);
  console.log(`Members: ${formatCounts(Object.entries(torture.logEventCounts))}`);
}

const waitForProcessEvent = (event: string) => new Promise((resolve) => process.once(event, resolve));

/** The client library runs in this process, so an uncaught exception also fails the run. */
async function rejectOnUncaughtException(): Promise<never> {
  const error = await waitForProcessEvent("uncaughtException");
  // The clients keep running while the artifacts are saved.
  process.on("uncaughtException", (laterError) => console.error(laterError));
  throw error;
}

console.log(`seed ${seed}`);
try {
  const result = await Promise.race([
    torture.run(seconds * 1000).then(() => ({ label: "Passed", code: 0 })),
    ...["SIGINT", "SIGTERM"].map((signal) =>
      waitForProcessEvent(signal).then(() => ({ label: "Stopped", code: 130 })),
    ),
    rejectOnUncaughtException(),
  ]);
  console.log(`${result.label} after ${Math.round(process.uptime())} s, with seed ${seed}.`);
  process.exitCode = result.code;
} catch (error) {
  console.error(`FAILED, with seed ${seed}:`, error);
  console.error(`The history and the nodes' logs and data are in ${await saveFailureArtifacts(error)}`);
  process.exitCode = 1;
}
printSummary();
await torture.cluster.close();
// An interrupted run still has open clients, which would keep the process alive.
process.exit();
