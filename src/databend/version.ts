/** The databend-meta release whose protocol raft-meta implements. Its clients reject a server with an older version. */
export const DATABEND_VERSION = "260304.0.0";
export const MIN_CLIENT_VERSION = "1.2.676";

/** The binary metadata in which every call after the handshake carries its token. */
export const TOKEN_HEADER = "auth-token-bin";

/** A response header specific to raft-meta: the export or key layout comes from a member without quorum contact. */
export const UNCONFIRMED_HEADER = "meta-unconfirmed";

/** Sufficient for the largest value as a dump line, which uses up to four characters per byte. */
export const MAX_REPLY_BYTES = 256 * 1024 * 1024;

/** Encodes `version` in the numeric form that the handshake uses. */
export function encodeVersionNumber(version: string): bigint {
  return version.split(".").reduce((number, part) => number * 1000n + BigInt(part), 0n);
}
