import type { ErrorCode } from "../common/errors.ts";
import type { Key } from "./key.ts";

export interface KvRecord {
  readonly seq: number;
  readonly value: Buffer;
  /** Stored as the client sent it, in ms or seconds. */
  readonly expireAt?: bigint | undefined;
  /** May be absent in imported records. */
  readonly proposedAtMs?: number | undefined;
  readonly lease?: number | undefined;
}

export interface KeyedRecord {
  readonly key: Key;
  readonly record: KvRecord;
}

/** `previous` and `current` are set only if the transaction has `withRecords`. */
export type OperationResult =
  | { kind: "get"; record?: KvRecord | undefined }
  /** `seq` is the key's seq after the operation. `key` is set only by a sequential put, to the generated key. */
  | {
      kind: "put";
      applied: boolean;
      seq: number;
      key?: Key | undefined;
      previous?: KvRecord | undefined;
      current?: KvRecord | undefined;
    }
  | { kind: "delete"; applied: boolean; previous?: KvRecord | undefined }
  | { kind: "deletePrefix"; count: number }
  | { kind: "increment"; beforeSeq: number; before: bigint; afterSeq: number; after: bigint };

export type CommandResult =
  /** `branch` is absent if no predicate was true. */
  | { kind: "transaction"; branch?: number | undefined; results: OperationResult[] }
  | { kind: "session"; session: number }
  | { kind: "lease"; lease: number; ttlMs: number }
  /**
   * `ticket` identifies the request, and is absent if no permit was free and `wait` was false. `token` is set if
   * granted.
   */
  | { kind: "acquire"; ticket?: number | undefined; token?: number | undefined }
  | { kind: "done" }
  | Refusal;

/** The result of a rejected command, which changed nothing. */
export interface Refusal {
  readonly kind: "refused";
  readonly code: ErrorCode;
  readonly message: string;
  /** Present if the state machine rejected the command. `message` is rendered from it. */
  readonly reason?: { readonly id: string; readonly arguments: readonly number[] } | undefined;
}

/** `previous` is absent on a create, and `current` on a delete. */
export interface Change {
  readonly key: Key;
  readonly previous: KvRecord | undefined;
  readonly current: KvRecord | undefined;
}
