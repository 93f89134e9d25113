import { MetaError } from "../../../src/common/errors.ts";
import type { Row, RowChange, RowView } from "../../../src/kv/mvcc/row-store.ts";
import { TABLE } from "../../../src/kv/tables/row-keys.ts";
import { parseSummaryRow } from "../../../src/kv/tables/summary.ts";
import type { Checkpoint, Snapshot, StagedState, StateStore } from "../../../src/node/interfaces/disk.ts";
import type { OpenDirectory } from "./fake-disk.ts";
import { getEntry } from "./directory.ts";

/** Small, so that a scan or a snapshot of a few dozen rows spans several event loop iterations. */
const ROWS_PER_BATCH = 8;

export class FakeStateStore implements StateStore {
  checkpoint: Checkpoint;
  readonly #context: OpenDirectory;
  #isWriting = false;
  #installCount = 0;

  constructor(context: OpenDirectory) {
    this.#context = context;
    this.checkpoint = context.directory.checkpoint;
  }

  get(key: string): Buffer | undefined {
    return this.#context.directory.rows.get(key);
  }

  openView(): RowView {
    const { rows } = this.#context.directory;
    const installCount = this.#installCount;
    const sleep = () => this.#context.sleep();
    const checkNotReplaced = () => {
      if (installCount !== this.#installCount)
        throw new MetaError("UNAVAILABLE", "a snapshot replaced the state");
    };
    return {
      get: (key) => {
        checkNotReplaced();
        return rows.get(key);
      },
      async *scan(start, end) {
        const matchingRows = [...rows].filter(([key]) => key >= start && key < end);
        matchingRows.sort(([a], [b]) => (a < b ? -1 : 1));
        do {
          await sleep();
          checkNotReplaced();
          if (matchingRows.length > 0) yield matchingRows.splice(0, ROWS_PER_BATCH) as Row[];
        } while (matchingRows.length > 0);
      },
      close: () => Promise.resolve(),
    };
  }

  snapshot(): Snapshot {
    const view = this.openView();
    return {
      checkpoint: this.#context.directory.checkpoint,
      rows: view.scan("", "\u0100"),
      close: view.close,
    };
  }

  write(changes: Iterable<RowChange>, checkpoint: Checkpoint): Promise<void> {
    const { directory } = this.#context;
    const { applied } = checkpoint;
    this.#context.checkContract(
      applied.index === this.checkpoint.applied.index ||
        getEntry(directory, applied.index)?.term === applied.term,
      "stores a state whose applied entry is not in the durable log",
    );
    return this.#write(`state at ${applied.index}`, checkpoint, () => {
      // Iterate over `changes` late, because the real store reads them while later entries are being applied.
      const rows = new Map(directory.rows);
      for (const [key, value] of changes) {
        if (value) rows.set(key, Buffer.from(value));
        else rows.delete(key);
      }
      directory.rows = rows;
    });
  }

  async stage(snapshot: Snapshot): Promise<StagedState> {
    const { checkpoint } = snapshot;
    const rows = new Map<string, Buffer>();
    for await (const batch of snapshot.rows) for (const [key, value] of batch) rows.set(key, value);
    await this.#context.write("staged snapshot", () => undefined);
    return {
      install: () =>
        this.#write(`snapshot install at ${checkpoint.applied.index}`, checkpoint, () => {
          this.#context.directory.rows = rows;
          this.#installCount++;
        }),
      discard: () => this.#context.sleep(),
    };
  }

  async #write(label: string, checkpoint: Checkpoint, persistRows: () => void): Promise<void> {
    this.#context.checkContract(!this.#isWriting, "starts a state write while another is in flight");
    this.#context.checkContract(
      checkpoint.applied.index >= this.checkpoint.applied.index,
      "stores a state with a lower applied index",
    );
    this.#isWriting = true;
    const persist = () => {
      persistRows();
      const { rows, markedClusterVersion } = this.#context.directory;
      const summaryRow = rows.get(TABLE.summary);
      const isMarked = !summaryRow || parseSummaryRow(summaryRow).clusterVersion <= markedClusterVersion;
      this.#context.checkContract(isMarked, "stores a state before the marker of its cluster version");
      this.#context.directory.checkpoint = checkpoint;
    };
    await this.#context.write(label, persist, true);
    this.checkpoint = checkpoint;
    this.#isWriting = false;
  }
}
