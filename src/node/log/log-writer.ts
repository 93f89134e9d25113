import type { Clock } from "../../common/clock.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { Timings } from "../interfaces/environment.ts";
import type { Scheduler } from "../scheduler.ts";

export interface LogWriterDependencies {
  readonly raft: RaftHandle<"onEntriesSaved" | "takeUnstableEntries">;
  readonly scheduler: Pick<Scheduler, "onResolved" | "runWithImmediateIteration" | "wake">;
  readonly disk: Pick<Disk, "log">;
  readonly clock: Clock;
  readonly timings: Timings;
}

/** Writes the log, one write at a time. All entries that are appended during a write share the next write and fsync. */
export class LogWriter {
  readonly #dependencies: LogWriterDependencies;
  #busySinceMs: number | undefined;
  readonly #exclusiveTasks: (() => Promise<void>)[] = [];
  #savedCommit: number;

  constructor(dependencies: LogWriterDependencies) {
    this.#dependencies = dependencies;
    this.#savedCommit = dependencies.raft.log.commit;
  }

  get isIdle(): boolean {
    return this.#busySinceMs === undefined;
  }

  /** The elapsed time of the write in flight, or 0. */
  get busyMs(): number {
    return this.#busySinceMs === undefined ? 0 : this.#dependencies.clock.monotonicMs() - this.#busySinceMs;
  }

  writeNext(): void {
    if (!this.isIdle) return;
    const { raft, disk, timings } = this.#dependencies;
    const exclusiveTask = this.#exclusiveTasks.shift();
    if (exclusiveTask) return this.#trackWrite(exclusiveTask());
    const entries = raft.takeUnstableEntries();
    if (entries.length > 0) {
      this.#savedCommit = raft.log.commit;
      this.#trackWrite(disk.log.append(entries, this.#savedCommit), () => {
        timings.recordLogSync(this.busyMs);
        raft.onEntriesSaved();
      });
    } else if (this.#savedCommit < raft.log.committedMembership.version && this.#hasUnsavedCommit()) {
      // At the next start, the committed membership determines whether this node has joined.
      this.#trackWrite(this.#writeCommit());
    }
  }

  /** The commit index is normally written with entries, so an idle log needs a separate write. */
  saveCommitIndex(): Promise<void> {
    return this.runExclusively(() => (this.#hasUnsavedCommit() ? this.#writeCommit() : Promise.resolve()));
  }

  /** Runs `write` when no other write is in flight. */
  runExclusively(write: () => Promise<void>): Promise<void> {
    this.#dependencies.scheduler.wake();
    return new Promise((resolve) => this.#exclusiveTasks.push(() => write().then(resolve)));
  }

  #hasUnsavedCommit(): boolean {
    const { commit, durable } = this.#dependencies.raft.log;
    return this.#savedCommit < Math.min(commit, durable);
  }

  #writeCommit(): Promise<void> {
    const { raft, disk } = this.#dependencies;
    this.#savedCommit = Math.min(raft.log.commit, raft.log.durable);
    return disk.log.append([], this.#savedCommit);
  }

  #trackWrite(write: Promise<void>, onDone?: () => void): void {
    this.#busySinceMs = this.#dependencies.clock.monotonicMs();
    const { scheduler } = this.#dependencies;
    const finishWrite = (): void => {
      onDone?.();
      this.#busySinceMs = undefined;
    };
    scheduler.onResolved(write, () => scheduler.runWithImmediateIteration(finishWrite));
  }
}
