import type { MetaError } from "../common/errors.ts";
import { toWriteError } from "./errors.ts";

/**
 * Runs writes serially, in order, and rejects every write after the first failure. LevelDB reorders concurrent writes,
 * and after a failed write it acknowledges writes that are lost at the next open.
 */
export class WriteQueue {
  readonly #path: string;
  #lastWrite: Promise<void> = Promise.resolve();
  #pendingCount = 0;
  #failure: MetaError | undefined;

  constructor(path: string) {
    this.#path = path;
  }

  /** If the queue is empty, `write` starts synchronously. `write` must not call `run`. */
  run(write: () => Promise<void>): Promise<void> {
    const attempt = async () => {
      try {
        if (this.#failure) throw this.#failure;
        await write();
      } catch (error) {
        throw (this.#failure ??= toWriteError(this.#path, error));
      } finally {
        this.#pendingCount--;
      }
    };
    return (this.#lastWrite =
      this.#pendingCount++ === 0 ? attempt() : this.#lastWrite.then(attempt, attempt));
  }

  async waitUntilDrained(): Promise<void> {
    await Promise.allSettled([this.#lastWrite]);
  }
}
