import type { Row } from "../kv/mvcc/row-store.ts";
import type { Snapshot } from "../node/interfaces/disk.ts";

/** Called frequently with the progress of a long job, such as ("rows checked", 12000). */
export type ProgressCallback = (label: string, count: number) => void;

export function withProgress(snapshot: Snapshot, label: string, onProgress: ProgressCallback): Snapshot {
  async function* countRows(): AsyncGenerator<Row[]> {
    let count = 0;
    for await (const batch of snapshot.rows) {
      onProgress(label, (count += batch.length));
      yield batch;
    }
  }
  return { checkpoint: snapshot.checkpoint, rows: countRows(), close: () => snapshot.close() };
}
