import { MetaError } from "../../../src/common/errors.ts";
import { Violation } from "../checks/violation.ts";
import type { FakeProcess } from "./fake-process.ts";
import type { Simulation } from "./simulation.ts";

/** What happens to the writes that are in flight at a crash. With "either", each write is kept or lost at random. */
export type UnsyncedWriteOutcome = "lost" | "kept" | "either";

export const TOTAL_BYTES = 2 ** 40;
const SLOW_WRITE_MS = 300;

/** A machine's disk hardware: write latency, and the outcome of in-flight writes at a crash. */
export class Drive {
  latencyMs = 1;
  /** The probability that a write takes up to `SLOW_WRITE_MS`. */
  slowWriteProbability = 0;
  stalledUntilMs = 0;
  freeBytes = TOTAL_BYTES / 2;
  /** Called when a write starts, so that a test can inject a crash during that write. */
  onWrite: ((label: string) => void) | undefined;
  readonly #simulation: Simulation;
  readonly #name: string;
  readonly #inFlight = new Set<() => void>();

  constructor(simulation: Simulation, name: string) {
    this.#simulation = simulation;
    this.#name = name;
  }

  /**
   * `persist` makes the write durable atomically. With `mayPersistEarly`, readers may see the write long before the
   * returned promise resolves.
   */
  write(process: FakeProcess, label: string, persist: () => void, mayPersistEarly = false): Promise<void> {
    const { random } = this.#simulation;
    return new Promise((resolve, reject) => {
      if (!process.alive) return;
      if (this.freeBytes === 0) {
        const error = new MetaError("WRITE_FAILED", "no space left on device");
        return void process.schedule(this.latencyMs, () => reject(error));
      }
      this.#inFlight.add(persist);
      this.onWrite?.(label);
      const persistOnce = () => this.#inFlight.delete(persist) && persist();
      const completeWrite = () => {
        const stallMs = this.stalledUntilMs - this.#simulation.nowMs;
        if (stallMs > 0) return void process.schedule(Math.min(stallMs + 0.01, 200), completeWrite);
        this.#simulation.trace?.(`${this.#name} wrote ${label}`);
        persistOnce();
        resolve();
      };
      if (mayPersistEarly && random.drawBoolean(0.5)) process.schedule(0, persistOnce);
      const isSlow = random.drawBoolean(this.slowWriteProbability);
      process.schedule(
        isSlow ? random.logUniform(1, SLOW_WRITE_MS) : this.latencyMs * random.uniform(0.3, 2),
        completeWrite,
      );
    });
  }

  crash(unsynced: UnsyncedWriteOutcome): void {
    for (const persist of this.#inFlight) {
      const isKept =
        unsynced === "kept" || (unsynced === "either" && this.#simulation.random.drawBoolean(0.5));
      this.#simulation.countEvent(isKept ? "writes in flight kept" : "writes in flight lost");
      if (isKept) persist();
    }
    this.#inFlight.clear();
  }

  /** Fails the run with `DiskMisused` if the node violates a precondition of the `Disk` interface. */
  checkContract(condition: boolean, violationMessage: string): void {
    if (condition) return;
    const violation = new Violation("DiskMisused", `${this.#name}: ${violationMessage}`);
    this.#simulation.scheduler.abort(violation);
    throw violation;
  }
}
