import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";

export interface FaultSettings {
  /** Maps a port that the node dials to the proxy port that it connects to instead. */
  readonly proxyPorts: Readonly<Record<number, number>>;
  /** Added to the wall clock. */
  readonly clockOffsetMs: number;
  /** "nearly full" reports no free space. "full" also fails every write. */
  readonly disk: "working" | "stalled" | "nearly full" | "full";
  /** Which writes stall or fail. "state" simulates a Raft log on a separate, healthy disk. */
  readonly diskPart: "all" | "state";
}

/** The network, clock and disk faults that preload.cjs injects into one node. They persist across restarts. */
export class FaultEnvironment {
  readonly #file: string;
  #settings: FaultSettings = { proxyPorts: {}, clockOffsetMs: 0, disk: "working", diskPart: "all" };

  constructor(directory: string) {
    this.#file = join(directory, "fault-settings.json");
    this.update({});
  }

  get processEnv(): NodeJS.ProcessEnv {
    const preload = JSON.stringify(join(import.meta.dirname, "preload.cjs"));
    return { NODE_OPTIONS: `--require=${preload}`, FAULT_SETTINGS_FILE: this.#file };
  }

  update(patch: Partial<FaultSettings>): void {
    this.#settings = { ...this.#settings, ...patch };
    writeFileSync(`${this.#file}.next`, JSON.stringify(this.#settings));
    renameSync(`${this.#file}.next`, this.#file);
  }
}
