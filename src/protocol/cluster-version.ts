/**
 * The cluster version selects the behaviour of the state machine. It is part of the replicated state, and the leader
 * raises it only when every member supports the new value. docs/upgrading.md lists what each version changes.
 */
export const FIRST_CLUSTER_VERSION = 1;

/** The highest cluster version that this release implements. */
export const MAX_CLUSTER_VERSION = 2;

export interface UpgradeOutcome {
  /** False if the cluster already had the highest version that its members support. */
  readonly changed: boolean;
  readonly cluster_version: number;
}
