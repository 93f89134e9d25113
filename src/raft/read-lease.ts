/**
 * With `read_mode = "lease"`, each heartbeat asks its receiver for a promise: for `PROMISE_MS` after the heartbeat
 * arrives, the receiver neither votes nor campaigns. While a quorum's promises are in force, no other leader can be
 * elected, so the leader may serve reads without a heartbeat round.
 *
 * The durations are constants, not settings, so that safety does not depend on members having the same config. Promises
 * are not persisted, so a restarted member acts as if it had made one at start-up.
 */
export const PROMISE_MS = 250;

/**
 * The leader measures the lease from before it sent the heartbeat, and for less than `PROMISE_MS`. Reads are therefore
 * linearizable unless a follower's monotonic clock runs over 25% faster than the leader's.
 */
export const LEASE_MS = 200;
