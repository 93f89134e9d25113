/** The stores that a quarantined directory exposes until it is reinitialized. */
import type { LogStore, StateStore } from "../../node/interfaces/disk.ts";
import { LOG_START } from "../../raft/entry.ts";
import { corruptionError } from "../errors.ts";
import { createEmptyStoredLog } from "../log/log-store.ts";
import { createEmptySnapshot } from "./create-directory.ts";

export function rejectWrite(): never {
  throw new Error(
    "assertion failed: a quarantined data directory was written to before it was reinitialized",
  );
}

export const EMPTY_LOG: LogStore = {
  stored: createEmptyStoredLog(LOG_START),
  bytes: 0,
  read(index) {
    throw corruptionError(`log entry ${index} is missing`);
  },
  append: rejectWrite,
  purge: rejectWrite,
  reset: rejectWrite,
};

export const EMPTY_STATE: StateStore = {
  checkpoint: createEmptySnapshot().checkpoint,
  get: () => undefined,
  openView: () => ({
    get: () => undefined,
    scan: () => createEmptySnapshot().rows,
    close: () => Promise.resolve(),
  }),
  snapshot: createEmptySnapshot,
  write: rejectWrite,
  stage: rejectWrite,
};
