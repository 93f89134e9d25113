import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { op, when } from "../../src/client/index.ts";
import { openClient, times } from "../support/client.ts";
import { ProcessCluster, runMetactl, startProgram, waitUntil } from "../support/cluster.ts";
import { startProxy } from "../support/tcp-proxy.ts";

const cluster = new ProcessCluster();
beforeAll(async () => void (await cluster.bootstrap(3)));
afterAll(() => cluster.close());

const createLockArgs = (name, flags, script) => [
  ...["lock", "--grpc-api-address", cluster.node(1).grpcAddress, ...flags, name],
  ...["--", "sh", "-c", script],
];

test("100 clients contending for a semaphore never exceed its permits, and each acquires one", async () => {
  const clients = await Promise.all(
    times(100, (n) => openClient([cluster.endpoints[n % 3]], { discover: false })),
  );
  for (const permits of [1, 3]) {
    let holderCount = 0;
    let maxHolderCount = 0;
    const acquisitions = clients.map(async (client, n) => {
      await sleep((n * 7) % 20);
      const permit = await client.semaphore(`race/${permits}`, permits, { ttlMs: 120_000 });
      maxHolderCount = Math.max(maxHolderCount, ++holderCount);
      await waitUntil("all permits to be in use", () => maxHolderCount >= permits);
      await client.get("key");
      holderCount--;
      await permit.release();
      return permit.token;
    });
    expect([new Set(await Promise.all(acquisitions)).size, maxHolderCount]).toEqual([100, permits]);
  }
});

test("waiters acquire in request order, and observers see each leader", async () => {
  const meta = await openClient(cluster.endpoints);
  const leaders = meta.watchHolders("election");
  expect((await leaders.next()).value).toEqual([]);
  for (const [index, campaign] of times(5, (n) =>
    meta.campaign("election", `host-${n}`, { ttlMs: 120_000 }),
  ).entries()) {
    const leadership = await campaign;
    expect((await leaders.next()).value).toEqual([
      { token: leadership.token, value: Buffer.from(`host-${index}`) },
    ]);
    await leadership.release();
  }
  expect((await leaders.next()).value).toEqual([]);
});

test("a waiter whose lease expired fails without acquiring the lock, and its keys are deleted", async () => {
  const meta = await openClient(cluster.endpoints);
  const proxy = await startProxy(cluster.node(1).grpcAddress);
  const partitionedClient = await openClient([proxy.address], { discover: false });
  const heldLock = await meta.lock("expiry", { ttlMs: 120_000 });
  const pendingLock = partitionedClient.lock("expiry", { ttlMs: 3000 }).catch((error) => error);
  // A client's writes apply in order, so after this call the lock request is queued. The key's lease is created later
  // than the lock's.
  await partitionedClient.lease({ ttlMs: 120_000 });
  await partitionedClient.put("expiry/alive", "yes", {
    lease: await partitionedClient.lease({ ttlMs: 4500 }),
  });

  proxy.drops = "everything";
  expect(await pendingLock).toMatchObject({ code: "LEASE_NOT_FOUND" });
  await waitUntil("the leased key to be deleted", async () => !(await meta.get("expiry/alive")));
  await heldLock.release();
  expect(await meta.holders("expiry")).toEqual([]);
});

test("a holder that was paused past its lease is fenced, and its command is terminated when it resumes", async () => {
  const meta = await openClient(cluster.endpoints);
  const holderProcess = startProgram(
    "metactl",
    createLockArgs("paused", ["--ttl", 3000], "echo $META_LOCK_TOKEN; sleep 100 & wait"),
  );
  await holderProcess.waitForOutput("\n");
  const staleLock = { name: "paused", token: Number(holderProcess.stdout) };
  const writeUnderLock = async (lock) =>
    (await meta.transaction({ if: [when.holds(lock)], then: [op.put("k", "v")] })).succeeded;
  expect(await writeUnderLock(staleLock)).toBe(true);

  holderProcess.signal("SIGSTOP");
  const lock = await meta.lock("paused");
  expect([lock.token > staleLock.token, await writeUnderLock(staleLock), await writeUnderLock(lock)]).toEqual(
    [true, false, true],
  );
  holderProcess.signal("SIGCONT");
  // The output pipes close only after the shell's child process has also exited.
  expect(await holderProcess.exited).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("the lock was lost"),
  });
});

test("metactl lock runs one command at a time, returns its exit code, and releases the lock", async () => {
  const meta = await openClient(cluster.endpoints);
  const markerDirectory = join(cluster.directory, "running");
  const script = `mkdir "${markerDirectory}" && sleep 0.1 && rmdir "${markerDirectory}" && exit 7`;
  const outcomes = await Promise.all(times(3, () => runMetactl(createLockArgs("shell", [], script))));
  expect(outcomes.map(({ code }) => code)).toEqual([7, 7, 7]);

  const holderProcess = startProgram(
    "metactl",
    createLockArgs("shell", ["--ttl", 600_000], "echo started; exec sleep 100"),
  );
  await holderProcess.waitForOutput("started");
  for (const waitMs of [0, 200]) {
    const failedRun = await runMetactl(
      createLockArgs("shell", ["--wait", waitMs], `mkdir "${markerDirectory}"`),
    );
    expect(failedRun).toMatchObject({ code: 1, stderr: expect.stringContaining('the lock "shell"') });
  }
  holderProcess.signal("SIGTERM");
  expect([
    (await holderProcess.exited).code,
    existsSync(markerDirectory),
    await meta.holders("shell"),
  ]).toEqual([143, false, []]);

  const missingCommandRun = await runMetactl([
    "lock",
    "--grpc-api-address",
    cluster.node(1).grpcAddress,
    "shell",
    "--",
    markerDirectory,
  ]);
  expect(missingCommandRun).toMatchObject({ code: 1, stderr: expect.stringContaining("cannot run") });
});
