import type { Vote } from "../../node/interfaces/disk.ts";
import { compareLogIds, type LogId } from "../../raft/entry.ts";
import type { Paths } from "./layout.ts";
import { type VoteFile, writeVote } from "./metadata-files.ts";
import { WriteQueue } from "../write-queue.ts";

/** Stores the vote and the log's high-water mark in one file, independently of LevelDB. */
export class VoteStore {
  readonly #paths: Paths;
  readonly #writes: WriteQueue;
  #saved: VoteFile;

  constructor(paths: Paths, saved: VoteFile) {
    this.#paths = paths;
    this.#saved = saved;
    this.#writes = new WriteQueue(paths.vote);
  }

  get vote(): Vote {
    return { term: this.#saved.term, votedFor: this.#saved.votedFor };
  }

  saveVote({ term, votedFor }: Vote): Promise<void> {
    return this.#writes.run(() => this.#save({ ...this.#saved, term, votedFor }));
  }

  saveHighWaterMark(last: LogId): Promise<void> {
    return this.#writes.run(async () => {
      if (compareLogIds(last, this.#saved.highWaterMark) === 0) return;
      await this.#save({ ...this.#saved, highWaterMark: last });
    });
  }

  async #save(file: VoteFile): Promise<void> {
    await writeVote(this.#paths, file);
    this.#saved = file;
  }
}
