/** A background task that runs serially. All `request` calls during a run coalesce into one further run. */
export class CoalescingTask {
  readonly #task: () => Promise<void>;
  readonly #onError: (error: unknown) => void;
  #running: Promise<void> | undefined;
  #isRequested = false;
  isStopped = false;

  constructor(task: () => Promise<void>, onError: (error: unknown) => void) {
    this.#task = task;
    this.#onError = onError;
  }

  request(): void {
    if (this.isStopped) return;
    this.#isRequested = true;
    this.#running ??= this.#runWhileRequested();
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    await this.#running;
  }

  async #runWhileRequested(): Promise<void> {
    while (this.#isRequested && !this.isStopped) {
      this.#isRequested = false;
      await this.#task().catch(this.#onError);
    }
    this.#running = undefined;
  }
}
