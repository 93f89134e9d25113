export type Guarantee =
  | "ElectionSafety"
  | "LogMatching"
  | "LeaderCompleteness"
  | "CommittedEntryReplaced"
  | "PromiseNotDurable"
  | "StateDiverged"
  | "TimeWentBack"
  | "AcknowledgedWriteLost"
  | "RejectedWriteApplied"
  | "WriteAppliedTwice"
  | "WrongResult"
  | "StaleRead"
  | "CounterInexact"
  | "WatchBroken"
  | "LockOverlap"
  | "LeaseExpiredEarly"
  | "SecondCluster"
  | "SplitBrain"
  | "DiskMisused"
  | "NodeFailed"
  | "NoProgress";

/** A violated guarantee. The error's `name` is the name of the guarantee. */
export class Violation extends Error {
  constructor(guarantee: Guarantee, detail: string, options?: ErrorOptions) {
    super(detail, options);
    this.name = guarantee;
  }
}
