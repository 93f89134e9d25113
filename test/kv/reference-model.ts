import { MAX_UINT64 } from "../../src/protocol/limits.ts";

const clamp = (value) => (value < 0n ? 0n : value > MAX_UINT64 ? MAX_UINT64 : value);
const getExpiryMs = ({ expireAt }) =>
  expireAt === undefined ? Infinity : expireAt > 1e11 ? expireAt : expireAt * 1000n;
const compareValues = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
const SIGNS_BY_COMPARISON = { eq: [0], ne: [-1, 1], lt: [-1], le: [-1, 0], gt: [1], ge: [0, 1] };
const DONE = { kind: "done" };

class ModelError {
  readonly code;

  constructor(code) {
    this.code = code;
  }
}

/** A reference implementation of the state machine, written for clarity: no memtables, indexes, chunking or limits. */
export class ReferenceModel {
  records = new Map();
  leases = new Map();
  lockRequests = [];
  sessions = new Map();
  lastSeq = 0;
  lastId = 0;
  changes = [];
  timestamps;

  keys(prefix = "") {
    return [...this.records.keys()].filter((key) => key.startsWith(prefix)).sort();
  }

  apply(timestamps, writeRequests) {
    this.timestamps = timestamps;
    this.changes = [];
    const byExpiry = [...this.records].sort(
      ([, a], [, b]) => compareValues(getExpiryMs(a), getExpiryMs(b)) || a.seq - b.seq,
    );
    for (const [key, record] of byExpiry)
      if (getExpiryMs(record) < timestamps.timeMs) this.#set(key, undefined);
    const expiredLeases = [...this.leases.values()].filter(
      ({ endsAtMs }) => endsAtMs <= timestamps.leaseClockMs,
    );
    this.#endLeases(expiredLeases.sort((a, b) => a.endsAtMs - b.endsAtMs).map(({ lease }) => lease));
    return writeRequests.map((writeRequest) => this.#applyWriteRequest(writeRequest));
  }

  #applyWriteRequest({ author: { user }, retry, commands }) {
    const run = () => commands.map((command) => this.#run(command, user));
    if (!retry) return run();
    const rejectAll = (code) => commands.map(() => ({ kind: "refused", code }));
    const session = this.sessions.get(retry.session);
    if (session?.user !== user) return rejectAll("SESSION_EXPIRED");
    const floor = Math.max(session.floor, retry.firstPendingSequence);
    if (retry.number < floor) return rejectAll("OUTCOME_UNKNOWN");
    if (!session.results.has(retry.number)) {
      if (retry.number > floor && !session.results.has(retry.number - 1)) return rejectAll("UNAVAILABLE");
      session.results.set(retry.number, run());
      session.floor = floor;
    }
    return session.results.get(retry.number);
  }

  #run(command, user) {
    const before = { records: new Map(this.records), lastSeq: this.lastSeq, changes: [...this.changes] };
    try {
      return this[command.kind](command, user);
    } catch (error) {
      if (!(error instanceof ModelError)) throw error;
      Object.assign(this, before);
      return { kind: "refused", code: error.code };
    }
  }

  transaction({ branches, withRecords }, user) {
    const branch = branches.findIndex(({ predicate }) => !predicate || this.#evaluatePredicate(predicate));
    const results = (branches[branch]?.operations ?? []).map((operation) =>
      this[operation.kind](operation, user),
    );
    if (!withRecords) for (const result of results) result.previous = result.current = undefined;
    return { kind: "transaction", branch: branch < 0 ? undefined : branch, results };
  }

  #evaluatePredicate({ kind, children, key, comparison, given, token }) {
    if (children)
      return (
        children.length === 0 ||
        children[kind === "all" ? "every" : "some"]((child) => this.#evaluatePredicate(child))
      );
    if (kind === "holdsLock")
      return this.lockRequests.some((request) => request.key === key && request.token === token);
    const record = this.records.get(key);
    if (kind === "value")
      return !!record && SIGNS_BY_COMPARISON[comparison].includes(Buffer.compare(record.value, given));
    return SIGNS_BY_COMPARISON[comparison].includes(
      compareValues(kind === "seq" ? (record?.seq ?? 0) : this.keys(key).length, given),
    );
  }

  #set(key, current) {
    const previous = this.records.get(key);
    if (previous || current) this.changes.push({ key, previous, current });
    if (current) this.records.set(key, current);
    else this.records.delete(key);
  }

  #matchesSeq(key, ifSeq) {
    return ifSeq === undefined || ifSeq === BigInt(this.records.get(key)?.seq ?? 0);
  }

  get({ key }) {
    return { kind: "get", record: this.records.get(key) };
  }

  put({ key, value, ifSeq, ttlMs, expireAt, lease }, user) {
    if (lease !== undefined) this.#getOwnedLease(lease, user);
    const { timeMs } = this.timestamps;
    const previous = this.records.get(key);
    const applied = this.#matchesSeq(key, ifSeq);
    if (applied) {
      if (ttlMs !== undefined) expireAt = clamp(BigInt(timeMs) + ttlMs);
      const record = { seq: ++this.lastSeq, value, expireAt, proposedAtMs: timeMs, lease };
      this.#set(key, getExpiryMs(record) < timeMs ? undefined : record);
    }
    const current = this.records.get(key);
    return { kind: "put", applied, seq: current?.seq ?? 0, previous, current };
  }

  delete({ key, ifSeq }) {
    const previous = this.records.get(key);
    const applied = !!previous && this.#matchesSeq(key, ifSeq);
    if (applied) this.#set(key, undefined);
    return { kind: "delete", applied, previous };
  }

  deletePrefix({ key }) {
    const keys = this.keys(key);
    for (const matchingKey of keys) this.#set(matchingKey, undefined);
    return { kind: "deletePrefix", count: keys.length };
  }

  increment({ key, delta, floor, ifSeq }) {
    const { seq: beforeSeq = 0, value = "" } = this.records.get(key) ?? {};
    const before = /^\d+$/.test(value) ? BigInt(`${value}`) : 0n;
    const after = clamp((before < floor ? floor : before) + delta);
    const { applied, seq } = this.put({ key, value: Buffer.from(`${after}`), ifSeq });
    return { kind: "increment", beforeSeq, before, afterSeq: seq, after: applied ? after : before };
  }

  putSequential(operation, user) {
    const { before } = this.increment({ key: operation.counterKey, delta: 1n, floor: 0n });
    const key = operation.key + `${before}`.padStart(21, "0").match(/.../g).join("_");
    return { ...this.put({ ...operation, key }, user), key };
  }

  openSession(_, user) {
    this.sessions.set(++this.lastId, { user, floor: 1, results: new Map() });
    return { kind: "session", session: this.lastId };
  }

  closeSession({ session }, user) {
    if ((this.sessions.get(session)?.user ?? user) !== user) throw new ModelError("PERMISSION_DENIED");
    this.sessions.delete(session);
    return DONE;
  }

  #getOwnedLease(id, user) {
    if (!this.leases.has(id)) throw new ModelError("LEASE_NOT_FOUND");
    if (this.leases.get(id).user !== user) throw new ModelError("PERMISSION_DENIED");
    return this.leases.get(id);
  }

  grantLease({ ttlMs }, user) {
    const lease = ++this.lastId;
    this.leases.set(lease, { lease, user, ttlMs });
    return this.renewLease({ lease }, user);
  }

  renewLease({ lease }, user) {
    const state = this.#getOwnedLease(lease, user);
    state.endsAtMs = this.timestamps.leaseClockMs + state.ttlMs;
    return { kind: "lease", lease, ttlMs: state.ttlMs };
  }

  revokeLease({ lease }, user) {
    this.#endLeases([this.#getOwnedLease(lease, user).lease]);
    return DONE;
  }

  #endLeases(ids) {
    for (const id of ids) this.leases.delete(id);
    for (const id of ids) {
      for (const key of this.keys()) if (this.records.get(key).lease === id) this.#set(key, undefined);
      for (const request of this.lockRequests) if (request.lease === id) this.#removeLockRequest(request);
    }
  }

  acquire({ key, lease, permits, value, wait }, user) {
    this.#getOwnedLease(lease, user);
    const keyRequests = this.lockRequests.filter((request) => request.key === key);
    if (keyRequests.some((request) => request.permits !== permits)) throw new ModelError("INVALID_ARGUMENT");
    if (!wait && keyRequests.length >= permits) return { kind: "acquire" };
    const request = { key, lease, permits, value, ticket: ++this.lastId };
    this.lockRequests.push(request);
    this.#grant(request);
    return { kind: "acquire", ticket: request.ticket, token: request.token };
  }

  release({ key, ticket }, user) {
    const request = this.lockRequests.find((request) => request.key === key && request.ticket === ticket);
    if (request) this.#getOwnedLease(request.lease, user);
    if (request) this.#removeLockRequest(request);
    return DONE;
  }

  #removeLockRequest(request) {
    this.lockRequests = this.lockRequests.filter((other) => other !== request);
    this.#grant(request);
  }

  #grant({ key, permits }) {
    const contenders = this.lockRequests.filter(
      (request) => request.key === key && (request.token || this.leases.has(request.lease)),
    );
    for (const request of contenders.slice(0, permits)) request.token ??= ++this.lastId;
  }
}
