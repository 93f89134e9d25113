import { recordToJson } from "../../databend/json.ts";
import { formatBytes } from "./output.ts";

/** A record as the client port sends it. */
export interface SeqV {
  readonly seq: bigint;
  readonly data: Buffer;
  readonly meta?: { readonly expire_at?: bigint; readonly proposed_at_ms?: bigint };
}

export function seqVToJson(record: SeqV | undefined): string {
  const proposedAtMs = record?.meta?.proposed_at_ms;
  return recordToJson(
    record && {
      seq: Number(record.seq),
      value: record.data,
      expireAt: record.meta?.expire_at,
      proposedAtMs: proposedAtMs === undefined ? undefined : Number(proposedAtMs),
    },
  );
}

export function seqVToText(record: SeqV | undefined): string {
  if (!record) return "None";
  const expireAt = record.meta?.expire_at;
  const meta = expireAt === undefined ? "" : `expire_at=${expireAt.toString()}`;
  return `(seq=${record.seq.toString()} [${meta}] ${formatBytes(record.data)})`;
}
