/**
 * An open LevelDB directory cannot be renamed, and reads must continue during a snapshot install. Each state therefore
 * has a numbered directory (a generation), and the file `generation` names the current one.
 */
import { join } from "node:path";
import { MetaError, getErrorMessage } from "../../common/errors.ts";
import { nonNegativeIntegerSchema } from "../../common/json-codec.ts";
import type { Logger } from "../../common/logger.ts";
import type { RowChange, RowView } from "../../kv/mvcc/row-store.ts";
import type { Checkpoint, Snapshot, StagedState, StateStore } from "../../node/interfaces/disk.ts";
import { listDirectory, removeTree } from "../files.ts";
import { readChecksummedFile, writeChecksummedFile } from "../checksummed-json.ts";
import { StateDatabase } from "./state-database.ts";
import { WriteQueue } from "../write-queue.ts";

const GENERATION_FILE = "generation";
export const FIRST_GENERATION = 1;

export function getGenerationDirectory(stateDirectory: string, generation: number): string {
  return join(stateDirectory, String(generation));
}

export function readGeneration(stateDirectory: string): Promise<number> {
  return readChecksummedFile(join(stateDirectory, GENERATION_FILE), nonNegativeIntegerSchema);
}

/** The fallback for a corrupt `generation` file. A newer generation may be a partly copied snapshot. */
export async function findOldestGeneration(stateDirectory: string): Promise<number> {
  const generations = (await listDirectory(stateDirectory)).map(Number).filter(Number.isInteger);
  return generations.length > 0 ? Math.min(...generations) : FIRST_GENERATION;
}

export async function createState(stateDirectory: string, snapshot: Snapshot, logger: Logger): Promise<void> {
  const state = await StateDatabase.createFromSnapshot(
    snapshot,
    getGenerationDirectory(stateDirectory, FIRST_GENERATION),
    logger,
  );
  await state.close();
  await writeChecksummedFile(
    join(stateDirectory, GENERATION_FILE),
    nonNegativeIntegerSchema,
    FIRST_GENERATION,
  );
}

/** Removes the staged or replaced generations that a crash left behind. */
export async function removeOtherGenerations(stateDirectory: string, generation: number): Promise<void> {
  for (const name of await listDirectory(stateDirectory)) {
    if (/^\d+/.test(name) && name !== String(generation)) await removeTree(join(stateDirectory, name));
  }
}

export class LevelStateStore implements StateStore {
  readonly #directory: string;
  readonly #logger: Logger;
  readonly #writes: WriteQueue;
  readonly #staged = new Set<StateDatabase>();
  #current: StateDatabase;
  #lastGeneration: number;
  #pendingRemovals: Promise<unknown> | undefined;
  #closed = false;

  constructor(directory: string, generation: number, current: StateDatabase, logger: Logger) {
    this.#directory = directory;
    this.#lastGeneration = generation;
    this.#current = current;
    this.#logger = logger;
    this.#writes = new WriteQueue(directory);
  }

  get checkpoint(): Checkpoint {
    return this.#current.head.checkpoint;
  }

  get(key: string): Buffer | undefined {
    return this.#current.get(key);
  }

  openView(): RowView {
    return this.#current.openView();
  }

  snapshot(): Snapshot {
    return this.#current.snapshot();
  }

  write(changes: Iterable<RowChange>, checkpoint: Checkpoint): Promise<void> {
    return this.#writes.run(() => this.#current.write(changes, checkpoint));
  }

  async stage(snapshot: Snapshot): Promise<StagedState> {
    // The timestamp prevents reuse of a generation, even if the directory is reopened while an aborted copy is still
    // removing its files.
    const generation = (this.#lastGeneration = Math.max(this.#lastGeneration + 1, Date.now()));
    const staged = await StateDatabase.createFromSnapshot(
      snapshot,
      getGenerationDirectory(this.#directory, generation),
      this.#logger,
    );
    if (this.#closed) {
      await staged.destroy();
      throw new MetaError(
        "UNAVAILABLE",
        "the data directory was closed while a snapshot was copied into it.",
      );
    }
    this.#staged.add(staged);
    return {
      install: () => this.#writes.run(() => this.#install(staged, generation)),
      discard: async () => {
        if (this.#staged.delete(staged)) await staged.destroy();
      },
    };
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#writes.waitUntilDrained();
    await this.#pendingRemovals;
    for (const state of [this.#current, ...this.#staged]) await state.close();
  }

  async #install(staged: StateDatabase, generation: number): Promise<void> {
    // `discard` must no longer remove `staged`: even a failed write may have made it the current generation.
    this.#staged.delete(staged);
    await writeChecksummedFile(join(this.#directory, GENERATION_FILE), nonNegativeIntegerSchema, generation);
    const replaced = this.#current;
    this.#current = staged;
    this.#destroyInBackground(replaced);
  }

  /** Not awaited, so that the caller of `install` resumes before any other code reads from the new state. */
  #destroyInBackground(replaced: StateDatabase): void {
    this.#pendingRemovals = Promise.all([this.#pendingRemovals, replaced.destroy()]).catch(
      (error: unknown) => {
        this.#logger.warn({ reason: getErrorMessage(error) }, "could not remove the replaced state");
      },
    );
  }
}
