import { LatencyHistogram } from "../metrics/request-counters.ts";
import type { ActivitySample } from "./console/wire.ts";
import type { AdminContext } from "./context.ts";
import { toDistribution, type Distribution } from "./metrics/families.ts";

const TICK_INTERVAL_MS = 100;
const SAMPLE_INTERVAL_MS = 1000;
const MAX_SAMPLES = 600;

type Totals = ReturnType<typeof readTotals>;

/** Keeps one sample per second for ten minutes, so that a console opened during an outage shows how it began. */
export class ActivityRecorder {
  readonly eventLoopDelay = new LatencyHistogram();
  readonly #samples: ActivitySample[] = [];
  readonly #context: AdminContext;
  readonly #timer: NodeJS.Timeout;
  #totals: Totals;
  #lastTickAtMs = performance.now();

  constructor(context: AdminContext) {
    this.#context = context;
    this.#totals = readTotals(context, this.eventLoopDelay);
    this.#timer = setInterval(() => this.#tick(), TICK_INTERVAL_MS).unref();
  }

  getSamplesAfter(timeMs: number): ActivitySample[] {
    return this.#samples.filter((sample) => sample.time_ms > timeMs);
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #tick(): void {
    const nowMs = performance.now();
    this.eventLoopDelay.record(Math.max(0, nowMs - this.#lastTickAtMs - TICK_INTERVAL_MS), 1);
    this.#lastTickAtMs = nowMs;
    if (nowMs - this.#totals.timeMs < SAMPLE_INTERVAL_MS - TICK_INTERVAL_MS / 2) return;
    const totals = readTotals(this.#context, this.eventLoopDelay);
    if (this.#samples.push(computeSample(this.#totals, totals)) > MAX_SAMPLES) this.#samples.shift();
    this.#totals = totals;
  }
}

function readTotals(context: AdminContext, eventLoopDelay: LatencyHistogram) {
  const { stats, timings } = context;
  const status = context.getNode()?.getStatus();
  return {
    timeMs: performance.now(),
    writes: toDistribution(stats.latency.write),
    reads: toDistribution(stats.latency.read),
    errors: stats.failureCounts.write + stats.failureCounts.read,
    logSyncs: toDistribution(timings.logSync),
    eventLoopDelay: toDistribution(eventLoopDelay),
    // `lastSeq` also jumps at start-up, on a snapshot install and in a new epoch. Such jumps are not writes.
    seq: status && status.notReady === undefined ? status.state.lastSeq : undefined,
    epoch: status?.membership.epoch,
  };
}

function computeSample(before: Totals, after: Totals): ActivitySample {
  const computeRate = (from: number, to: number) =>
    Math.round(((to - from) * 1000) / (after.timeMs - before.timeMs));
  const isSameEpoch = before.epoch === after.epoch;
  return {
    // Uses the monotonic clock, so that a jump of the wall clock does not distort the chart.
    time_ms: Math.round(performance.timeOrigin + after.timeMs),
    writes: computeRate(before.writes.count, after.writes.count),
    reads: computeRate(before.reads.count, after.reads.count),
    errors: computeRate(before.errors, after.errors),
    cluster_writes:
      isSameEpoch && before.seq !== undefined && after.seq !== undefined
        ? computeRate(before.seq, after.seq)
        : null,
    write_p50_ms: computeQuantile(before.writes, after.writes, 0.5),
    write_p99_ms: computeQuantile(before.writes, after.writes, 0.99),
    read_p99_ms: computeQuantile(before.reads, after.reads, 0.99),
    log_sync_p99_ms: computeQuantile(before.logSyncs, after.logSyncs, 0.99),
    event_loop_delay_p99_ms: computeQuantile(before.eventLoopDelay, after.eventLoopDelay, 0.99),
  };
}

/** The quantile of the observations between `before` and `after`, interpolated within its bucket as in Prometheus. */
function computeQuantile(before: Distribution, after: Distribution, quantile: number): number | null {
  const rank = (after.count - before.count) * quantile;
  if (rank === 0) return null;
  let lower = { bound: 0, count: 0 };
  for (const [index, [bound, total]] of after.buckets.entries()) {
    const count = total - (before.buckets[index]?.[1] ?? 0);
    if (count >= rank) {
      const fraction = (rank - lower.count) / (count - lower.count);
      return Number((lower.bound + (bound - lower.bound) * fraction).toPrecision(3));
    }
    lower = { bound, count };
  }
  return lower.bound;
}
