export { type ErrorCode, hasCode, MetaError } from "../common/errors.ts";
export type { TlsOptions } from "../grpc/client.ts";
export type { Holder } from "../pipeline/messages.ts";
export type {
  MembershipReport,
  Reconfiguration,
  ReconfigurationOutcome,
} from "../protocol/reconfiguration.ts";
export { connect } from "./connect.ts";
export type { Lease, LeaseOptions } from "./coordination/lease.ts";
export type { Lock, LockOptions } from "./coordination/lock.ts";
export type { ConditionalOptions, MetaClient, PutOptions, SwapResult } from "./meta-client.ts";
export type { CallOptions, ConnectOptions, Entry, MetaRecord, ReadOptions, Value } from "./options.ts";
export type { Listing, ListOptions } from "./requests/list.ts";
export type { Watch, WatchEvent, WatchOptions } from "./requests/watch.ts";
export {
  type Condition,
  type LifetimeOptions,
  op,
  type Operator,
  type SequentialOptions,
  type Step,
  type Transaction,
  type TransactionResult,
  when,
} from "./transaction.ts";
