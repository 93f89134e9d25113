import type { RaftHandle } from "../../raft/raft.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { Scheduler } from "../scheduler.ts";
import type { LogWriter } from "./log-writer.ts";

/** The number of marks per `keepLogBytes` of log. */
const MARK_COUNT = 4;
/** Reclaiming space rewrites the retained entries, so a purge must free at least this multiple of `keepLogBytes`. */
const PURGE_RATIO = 2;

interface Mark {
  readonly index: number;
  /** The cumulative size of the entries through `index`, from an arbitrary origin. */
  readonly offset: number;
}

export interface LogRetentionDependencies {
  readonly raft: RaftHandle<"compactLog">;
  readonly scheduler: Pick<Scheduler, "onResolved">;
  readonly disk: Pick<Disk, "log" | "state">;
  readonly settings: Pick<NodeSettings, "catchUpLogBytes" | "keepLogBytes">;
  readonly logWriter: Pick<LogWriter, "runExclusively">;
}

/** Decides how much of the log to keep, and purges the rest. */
export class LogRetention {
  readonly #dependencies: LogRetentionDependencies;
  #marks: Mark[] = [];
  #end: Mark;
  #purgedOffset = 0;
  #isPurging = false;

  constructor(dependencies: LogRetentionDependencies) {
    this.#dependencies = dependencies;
    const { purged, lastIndex } = dependencies.raft.log;
    const { bytes } = dependencies.disk.log;
    this.#end = { index: lastIndex, offset: bytes };
    // Only the total size of the stored entries is known, so assume that they are equally large.
    for (let step = 1; step <= MARK_COUNT; step++) {
      const index = purged.index + Math.floor(((lastIndex - purged.index) * step) / MARK_COUNT);
      this.#marks.push({ index, offset: (bytes * step) / MARK_COUNT });
    }
  }

  onEntryApplied(index: number, bytes: number): void {
    if (index <= this.#end.index) return;
    this.#end = { index, offset: this.#end.offset + bytes };
    const sinceMark = this.#end.offset - (this.#marks.at(-1)?.offset ?? 0);
    if (sinceMark * MARK_COUNT >= this.#dependencies.settings.keepLogBytes) this.#marks.push(this.#end);
  }

  /** Purges only flushed entries. Retains the entries that an active follower needs, up to `catchUpLogBytes`. */
  purgeIfDue(): void {
    if (this.#isPurging) return;
    const { raft, disk, settings, scheduler } = this.#dependencies;
    const flushed = disk.state.checkpoint.applied.index;
    const replicated = raft.leaderStatus?.replicatedThrough ?? Infinity;
    const mark = this.#marks.findLast(({ index, offset }) => {
      const keptBytes = this.#end.offset - offset;
      const isNeededByFollower = index > replicated && keptBytes < settings.catchUpLogBytes;
      return index <= flushed && keptBytes >= settings.keepLogBytes && !isNeededByFollower;
    });
    if (!mark || mark.offset - this.#purgedOffset < PURGE_RATIO * settings.keepLogBytes) return;
    this.#purgedOffset = mark.offset;
    this.#marks = this.#marks.filter(({ index }) => index >= mark.index);
    if (mark.index <= raft.log.purged.index) return;
    raft.compactLog(mark.index);
    const { purged } = raft.log;
    this.#isPurging = true;
    scheduler.onResolved(
      this.#dependencies.logWriter.runExclusively(() => disk.log.purge(purged)),
      () => (this.#isPurging = false),
    );
  }
}
