import { setImmediate } from "node:timers/promises";
import { Command, InvalidArgumentError } from "commander";
import { runSeed } from "./random/random-run.ts";

const SEEDS_PER_PROGRESS_LINE = 1000;

function parseNonNegativeInteger(text: string): number {
  if (!/^\d{1,9}$/.test(text))
    throw new InvalidArgumentError("Expected a non-negative integer below 1,000,000,000.");
  return Number(text);
}

async function runSeeds(count: number, firstSeed: number, keepGoing: boolean): Promise<void> {
  const totals = new Map<string, number>();
  let failureCount = 0;
  // Expected errors are frequent, so skip their stack traces. Replaying a failing seed prints its stack trace.
  Error.stackTraceLimit = 0;
  for (let seed = firstSeed; seed < firstSeed + count && (keepGoing || failureCount === 0); seed++) {
    try {
      const { counts } = await runSeed(seed);
      for (const [eventName, eventCount] of counts)
        totals.set(eventName, (totals.get(eventName) ?? 0) + eventCount);
    } catch (error) {
      failureCount++;
      console.log(`seed ${seed}: ${error}\n  replay it with: npm run simulate -- --seed ${seed}`);
    }
    // Yield, so that Node reports an unhandled rejection while `currentSeed` still identifies its seed.
    currentSeed = seed;
    await setImmediate();
    if ((seed - firstSeed + 1) % SEEDS_PER_PROGRESS_LINE === 0)
      console.log(`${seed - firstSeed + 1} seeds, ${failureCount} failed`);
  }
  if (failureCount > 0) return void (process.exitCode = 1);
  for (const eventName of [...totals.keys()].sort())
    console.log(`${String(totals.get(eventName)).padStart(10)} ${eventName}`);
  console.log(`seeds ${firstSeed} to ${firstSeed + count - 1} passed in ${process.uptime().toFixed(1)} s`);
}

let currentSeed: number | undefined;
process.on("unhandledRejection", (cause) => {
  throw new Error(`seed ${currentSeed} left a rejection unhandled`, { cause });
});

await new Command("npm run simulate --")
  .description("Runs clusters under random faults in simulated time, and checks their guarantees.")
  .argument("[count]", "how many seeds to run", parseNonNegativeInteger, 1000)
  .argument("[first]", "the first seed", parseNonNegativeInteger, 1)
  .option("--seed <seed>", "run this one seed, and print its trace", parseNonNegativeInteger)
  .option("--keep-going", "report every failing seed, not only the first")
  .action(async (count: number, firstSeed: number, options: { seed?: number; keepGoing?: boolean }) => {
    if (options.seed === undefined) return runSeeds(count, firstSeed, options.keepGoing === true);
    await runSeed((currentSeed = options.seed), console.log);
    console.log(`seed ${options.seed} passed`);
  })
  .parseAsync();
