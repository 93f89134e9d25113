import type { Timings } from "../../node/interfaces/environment.ts";
import { LatencyHistogram, RequestCounters } from "../../metrics/request-counters.ts";

/** Records the durations that the node reports. Outlives the node, so the counters survive an in-process restart. */
export class NodeTimings implements Timings {
  readonly logSync = new LatencyHistogram();
  readonly stateFlush = new LatencyHistogram();
  readonly commit = new LatencyHistogram();
  /** The log syncs since the last `srst`, for `mntr`. */
  readonly recentLogSyncs = new RequestCounters();

  recordLogSync(durationMs: number): void {
    this.logSync.record(durationMs, 1);
    this.recentLogSyncs.recordLatency(durationMs, 1);
  }

  recordStateFlush(durationMs: number): void {
    this.stateFlush.record(durationMs, 1);
  }

  recordCommit(durationMs: number): void {
    this.commit.record(durationMs, 1);
  }
}
