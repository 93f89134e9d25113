import type { PeerMessage } from "../../../src/node/interfaces/network.ts";
import type { LogId } from "../../../src/raft/entry.ts";

export function formatLogId({ term, index }: LogId): string {
  return `${index}@${term}`;
}

/** Formats a message as one line of the trace. */
export function formatMessage({ kind, ...fields }: PeerMessage): string {
  const formatValue = (value: unknown): string => {
    if (Array.isArray(value)) return `[${value.map(formatValue).join(" ")}]`;
    if (Buffer.isBuffer(value)) return `${value.length}B`;
    if (isLogId(value)) return formatLogId(value) + ("membership" in value && value.membership ? "M" : "");
    return typeof value === "object" ? JSON.stringify(value) : String(value);
  };
  return [kind, ...Object.entries(fields).map(([name, value]) => `${name}=${formatValue(value)}`)].join(" ");
}

function isLogId(value: unknown): value is LogId {
  return typeof value === "object" && value !== null && "term" in value && "index" in value;
}
