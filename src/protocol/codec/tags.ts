// The field tags and enum numbers of proto/raftmeta/v1/data.proto.
import { bytesTag as bytes, varintTag as varint } from "./wire.ts";

export const WRITE_BATCH = { retry: bytes(1), commands: bytes(2) } as const;
export const RETRY_ID = { session: varint(1), number: varint(2), answeredBelow: varint(3) } as const;
export const SUBMISSION = { author: bytes(1), batch: bytes(2) } as const;
export const AUTHOR = { user: bytes(1), address: bytes(2) } as const;

export const COMMAND = {
  operation: bytes(1),
  transaction: bytes(2),
  openSession: bytes(3),
  closeSession: varint(4),
  grantLease: varint(5),
  renewLease: varint(6),
  revokeLease: varint(7),
  acquire: bytes(8),
  release: bytes(9),
  setFeature: bytes(10),
  noteDigest: bytes(11),
  newEpoch: bytes(12),
  refuse: bytes(13),
  setClusterVersion: varint(14),
} as const;
export const ACQUIRE = {
  key: bytes(1),
  lease: varint(2),
  permits: varint(3),
  value: bytes(4),
  wait: varint(5),
} as const;
export const RELEASE = { key: bytes(1), ticket: varint(2) } as const;
export const SET_FEATURE = { feature: bytes(1), enabled: varint(2) } as const;

export const TRANSACTION = { branches: bytes(1), withRecords: varint(2) } as const;
export const BRANCH = { predicate: bytes(1), operations: bytes(2) } as const;
export const PREDICATE = {
  kind: varint(1),
  children: bytes(2),
  key: bytes(3),
  comparison: varint(4),
  number: varint(5),
  value: bytes(6),
} as const;
export const PREDICATE_KINDS = [
  undefined,
  "all",
  "any",
  "seq",
  "keysWithPrefix",
  "value",
  "holdsLock",
] as const;
export const COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"] as const;

export const OPERATION = {
  kind: varint(1),
  key: bytes(2),
  value: bytes(3),
  ifSeq: varint(4),
  ttlMs: varint(5),
  expireAt: varint(6),
  lease: varint(7),
  delta: varint(8),
  floor: varint(9),
  counterKey: bytes(10),
} as const;
export const OPERATION_KINDS = [
  undefined,
  "get",
  "put",
  "delete",
  "deletePrefix",
  "increment",
  "putSequential",
] as const;

export const RECORD = {
  seq: varint(1),
  value: bytes(2),
  expireAt: varint(3),
  proposedAtMs: varint(4),
  lease: varint(5),
} as const;

export const WRITE_RESULTS = { results: bytes(1) } as const;
export const COMMAND_RESULT = {
  operation: bytes(1),
  transaction: bytes(2),
  session: varint(3),
  lease: bytes(4),
  acquire: bytes(5),
  done: bytes(6),
  refused: bytes(7),
} as const;
export const LEASE = { lease: varint(1), ttlMs: varint(2) } as const;
export const PLACE = { ticket: varint(1), token: varint(2) } as const;
export const REFUSAL = { code: bytes(1), message: bytes(2), reason: bytes(3), arguments: varint(4) } as const;
export const TRANSACTION_RESULT = { branch: varint(1), results: bytes(2) } as const;
export const OPERATION_RESULT = {
  kind: varint(1),
  applied: varint(2),
  seq: varint(3),
  key: bytes(4),
  previous: bytes(5),
  current: bytes(6),
  count: varint(7),
  beforeSeq: varint(8),
  before: varint(9),
  after: varint(10),
} as const;
