import type { LogId } from "./log-id.ts";
import type { Membership } from "./membership.ts";

export type { LogId };

/** The position before the first entry. */
export const LOG_START: LogId = { term: 0, index: 0 };

export interface Entry extends LogId {
  /** Opaque to Raft. */
  readonly payload: Buffer;
  readonly membership?: Membership | undefined;
}

/** Positive if a log that ends at `a` is more up to date than a log that ends at `b`. */
export function compareLogIds(a: LogId, b: LogId): number {
  return a.term - b.term || a.index - b.index;
}
