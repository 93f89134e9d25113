// Every optional field is set, and no two fields of a structure are equal, so a dropped or swapped field is detected.
const addresses = { raft: "raft:1", client: "client:2", advertised: "advertised:3", admin: "admin:4" };

const createMember = (id: number, role: string) => ({
  id,
  incarnation: `incarnation-${id}`,
  addresses,
  role,
  weight: 10 + id,
  group: "east",
  suspended: true,
  awaitsGroup: false,
});

export const nodeIdentity = { id: 7, incarnation: "incarnation-7" };
export const logId = { term: 3, index: 41 };
const epochBoundaries = [{ epoch: 4, last: { term: 2, index: 30 } }];

export const membership = {
  version: 40,
  clusterId: "cluster",
  epoch: 5,
  watchdog: { mode: "recover", paused: true },
  members: [createMember(1, "voter"), createMember(2, "joining"), createMember(3, "learner")],
  outgoing: [createMember(4, "voter")],
  evictedMembers: [createMember(5, "voter")],
  epochBoundaries,
};

export const checkpoint = { applied: logId, membership };
export const recoveryPromise = { epoch: 6, coordinator: nodeIdentity };
export const ackedIndexes = { "incarnation-1": 38 };
const digestCheckpoint = { index: 37, digest: "00035c0c89223626fc94" };

export const stateSummary = {
  clusterVersion: 1,
  timestamps: { timeMs: 1_800_000_000_000, leaseClockMs: 1234.5 },
  lastSeq: 101,
  lastId: 102,
  keyCount: 103,
  expiringKeyCount: 104,
  leasedKeyCount: 105,
  dataBytes: 106,
  enabledFeatures: ["dummy"],
  digestCheckpoint,
  rowCount: 107,
  checksumSum: 108,
};

export const peerStatusReport = {
  ...nodeIdentity,
  addresses,
  clusterId: "cluster",
  sourceFingerprint: "fingerprint",
  directory: "used",
  single: true,
  term: 8,
  lastLog: logId,
  commit: { term: 2, index: 39 },
  appliedIndex: 36,
  leader: "leader:1",
  membership: { version: 35, epoch: 4, members: ["incarnation-7"], epochBoundaries },
  newestMembership: { version: 40, epoch: 5, isInRecoverMode: true },
  epoch: 5,
  voters: [nodeIdentity],
  knownIds: [1, 7],
  recoveryPromises: [recoveryPromise],
  canClearPeers: true,
  ackedIndexes,
  digest: digestCheckpoint,
  wallMs: 1_800_000_000_001,
  lowOnSpace: false,
  release: "0.2.0",
  maxClusterVersion: 2,
  autoUpgrade: false,
};

const value = Buffer.from([0, 255]);
const lifetime = { ttlMs: 11n, expireAt: 2n ** 64n - 1n, lease: 12 };
export const record = { seq: 13, value, expireAt: 2n ** 64n - 1n, proposedAtMs: 14, lease: 15 };

const predicate = {
  kind: "all",
  children: [
    { kind: "any", children: [{ kind: "holdsLock", key: "lock", token: 16 }] },
    ...["eq", "ne", "lt", "le"].map((comparison) => ({ kind: "seq", key: "a", comparison, given: 17n })),
    { kind: "keysWithPrefix", key: "b", comparison: "gt", given: 18n },
    { kind: "value", key: "c", comparison: "ge", given: value },
  ],
};

const operations = [
  { kind: "get", key: "d" },
  { kind: "put", key: "e", value, ifSeq: 19n, ...lifetime },
  { kind: "delete", key: "f", ifSeq: 20n },
  { kind: "deletePrefix", key: "g" },
  { kind: "increment", key: "h", delta: -21n, floor: 22n, ifSeq: 23n },
  { kind: "putSequential", key: "i", counterKey: "j", value, ...lifetime },
];

export const submission = {
  author: { user: "app", address: "host:1" },
  retry: { session: 24, number: 26, firstPendingSequence: 25 },
  commands: [
    { kind: "transaction", branches: [{ predicate, operations }], withRecords: true },
    { kind: "transaction", branches: [{ operations: operations.slice(0, 1) }], withRecords: false },
    { kind: "openSession" },
    { kind: "closeSession", session: 27 },
    { kind: "grantLease", ttlMs: 28 },
    { kind: "renewLease", lease: 29 },
    { kind: "revokeLease", lease: 30 },
    { kind: "acquire", key: "lock", lease: 31, permits: 32, value, wait: true },
    { kind: "release", key: "lock", ticket: 33 },
    { kind: "setFeature", feature: "dummy", enabled: true },
    { kind: "noteDigest" },
    { kind: "newEpoch" },
    { kind: "refuse", code: "PERMISSION_DENIED", message: "text" },
  ],
};

const operationResults = [
  { kind: "get", record },
  { kind: "put", applied: true, seq: 34, key: "k", previous: record, current: { ...record, seq: 34 } },
  { kind: "delete", applied: true, previous: record },
  { kind: "deletePrefix", count: 35 },
  { kind: "increment", beforeSeq: 36, before: 37n, afterSeq: 38, after: 39n },
];

export const commandResults = [
  { kind: "transaction", branch: 1, results: operationResults },
  { kind: "transaction", branch: 0, results: operationResults.slice(0, 1) },
  { kind: "session", session: 40 },
  { kind: "lease", lease: 41, ttlMs: 42 },
  { kind: "acquire", ticket: 43, token: 44 },
  { kind: "done" },
  { kind: "refused", code: "LEASE_NOT_FOUND", message: "text" },
];
