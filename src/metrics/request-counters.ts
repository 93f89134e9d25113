/** The buckets' upper bounds in ms. From 1 ms upwards they equal those of databend-meta. */
export const LATENCY_BOUNDS_MS = [1, 10, 100, 1000, 10_000, 100_000].flatMap((tenthsOfMs) =>
  [1, 2, 3, 4, 5, 7].map((step) => (step * tenthsOfMs) / 10),
);

/** Counts requests by latency. The cost of `record` does not depend on the number of requests in a batch. */
export class LatencyHistogram {
  /** Not cumulative. The last bucket counts latencies above the highest bound. */
  readonly buckets: Float64Array;
  readonly boundsMs: readonly number[];
  count = 0;
  totalMs = 0;

  constructor(boundsMs: readonly number[] = LATENCY_BOUNDS_MS) {
    this.boundsMs = boundsMs;
    this.buckets = new Float64Array(boundsMs.length + 1);
  }

  record(latencyMs: number, count: number): void {
    let bucket = 0;
    while (latencyMs > (this.boundsMs[bucket] ?? Infinity)) bucket++;
    this.buckets[bucket] = (this.buckets[bucket] ?? 0) + count;
    this.count += count;
    this.totalMs += latencyMs * count;
  }
}

/** Request counts and latencies that an operator can reset, for a server or for one connection. */
export class RequestCounters {
  receivedCount = 0;
  completedCount = 0;
  minMs = 0;
  maxMs = 0;
  #totalMs = 0;

  get averageMs(): number {
    return this.completedCount === 0 ? 0 : this.#totalMs / this.completedCount;
  }

  recordLatency(latencyMs: number, count: number): void {
    if (this.completedCount === 0 || latencyMs < this.minMs) this.minMs = latencyMs;
    if (latencyMs > this.maxMs) this.maxMs = latencyMs;
    this.completedCount += count;
    this.#totalMs += latencyMs * count;
  }

  reset(): void {
    this.receivedCount = this.completedCount = this.minMs = this.maxMs = this.#totalMs = 0;
  }
}
