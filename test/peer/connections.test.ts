import { expect, onTestFinished, test, vi } from "vitest";
import { IDLE_PERIOD_MS } from "../../src/peer/peer-network.ts";
import { reservePorts } from "../support/processes/ports.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import {
  createHeartbeat,
  sendHeartbeatsUntilReceived,
  LONG_TIMEOUT_MS,
  route,
  startPeer,
  startProxy,
} from "./fixture.ts";

async function reservePort(): Promise<number> {
  const portBlock = await reservePorts();
  onTestFinished(portBlock.release);
  return portBlock.ports[0];
}

test("a stopped peer is reported as connection refused without another send, and is reached after it restarts", async () => {
  const port = await reservePort();
  const [a, b] = [await startPeer(), await startPeer({ port })];
  await sendHeartbeatsUntilReceived(a, b);

  await b.server.close();
  await waitUntil("several attempts", () => a.network.traffic.getOutbound(route.to.id).connectFailures > 3);
  expect(a.refused).toEqual([b.address]);

  await sendHeartbeatsUntilReceived(a, await startPeer({ port }));
});

test("a broken connection to a peer that still listens is not reported as connection refused", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const proxy = await startProxy(b.address);
  await sendHeartbeatsUntilReceived(a, b, proxy.address);

  proxy.destroyConnections();

  await sendHeartbeatsUntilReceived(a, b, proxy.address);
  expect(a.refused).toEqual([]);
});

test("messages for a peer that cannot be reached are dropped, not queued", async () => {
  const port = await reservePort();
  const a = await startPeer();
  a.network.send(`127.0.0.1:${port}`, route, createHeartbeat(99));
  await waitUntil("the drop", () => a.network.traffic.getOutbound(route.to.id).droppedMessages === 1);

  const b = await startPeer({ port });
  await sendHeartbeatsUntilReceived(a, b);
  expect(b.received[0].message).toEqual(createHeartbeat(0));
  expect(a.refused).toEqual([]);
});

test("a name is resolved again on each attempt: it may resolve late, change, and have unreachable addresses", async () => {
  let addresses: string[] | undefined;
  const a = await startPeer({ resolve: async () => addresses ?? Promise.reject(new Error("ENOTFOUND")) });
  const b = await startPeer({ port: await reservePort() });
  const name = `peer.test:${b.port}`;
  const waitForMoreFailures = () => {
    const counters = a.network.traffic.getOutbound(route.to.id);
    const initialCount = counters.connectFailures;
    return waitUntil("two more failures", () => counters.connectFailures > initialCount + 1);
  };

  a.network.send(name, route, createHeartbeat(0));
  await waitForMoreFailures();
  addresses = ["::1"];
  await waitForMoreFailures();
  addresses = ["::1", "127.0.0.1"];

  await sendHeartbeatsUntilReceived(a, b, name);
});

test("a connection whose packets are dropped is replaced", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const proxy = await startProxy(b.address);
  await sendHeartbeatsUntilReceived(a, b, proxy.address);

  proxy.discardTraffic();
  await waitUntil(
    "the link to reconnect",
    () => proxy.capturedChunks.filter((bytes) => bytes.includes("PRI * HTTP")).length > 1,
  );

  await sendHeartbeatsUntilReceived(a, b, proxy.address);
  expect(a.refused).toEqual([]);
});

test("a peer that accepts a connection and never responds is dialed again, and no socket leaks", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const proxy = await startProxy(b.address);
  proxy.isUnresponsive = true;
  a.network.send(proxy.address, route, createHeartbeat(0));
  await waitUntil("the first attempt", () => proxy.capturedChunks.length > 0);

  proxy.isUnresponsive = false;

  await sendHeartbeatsUntilReceived(a, b, proxy.address);
  await waitUntil("one connection to remain", () => proxy.openConnections === 1);
});

test("an idle link is closed, and opens again for the next message", async () => {
  vi.useFakeTimers({ toFake: ["setInterval"] });
  const a = await startPeer();
  onTestFinished(() => void vi.useRealTimers());
  const b = await startPeer();
  const proxy = await startProxy(b.address);
  await sendHeartbeatsUntilReceived(a, b, proxy.address);

  await a.network.call(proxy.address, {}, LONG_TIMEOUT_MS);

  vi.advanceTimersByTime(2 * IDLE_PERIOD_MS);
  await waitUntil("the link to close", () => proxy.openConnections === 0);

  a.network.send(proxy.address, route, createHeartbeat(7));
  await waitUntil("the message", () => b.received.at(-1)?.message.round === 7);
});
