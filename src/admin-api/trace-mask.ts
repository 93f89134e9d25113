import { MetaError } from "../common/errors.ts";
import { TRACE_BITS, type RequestKind } from "../metrics/request-stats.ts";

const REQUEST_KINDS = Object.keys(TRACE_BITS) as RequestKind[];

const MAX_MASK = 2 ** 31 - 1;

export function listTracedKinds(mask: number): RequestKind[] {
  return REQUEST_KINDS.filter((kind) => mask & TRACE_BITS[kind]);
}

/** Accepts a number, as ZooKeeper does, or a comma-separated list of request kinds. */
export function parseTraceMask(text: string | undefined): number {
  const tokens = (text ?? "")
    .toLowerCase()
    .split(",")
    .map((token) => token.trim());
  const bits = tokens.map((token) => {
    const kind = REQUEST_KINDS.find((candidate) => candidate === token);
    if (kind) return TRACE_BITS[kind];
    return /^(\d+|0x[\da-f]+)$/.test(token) ? Number(token) : Infinity;
  });
  if (bits.every((bit) => bit <= MAX_MASK)) return bits.reduce((mask, bit) => mask | bit);
  throw new MetaError(
    "INVALID_ARGUMENT",
    `traceMask must be a number up to ${MAX_MASK}, or a list of the kinds ${REQUEST_KINDS.join(",")}. ` +
      "0 stops tracing.",
  );
}
