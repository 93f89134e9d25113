import { setTimeout as sleep } from "node:timers/promises";

/** Any error aborts the benchmark, so every reported measurement is free of failed calls. */
type Call = (worker: number) => Promise<unknown>;

export interface Timing {
  readonly warmUpMs: number;
  readonly measureMs: number;
}

export async function runInParallel(count: number, work: Call): Promise<void> {
  await Promise.all(Array.from({ length: count }, (_, worker) => work(worker)));
}

export function computePercentile(samples: readonly number[], fraction: number): number {
  return samples.toSorted((a, b) => a - b)[Math.floor((samples.length - 1) * fraction)] ?? NaN;
}

/** Returns the calls per second with `concurrency` concurrent calls. */
export async function measureThroughput(concurrency: number, timing: Timing, call: Call): Promise<number> {
  const progress = { completedCount: 0, isRunning: true };
  const measureRate = async (): Promise<number> => {
    await sleep(timing.warmUpMs);
    const [countBefore, startMs] = [progress.completedCount, performance.now()];
    await sleep(timing.measureMs);
    progress.isRunning = false;
    return ((progress.completedCount - countBefore) * 1000) / (performance.now() - startMs);
  };
  const workers = runInParallel(concurrency, async (worker) => {
    while (progress.isRunning) {
      await call(worker);
      progress.completedCount++;
    }
  });
  const [rate] = await Promise.all([measureRate(), workers]);
  return rate;
}

/** Starts `perSecond` calls each second, regardless of their latency, until `foregroundTask` completes. */
export async function runAtSteadyRate<T>(
  perSecond: number,
  call: Call,
  foregroundTask: () => Promise<T>,
): Promise<T> {
  const startMs = performance.now();
  const pendingCalls = new Set<Promise<unknown>>();
  let startedCount = 0;
  const timer = setInterval(() => {
    for (
      const dueCount = ((performance.now() - startMs) * perSecond) / 1000;
      startedCount < dueCount;
      startedCount++
    ) {
      const pendingCall: Promise<unknown> = call(startedCount).then(() => pendingCalls.delete(pendingCall));
      pendingCalls.add(pendingCall);
    }
  }, 1);
  const result = await foregroundTask().finally(() => clearInterval(timer));
  await Promise.all(pendingCalls);
  return result;
}

/** Wraps `call` to record its latency in `samplesMs` after the warm-up. */
export function recordLatencies(call: Call, { warmUpMs }: Timing): { call: Call; samplesMs: number[] } {
  const samplesMs: number[] = [];
  const fromMs = performance.now() + warmUpMs;
  const timedCall: Call = async (worker) => {
    const startMs = performance.now();
    await call(worker);
    if (startMs >= fromMs) samplesMs.push(performance.now() - startMs);
  };
  return { call: timedCall, samplesMs };
}

/** Measures the longest interval without a successful call. */
export class PauseMeter {
  longestMs = 0;
  #lastMs = performance.now();

  get msSinceLastSuccess(): number {
    return performance.now() - this.#lastMs;
  }

  readonly recordSuccess = (): void => {
    this.longestMs = Math.max(this.longestMs, this.msSinceLastSuccess);
    this.#lastMs = performance.now();
  };
}
