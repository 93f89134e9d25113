import { expect, onTestFinished, test, vi } from "vitest";
import { ActivityRecorder } from "../../src/admin-api/activity-recorder.ts";
import { NodeTimings } from "../../src/admin-api/metrics/node-timings.ts";
import { RequestStats } from "../../src/metrics/request-stats.ts";

function startRecorder() {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval", "performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const status = { state: { lastSeq: 0 }, membership: { epoch: 0 } };
  const stats = new RequestStats(undefined);
  const activity = new ActivityRecorder({
    getNode: () => ({ getStatus: () => status }),
    stats,
    timings: new NodeTimings(),
  });
  const advanceToNextSample = () => (vi.advanceTimersByTime(1000), activity.getSamplesAfter(0).at(-1));
  return { activity, stats, status, advanceToNextSample };
}

test("each sample holds the rates and quantiles of its own second", () => {
  const { stats, advanceToNextSample } = startRecorder();
  stats.latency.write.record(600, 1000);
  advanceToNextSample();
  stats.latency.write.record(1.5, 98);
  stats.latency.write.record(25, 2);
  expect(advanceToNextSample()).toMatchObject({
    writes: 100,
    write_p50_ms: 1.51,
    write_p99_ms: 25,
    read_p99_ms: null,
  });
});

test("the jump of lastSeq in a new epoch is not counted as writes", () => {
  const { status, advanceToNextSample } = startRecorder();
  status.state.lastSeq = 40;
  expect(advanceToNextSample().cluster_writes).toBe(40);
  status.state.lastSeq = 2 ** 32;
  status.membership.epoch = 1;
  expect(advanceToNextSample().cluster_writes).toBeNull();
});

test("only ten minutes of samples are kept", () => {
  const { activity } = startRecorder();
  vi.advanceTimersByTime(700_000);
  expect(activity.getSamplesAfter(0)).toHaveLength(600);
});
