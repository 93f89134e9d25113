import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { MetaError } from "../../src/common/errors.ts";
import type { Row } from "../../src/kv/mvcc/row-store.ts";
import type { Snapshot } from "../../src/node/interfaces/disk.ts";
import { NO_MEMBERSHIP } from "../../src/raft/membership.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import { route, startPeer, startProxy } from "./fixture.ts";

const checkpoint = { applied: { term: 2, index: 40 }, membership: NO_MEMBERSHIP };
const value = Buffer.alloc(512 * 1024, 7);

async function startSender(rowCount: number, failure?: Error) {
  const peer = await startPeer();
  const state = { rowsRead: 0, isClosed: false, request: [] as unknown[] };
  async function* rows(): AsyncGenerator<Row[]> {
    while (state.rowsRead < rowCount) yield [[`key${state.rowsRead++}`, value]];
    if (failure) throw failure;
  }
  peer.handler.serveSnapshot = async (...request) => {
    state.request = request;
    return { checkpoint, rows: rows(), close: async () => void (state.isClosed = true) };
  };
  return { ...peer, state };
}

async function readKeys(snapshot: Snapshot): Promise<string[]> {
  const keys = [];
  for await (const rows of snapshot.rows)
    for (const [key, rowValue] of rows) if (rowValue.equals(value)) keys.push(key);
  return keys;
}

test("a snapshot arrives complete, and the sender closes its snapshot", async () => {
  const [a, b] = [await startPeer(), await startSender(60)];

  const snapshot = await a.network.pullSnapshot(b.address, route, 33);

  expect(snapshot.checkpoint).toEqual(checkpoint);
  expect(await readKeys(snapshot)).toEqual(Array.from({ length: 60 }, (_, index) => `key${index}`));
  await snapshot.close();
  expect(b.state).toMatchObject({ request: [route, 33], isClosed: true });
  const expectedCounts = { inFlight: 0, succeeded: 1, failed: 0 };
  expect(a.network.traffic.getInbound(b.address).snapshots).toEqual(expectedCounts);
  expect(b.network.traffic.getOutbound(route.from.id).snapshots).toEqual(expectedCounts);
});

test("the sender waits for a slow receiver, and stops when the receiver closes the snapshot", async () => {
  const [a, b] = [await startPeer(), await startSender(1000)];
  const snapshot = await a.network.pullSnapshot(b.address, route, 0);

  await waitUntil("the sender to stall", async () => {
    const initialCount = b.state.rowsRead;
    await sleep(200);
    return b.state.rowsRead === initialCount;
  });
  expect(b.state.rowsRead).toBeLessThan(100);

  await snapshot.close();
  await waitUntil("the sender to close its snapshot", () => b.state.isClosed);
  expect(b.network.traffic.getOutbound(route.from.id).snapshots).toEqual({
    inFlight: 0,
    succeeded: 0,
    failed: 1,
  });
});

test("an interrupted transfer fails, and is never treated as a complete snapshot", async () => {
  const [a, b] = [await startPeer(), await startSender(1000)];
  const proxy = await startProxy(b.address);
  const snapshot = await a.network.pullSnapshot(proxy.address, route, 0);

  proxy.destroyConnections();

  await expect(readKeys(snapshot)).rejects.toMatchObject({ code: "UNAVAILABLE" });
  await waitUntil("the sender to close its snapshot", () => b.state.isClosed);
});

test("corruption at the sender is not reported as corruption at the receiver", async () => {
  const [a, b] = [
    await startPeer(),
    await startSender(3, new MetaError("DATA_DAMAGED", "a row is corrupted")),
  ];

  await expect(a.network.pullSnapshot(b.address, route, 0).then(readKeys)).rejects.toMatchObject({
    code: "UNAVAILABLE",
    message: expect.stringContaining("a row is corrupted"),
  });
});
