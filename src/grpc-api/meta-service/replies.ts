import { assertDefined } from "../../common/assert.ts";
import type { Operation } from "../../protocol/commands.ts";
import { keyToText } from "../../protocol/key.ts";
import type { KvRecord, OperationResult } from "../../protocol/results.ts";

// Converts operation results to the messages of proto/meta.proto.

export function toSeqV(record: KvRecord | undefined): object | undefined {
  if (!record) return undefined;
  const { seq, value, expireAt, proposedAtMs } = record;
  const hasMeta = expireAt !== undefined || proposedAtMs !== undefined;
  const meta = hasMeta ? { expire_at: expireAt?.toString(), proposed_at_ms: proposedAtMs } : undefined;
  return { seq, data: value, meta };
}

export function toResponses(operations: readonly Operation[], results: readonly OperationResult[]): object[] {
  return results.map((result, index) => toResponse(assertDefined(operations[index], "an operation"), result));
}

function toResponse(operation: Operation, result: OperationResult): object {
  const key = keyToText((result.kind === "put" ? result.key : undefined) ?? operation.key);
  switch (result.kind) {
    case "get":
      return { get: { key, value: toSeqV(result.record) } };
    case "put":
      return { put: { key, prev_value: toSeqV(result.previous), current: toSeqV(result.current) } };
    case "delete":
      return { delete: { key, success: result.applied, prev_value: toSeqV(result.previous) } };
    case "deletePrefix":
      return { delete_by_prefix: { prefix: key, count: result.count } };
    case "increment":
      return {
        fetch_increase_u64: {
          key,
          before_seq: result.beforeSeq,
          before: result.before.toString(),
          after_seq: result.afterSeq,
          after: result.after.toString(),
        },
      };
  }
}
