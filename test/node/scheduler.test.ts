import { expect, test } from "vitest";
import { Scheduler } from "../../src/node/scheduler.ts";

test("immediate iterations schedule no extra iterations on the event loop", () => {
  const [immediates, ticks] = [[], []];
  const clock = {
    setImmediate: (action) => immediates.push(action),
    nextTick: (action) => ticks.push(action),
  };
  const runAll = (queue) => queue.splice(0).forEach((action) => action());
  let iterationCount = 0;
  const runBusyIteration = () => {
    iterationCount++;
    scheduler.wake();
  };
  const scheduler = new Scheduler(clock, runBusyIteration, expect.fail);

  for (let frame = 0; frame < 10; frame++) {
    scheduler.runWithImmediateIteration(() => {});
    runAll(ticks);
  }
  expect(iterationCount).toBe(10);

  runAll(immediates);
  expect(iterationCount).toBe(11);
});
