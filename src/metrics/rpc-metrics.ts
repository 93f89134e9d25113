import { status } from "@grpc/grpc-js";
import { LatencyHistogram } from "./request-counters.ts";

export interface RpcSeries {
  /** The full name, such as `meta.MetaService/KvReadV1`. */
  readonly method: string;
  /** The name of the gRPC status, such as `OK`. */
  readonly status: string;
  readonly durations: LatencyHistogram;
}

/** The number and the durations of finished gRPC calls, by method and status. */
export class RpcMetrics {
  readonly #byMethod = new Map<string, Map<number, LatencyHistogram>>();

  /** Each `method` adds metric series, so it must not come from client input. */
  createRecorder(method: string): (code: number, durationMs: number) => void {
    const byStatus = this.#byMethod.getOrInsert(method, new Map());
    const createHistogram = () => new LatencyHistogram();
    return (code, durationMs) => byStatus.getOrInsertComputed(code, createHistogram).record(durationMs, 1);
  }

  listSeries(): RpcSeries[] {
    return [...this.#byMethod].flatMap(([method, byStatus]) =>
      [...byStatus].map(([code, durations]) => ({ method, status: status[code] ?? "UNKNOWN", durations })),
    );
  }
}
