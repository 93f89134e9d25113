import type { LogStore, StoredLog } from "../../../src/node/interfaces/disk.ts";
import type { Entry, LogId } from "../../../src/raft/entry.ts";
import type { OpenDirectory } from "./fake-disk.ts";
import { getEntry, getLastLogId, resetLog } from "./directory.ts";

export class FakeLogStore implements LogStore {
  readonly #context: OpenDirectory;
  #isWriting = false;

  constructor(context: OpenDirectory) {
    this.#context = context;
  }

  get stored(): StoredLog {
    const { directory } = this.#context;
    const { purged, entries, commit } = directory;
    return {
      purged,
      lastIndex: getLastLogId(directory).index,
      termStarts: entries
        .filter((entry, offset) => entry.term !== entries[offset - 1]?.term)
        .map(({ term, index }) => ({ term, index })),
      memberships: entries.flatMap((entry) => entry.membership ?? []),
      commit,
    };
  }

  get bytes(): number {
    return this.#context.directory.entries.reduce((sum, entry) => sum + entry.payload.length, 0);
  }

  read(index: number): Entry {
    const entry = getEntry(this.#context.directory, index);
    this.#context.checkContract(entry !== undefined, `reads entry ${index}, which the log does not contain`);
    return entry;
  }

  append(entries: readonly Entry[], commit: number): Promise<void> {
    const { directory } = this.#context;
    const firstIndex = entries[0]?.index ?? getLastLogId(directory).index + 1;
    const keptCount = firstIndex - directory.purged.index - 1;
    this.#context.checkContract(
      keptCount >= 0 && keptCount <= directory.entries.length,
      "appends at an index outside the log",
    );
    this.#context.checkContract(
      firstIndex > directory.checkpoint.applied.index || !entries[0],
      "replaces an applied entry",
    );
    this.#context.checkContract(
      entries.every(
        (entry, offset) => entry.index === firstIndex + offset && entry.term <= directory.vote.term,
      ),
      "appends entries with a gap, or of a term that is not stored",
    );
    this.#context.checkContract(
      commit < firstIndex + entries.length,
      "records a commit index beyond the log",
    );
    return this.#write(`log append through ${firstIndex + entries.length - 1}`, false, () => {
      directory.entries = [...directory.entries.slice(0, keptCount), ...entries];
      directory.commit = commit;
      this.#context.onAppended(entries);
    });
  }

  purge(through: LogId): Promise<void> {
    const { directory } = this.#context;
    this.#context.checkContract(
      through.index <= directory.checkpoint.applied.index,
      "purges beyond the stored state",
    );
    this.#context.checkContract(
      getEntry(directory, through.index)?.term === through.term,
      "purges through an entry that is not in the log",
    );
    return this.#write(`log purge through ${through.index}`, true, () => {
      directory.entries = directory.entries.slice(through.index - directory.purged.index);
      directory.purged = through;
    });
  }

  reset(purged: LogId): Promise<void> {
    const { directory } = this.#context;
    this.#context.checkContract(
      purged.index === directory.checkpoint.applied.index,
      "resets the log to an index other than the applied index",
    );
    return this.#write(`log reset to ${purged.index}`, true, () => resetLog(directory, purged));
  }

  async #write(label: string, mayPersistEarly: boolean, persist: () => void): Promise<void> {
    this.#context.checkContract(!this.#isWriting, "starts a log write while another is in flight");
    this.#isWriting = true;
    await this.#context.write(label, persist, mayPersistEarly);
    this.#isWriting = false;
  }
}
