import { expect, test } from "vitest";
import { runSeed } from "./random/random-run.ts";

/** CI runs more seeds through `npm run simulate`, which is faster. */
const SEED_COUNT = 40;
const SEEDS_PER_TEST = 20;

for (let firstSeed = 1; firstSeed <= SEED_COUNT; firstSeed += SEEDS_PER_TEST) {
  test(`every guarantee holds under the faults of seeds ${firstSeed} to ${firstSeed + SEEDS_PER_TEST - 1}`, async () => {
    let acknowledgedCount = 0;
    for (let seed = firstSeed; seed < firstSeed + SEEDS_PER_TEST; seed++) {
      const { counts } = await runSeed(seed).catch((cause) => {
        throw new Error(`seed ${seed} failed; replay it with: npm run simulate -- --seed ${seed}`, { cause });
      });
      acknowledgedCount += counts.get("writes acknowledged") ?? 0;
    }
    expect(acknowledgedCount).toBeGreaterThan(10 * SEEDS_PER_TEST);
  });
}

test("the same seed produces the same trace, and another seed produces a different trace", async () => {
  const recordTrace = async (seed: number) => {
    const lines: string[] = [];
    await runSeed(seed, (line) => lines.push(line));
    return lines;
  };
  const firstTrace = await recordTrace(7);
  expect(await recordTrace(8)).not.toEqual(firstTrace);
  expect(await recordTrace(7)).toEqual(firstTrace);
  expect(firstTrace.length).toBeGreaterThan(200);
});
