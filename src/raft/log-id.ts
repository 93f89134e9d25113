/** Identifies a log entry. It has its own file because `entry.ts` and `membership.ts` both depend on it. */
export interface LogId {
  readonly term: number;
  readonly index: number;
}
