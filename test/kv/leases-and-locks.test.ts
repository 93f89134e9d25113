import { beforeEach, expect, test } from "vitest";
import {
  formatChanges,
  key,
  TestStateMachine,
  generateNumbered,
  put,
  START_MS,
  transaction,
} from "./harness.ts";

let machine: TestStateMachine;
beforeEach(async () => void (machine = await TestStateMachine.open()));

const LOCK = key("lock");
const createAcquireCommand = (lease, overrides = {}) => ({
  kind: "acquire",
  key: LOCK,
  lease,
  permits: 1,
  value: Buffer.from([0xff]),
  wait: true,
  ...overrides,
});
const acquire = (lease, overrides = {}) => machine.runCommand(createAcquireCommand(lease, overrides));
const release = ({ ticket }) => machine.runCommand({ kind: "release", key: LOCK, ticket });
const getToken = ({ ticket }) => machine.state.getLockRequest(LOCK, ticket)?.token;
const isHeld = (token, name = LOCK) => machine.evaluatePredicate({ kind: "holdsLock", key: name, token });

test("a lease expires by the lease clock only, and its keys are deleted with it", async () => {
  const lease = await machine.grantLease(100);
  await machine.runOperations(put("a", "v", { lease }), put("freed", "v", { lease }), put("freed"));
  machine.advanceClocks(1e9, 99);
  expect(await machine.runCommand({ kind: "renewLease", lease })).toEqual({
    kind: "lease",
    lease,
    ttlMs: 100,
  });
  await machine.reopen();
  expect([...machine.state.listLeases()]).toEqual([{ lease, user: "", ttlMs: 100, endsAtMs: 199 }]);
  expect(machine.state.getNextExpiry().leaseClockMs).toBe(199);
  expect(await machine.state.openView().listLeasedKeys(lease, 10)).toEqual(["a"]);
  machine.advanceClocks(0, 100);
  expect(await machine.runCommand({ kind: "renewLease", lease })).toMatchObject({
    code: "LEASE_NOT_FOUND",
    reason: { id: "lease_not_found" },
  });
  expect([formatChanges(machine.changes), await machine.listKeys()]).toEqual([["-a"], ["freed"]]);
});

test("the many keys of a revoked lease are hidden immediately and deleted incrementally, across a restart", async () => {
  const lease = await machine.grantLease();
  await machine.runOperations(...generateNumbered(10_000, (name) => put(name, "v", { lease })));
  await machine.runCommand({ kind: "revokeLease", lease });
  const deletions = formatChanges(machine.changes);
  expect(deletions.length).toBeLessThan(5000);
  await machine.reopen();
  expect([await machine.listKeys(), machine.getText("009999")]).toEqual([[], undefined]);
  while (machine.state.getNextExpiry().leaseClockMs <= 0)
    deletions.push(...formatChanges((await machine.applyEntry()).changes));
  expect(deletions).toEqual(generateNumbered(10_000, (name) => `-${name}`));
  await machine.reopen();
  expect((await machine.store.rows().next()).value).toHaveLength(1);
});

test("leases and lock requests can be used only by the user who created them", async () => {
  const lease = await machine.grantLease();
  const { ticket } = await acquire(lease);
  machine.user = "other";
  const results = await machine.applyBatch([
    { kind: "renewLease", lease },
    { kind: "revokeLease", lease },
    transaction([put("a", "v", { lease })]),
    createAcquireCommand(lease),
    { kind: "release", key: LOCK, ticket },
  ]);
  expect(results.map(({ code }) => code)).toEqual(Array(5).fill("PERMISSION_DENIED"));
});

test("permits are granted in log order with increasing tokens, and never exceed the permit count", async () => {
  const lease = await machine.grantLease();
  const lockRequests = await machine.applyBatch(Array(5).fill(createAcquireCommand(lease, { permits: 2 })));
  expect(lockRequests.map(({ token }) => token !== undefined)).toEqual([true, true, false, false, false]);
  expect(await acquire(lease, { permits: 2, wait: false })).toEqual({ kind: "acquire" });
  expect(await acquire(lease, { permits: 3 })).toMatchObject({
    code: "INVALID_ARGUMENT",
    reason: { id: "permits_mismatch" },
  });
  await release(lockRequests[2]);
  await machine.reopen();
  await release(lockRequests[1]);
  expect(machine.changedLocks).toEqual([LOCK]);
  expect(getToken(lockRequests[3])).toBeGreaterThan(lockRequests[1].token);
  expect(machine.state.getLock(LOCK).requests).toEqual(
    [0, 3, 4].map((n) => ({
      ticket: lockRequests[n].ticket,
      lease,
      value: Buffer.from([0xff]),
      token: n === 4 ? undefined : getToken(lockRequests[n]),
    })),
  );
});

test("holdsLock is true only while the token's request holds that lock", async () => {
  const firstRequest = await acquire(await machine.grantLease(10));
  const secondRequest = await acquire(await machine.grantLease(1000));
  expect([
    await isHeld(firstRequest.token),
    await isHeld(firstRequest.token, key("other")),
    await isHeld(secondRequest.ticket),
  ]).toEqual([true, false, false]);
  machine.advanceClocks(10);
  expect([await isHeld(firstRequest.token), await isHeld(getToken(secondRequest))]).toEqual([false, true]);
});

test("a waiter with an expired lease is never granted, even if more leases expire than one entry can revoke", async () => {
  const leases = await machine.applyBatch(Array(5000).fill({ kind: "grantLease", ttlMs: 10 }));
  const lockRequests = await machine.applyBatch(leases.map(({ lease }) => createAcquireCommand(lease)));
  const survivor = await acquire(await machine.grantLease(1000));
  machine.advanceClocks(10);
  await machine.applyEntry();
  expect(machine.state.getSummary().leaseCount).toBeGreaterThan(1);
  expect(machine.state.getLock(LOCK).requests.map(({ ticket }) => ticket)).toEqual([survivor.ticket]);
  // Tickets and tokens share a counter, so consecutive values prove that no other waiter was granted a token.
  expect(getToken(survivor)).toBe(survivor.ticket + 1);
  expect(await isHeld(lockRequests[0].token)).toBe(false);
});

test("a new epoch deletes all sessions, leases and locks, and its counters exceed the old values", async () => {
  const { session } = await machine.runCommand({ kind: "openSession" });
  const lease = await machine.grantLease();
  const { token } = await acquire(lease);
  await machine.runOperations(put("leased", "v", { lease }), put("plain"));
  await machine.runCommand({ kind: "newEpoch" });
  expect(formatChanges(machine.changes)).toEqual(["-leased"]);
  await machine.reopen();
  expect(machine.state.getSummary()).toMatchObject({
    keyCount: 1,
    leaseCount: 0,
    lockCount: 0,
    sessionCount: 0,
  });
  expect(await isHeld(token)).toBe(false);
  expect(
    (await machine.applyBatch([transaction([])], { session, number: 1, firstPendingSequence: 1 }))[0].code,
  ).toBe("SESSION_EXPIRED");
  expect((await machine.runOperations(put("a")))[0].seq).toBe(START_MS * 1024 + 1);
  expect((await acquire(await machine.grantLease())).token).toBeGreaterThan(START_MS * 1024);
  await machine.runCommand({ kind: "newEpoch" });
  expect(machine.state.getSummary().lastSeq).toBe(START_MS * 1024 + 1 + 2 ** 32);
});
