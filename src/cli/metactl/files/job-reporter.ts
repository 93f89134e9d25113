import { clearLine, cursorTo } from "node:readline";
import { MetaError } from "../../../common/errors.ts";
import { escapeControlCharacters } from "../../../common/printable.ts";
import type { ProgressCallback } from "../../../offline/progress.ts";
import { getSignalExitCode } from "../../signals.ts";

const PROGRESS_INTERVAL_MS = 200;

/** Reports the progress, warnings and detected corruption of a long-running command on stderr. */
export class JobReporter {
  corruptionCount = 0;
  #isProgressEnabled = process.stderr.isTTY;
  #isProgressVisible = false;
  #lastProgressAtMs = performance.now();

  readonly reportProgress: ProgressCallback = (label, count) => {
    if (!this.#isProgressEnabled || performance.now() - this.#lastProgressAtMs < PROGRESS_INTERVAL_MS) return;
    this.clearProgress();
    process.stderr.write(`${count.toLocaleString("en-US")} ${label}`);
    [this.#isProgressVisible, this.#lastProgressAtMs] = [true, performance.now()];
  };

  readonly reportCorruption = (error: MetaError): void => {
    this.corruptionCount++;
    this.printMessage(`damage: ${error.message}`);
  };

  /** Disables the progress line if stdout is a terminal, where the command's output would be mixed with it. */
  disableProgressOnTerminal(): void {
    if (!process.stdout.isTTY) return;
    this.clearProgress();
    this.#isProgressEnabled = false;
  }

  printMessage(text: string): void {
    this.clearProgress();
    process.stderr.write(`${escapeControlCharacters(text)}\n`);
  }

  throwIfCorrupt(): void {
    if (this.corruptionCount > 0)
      throw new MetaError("DATA_DAMAGED", "the data is damaged, as reported above.");
  }

  clearProgress(): void {
    if (!this.#isProgressVisible) return;
    this.#isProgressVisible = false;
    cursorTo(process.stderr, 0);
    clearLine(process.stderr, 0);
  }
}

export async function runJob(callback: (job: JobReporter) => Promise<void>): Promise<void> {
  const job = new JobReporter();
  // `process.exit` runs the exit hooks that remove temporary directories and partial files. The default handler does
  // not.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.once(signal, () => process.exit(getSignalExitCode(signal)));
  }
  try {
    await callback(job);
  } finally {
    job.clearProgress();
  }
}
