const MAX_EXPIRY_IN_SECONDS = 100_000_000_000n;

/** Converts a record's `expireAt` to epoch ms. `expireAt` is stored as given: in ms if above 1e11, else in seconds. */
export function toExpiryMs(expireAt: bigint): bigint {
  return expireAt > MAX_EXPIRY_IN_SECONDS ? expireAt : expireAt * 1000n;
}

/** A record is still live during the millisecond of its expiry time. */
export function isExpired(expireAt: bigint | undefined, timeMs: number): boolean {
  return expireAt !== undefined && toExpiryMs(expireAt) < timeMs;
}
