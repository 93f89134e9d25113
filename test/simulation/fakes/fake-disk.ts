import type { Disk, Identity, QuarantineReason, Vote } from "../../../src/node/interfaces/disk.ts";
import type { Entry } from "../../../src/raft/entry.ts";
import { isSameNode } from "../../../src/raft/membership.ts";
import { type Drive, TOTAL_BYTES } from "./drive.ts";
import { FakeLogStore } from "./fake-log-store.ts";
import type { FakeProcess } from "./fake-process.ts";
import { FakeStateStore } from "./fake-state-store.ts";
import { createEmptyDirectory, type Directory, logContainsAppliedEntry, resetLog } from "./directory.ts";

/** The context that the log store and the state store of one open directory share. */
export interface OpenDirectory {
  readonly directory: Directory;
  write(label: string, persist: () => void, mayPersistEarly?: boolean): Promise<void>;
  /** Waits for the latency of a disk read. */
  sleep(): Promise<void>;
  checkContract(condition: boolean, violationMessage: string): asserts condition;
  onAppended(entries: readonly Entry[]): void;
}

/** The machine that stores a directory. */
export interface DirectoryHost {
  readonly drive: Drive;
  directory: Directory;
  onAppended(entries: readonly Entry[]): void;
}

export class FakeDisk implements Disk {
  quarantineReason: QuarantineReason | undefined;
  readonly log: FakeLogStore;
  readonly state: FakeStateStore;
  readonly #host: DirectoryHost;
  readonly #process: FakeProcess;
  readonly #context: OpenDirectory;
  #lastSave: Promise<void> = Promise.resolve();

  /** `newIncarnation` is used only if the directory is quarantined. */
  constructor(host: DirectoryHost, process: FakeProcess, newIncarnation: string) {
    const { drive, directory: stored } = host;
    this.#host = host;
    this.#process = process;
    this.quarantineReason = stored.quarantineReason;
    const directory = stored.quarantineReason
      ? createEmptyDirectory({ ...stored.identity, incarnation: newIncarnation }, stored.localMetadata)
      : stored;
    drive.checkContract(
      directory.purged.index <= directory.checkpoint.applied.index,
      "purged the log beyond the applied index of the stored state",
    );
    if (!logContainsAppliedEntry(directory)) resetLog(directory, directory.checkpoint.applied);
    this.#context = {
      directory,
      write: (label, persist, mayPersistEarly) => {
        this.#context.checkContract(!this.quarantineReason, `writes ${label} to a quarantined directory`);
        return drive.write(process, label, persist, mayPersistEarly);
      },
      sleep: () => process.sleep(0.1),
      checkContract: (condition, violationMessage) =>
        drive.checkContract(condition || !process.alive, violationMessage),
      onAppended: (entries) => host.onAppended(entries),
    };
    this.log = new FakeLogStore(this.#context);
    this.state = new FakeStateStore(this.#context);
  }

  get identity(): Identity {
    return this.#context.directory.identity;
  }

  get vote(): Vote {
    return this.#context.directory.vote;
  }

  get localMetadata(): string {
    return this.#context.directory.localMetadata;
  }

  saveClusterId(clusterId: string): Promise<void> {
    return this.#save(
      "cluster id",
      (directory) => (directory.identity = { ...directory.identity, clusterId }),
    );
  }

  saveVote(vote: Vote): Promise<void> {
    return this.#save(`vote ${vote.votedFor?.id ?? "-"}@${vote.term}`, (directory) => {
      const { term, votedFor } = directory.vote;
      const keepsVote = !votedFor || (vote.votedFor !== undefined && isSameNode(votedFor, vote.votedFor));
      this.#context.checkContract(
        vote.term > term || (vote.term === term && keepsVote),
        "lowers its term, or changes its vote within a term",
      );
      directory.vote = vote;
    });
  }

  saveLocalMetadata(localMetadata: string): Promise<void> {
    return this.#save(
      `local metadata ${localMetadata}`,
      (directory) => (directory.localMetadata = localMetadata),
    );
  }

  saveClusterVersion(version: number): Promise<void> {
    return this.#save(
      `cluster version ${version}`,
      (directory) => (directory.markedClusterVersion = version),
    );
  }

  /** The high-water mark only detects corruption, which the simulator reports directly through `quarantineReason`. */
  saveHighWaterMark(): Promise<void> {
    return this.#save("high-water mark", () => undefined);
  }

  markQuarantined(quarantineReason: QuarantineReason): Promise<void> {
    return this.#save(
      `quarantine marker: ${quarantineReason.reason}`,
      (directory) => (directory.quarantineReason = quarantineReason),
    );
  }

  async reinitialize(): Promise<string> {
    this.#context.checkContract(
      this.quarantineReason !== undefined,
      "reinitializes a directory that is not quarantined",
    );
    await this.#host.drive.write(
      this.#process,
      "reinitialized directory",
      () => (this.#host.directory = this.#context.directory),
    );
    this.quarantineReason = undefined;
    return "set-aside";
  }

  async getDiskSpace(): Promise<{ freeBytes: number; totalBytes: number }> {
    await this.#context.sleep();
    return { freeBytes: this.#host.drive.freeBytes, totalBytes: TOTAL_BYTES };
  }

  /** Serializes the writes of the metadata files. */
  #save(label: string, persist: (directory: Directory) => unknown): Promise<void> {
    return (this.#lastSave = this.#lastSave.then(() =>
      this.#context.write(label, () => void persist(this.#context.directory)),
    ));
  }
}
