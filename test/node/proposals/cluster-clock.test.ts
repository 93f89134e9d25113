import { expect, test } from "vitest";
import { ClusterClock } from "../../../src/node/proposals/cluster-clock.ts";

function createClockAdvancer(last, wall) {
  const time = { wall, monotonic: 777 };
  const clock = new ClusterClock({ wallMs: () => time.wall, monotonicMs: () => time.monotonic }, last);
  const advanceClock = (elapsedMs, jumpMs = 0) => {
    time.wall += elapsedMs + jumpMs;
    time.monotonic += elapsedMs;
    return clock.now();
  };
  return advanceClock;
}

test("cluster time that is ahead advances at a reduced rate until the wall clock has caught up", () => {
  const advanceClock = createClockAdvancer({ timeMs: 11_000, leaseClockMs: 0 }, 10_000);
  expect(
    [advanceClock(0), advanceClock(1000), advanceClock(1000), advanceClock(1000)].map(({ timeMs }) => timeMs),
  ).toEqual([11_000, 11_500, 12_000, 13_000]);
});

test("wall clock jumps never decrease cluster time, and do not affect the lease clock", () => {
  const advanceClock = createClockAdvancer({ timeMs: 10_000, leaseClockMs: 50 }, 10_000);
  expect(advanceClock(100, 60_000)).toEqual({ timeMs: 70_100, leaseClockMs: 150 });
  expect(advanceClock(100, -120_000)).toEqual({ timeMs: 70_150, leaseClockMs: 250 });
});
