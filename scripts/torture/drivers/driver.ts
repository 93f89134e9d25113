import type { Transaction, TransactionResult } from "../history.ts";

export type Change = { readonly key: string; readonly value: string } | "resync";

/** One client of either gRPC service. A call that throws a `MetaError` had no effect, unless it is OUTCOME_UNKNOWN. */
export interface Driver {
  readonly name: string;
  /** A `transaction` without writes uses the read path. */
  transact(transaction: Transaction): Promise<TransactionResult>;
  increment(counterKey: string, receiptKey: string): Promise<number>;
  /** Yields "resync" first, and continues across outages until `close` is called. */
  watch(directory: string): AsyncIterable<Change>;
  close(): Promise<void>;
}

export function zipValues(keys: readonly string[], values: readonly (Buffer | undefined)[]) {
  return Object.fromEntries(keys.map((key, index) => [key, values[index]?.toString() ?? null]));
}
