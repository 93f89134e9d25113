/** Values by key. Null means that the key is absent. */
export type Values = Readonly<Record<string, string | null>>;

/**
 * Represents a read, write, compare-and-swap or multi-key transaction: reads `reads`, and then applies `writes` if the
 * state matches `expected`. Each key of `expected` is also in `reads`, and no value is ever written twice.
 */
export interface Transaction {
  readonly reads: readonly string[];
  readonly expected: Values;
  readonly writes: Values;
}

export interface TransactionResult {
  readonly succeeded: boolean;
  /** The values of `reads` before any write. */
  readonly values: Values;
}

export type Outcome<Result> =
  | { readonly kind: "completed"; readonly result: Result }
  /** The error guarantees that the call had no effect. */
  | { readonly kind: "rejected"; readonly error: string }
  /** The call may take effect at any time after `startMs`, or never. */
  | { readonly kind: "unknown"; readonly error: string };

/** All times come from the monotonic clock of the one process that runs the clients. */
export interface Call<Request, Result> {
  readonly client: string;
  readonly startMs: number;
  readonly endMs: number;
  readonly request: Request;
  readonly outcome: Outcome<Result>;
}

export type TransactionCall = Call<Transaction, TransactionResult>;

/** Adds 1 to the counter and atomically stores a receipt: the unique key in `request`. */
export type IncrementCall = Call<string, number>;

export type WatchObservation =
  | { readonly kind: "resync" }
  | { readonly kind: "receipt"; readonly key: string }
  | { readonly kind: "total"; readonly total: number };

/** An interval in which the client library reported the lock as held. */
export interface LockHold {
  readonly client: string;
  readonly token: number;
  readonly fromMs: number;
  readonly untilMs: number;
}

export interface Counter {
  readonly total: number;
  readonly receipts: readonly string[];
}

/** The observations of all clients in one round. */
export interface History {
  /** No key is used in two groups, so each can be checked by itself. */
  readonly callGroups: TransactionCall[][];
  readonly increments: IncrementCall[];
  /** Read after the last increment has completed. */
  counter: Counter;
  /** The events of each client's watch on the counter, by client name. */
  readonly watches: Record<string, WatchObservation[]>;
  readonly lockHolds: LockHold[];
}

export function createEmptyHistory(): History {
  return { callGroups: [], increments: [], counter: { total: 0, receipts: [] }, watches: {}, lockHolds: [] };
}
