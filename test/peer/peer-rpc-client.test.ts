import { expect, onTestFinished, test } from "vitest";
import { MetaError } from "../../src/common/errors.ts";
import { startGrpcServer } from "../../src/transport/grpc-server.ts";
import { PreAuthLimiter } from "../../src/transport/admission/pre-auth-limiter.ts";
import { reservePorts } from "../support/processes/ports.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import { LONG_TIMEOUT_MS, NO_CREDENTIALS, startPeer, startProxy } from "./fixture.ts";

test("a call sends and receives JSON, reports the caller's address, and leaves one connection open for the next call", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const proxy = await startProxy(b.address);
  const request = { kind: "join", id: Number.MAX_SAFE_INTEGER, name: "é\u0000" };

  const callPeer = (id: number) => a.network.call(proxy.address, { ...request, id }, LONG_TIMEOUT_MS);
  const getExpectedResponse = (id: number) => ({ request: { ...request, id }, caller: "127.0.0.1" });

  expect(await Promise.all([1, 2, 3].map(callPeer))).toEqual([1, 2, 3].map(getExpectedResponse));
  await waitUntil("one connection to remain", () => proxy.openConnections === 1);
  proxy.isUnresponsive = true;
  for (const id of [4, request.id]) expect(await callPeer(id)).toEqual(getExpectedResponse(id));
});

test("an unresponsive pooled connection fails one call, and a late response never reaches the next call", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const proxy = await startProxy(b.address);
  await a.network.call(proxy.address, 1, LONG_TIMEOUT_MS);

  proxy.discardTraffic();

  await expect(a.network.call(proxy.address, 2, 50)).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
  expect(await a.network.call(proxy.address, 3, LONG_TIMEOUT_MS)).toMatchObject({ request: 3 });
});

test("a call in flight completes although the secrets change, and the next call must authenticate again", async () => {
  const [a, b] = [await startPeer({ secret: "old" }), await startPeer({ secret: "old" })];
  let responseCount = 0;
  b.handler.handleRequest = async () => {
    b.security.reload({ ...NO_CREDENTIALS, secret: "new" });
    return ++responseCount;
  };

  expect(await a.network.call(b.address, {}, LONG_TIMEOUT_MS)).toBe(1);

  await waitUntil("a rejection", () =>
    a.network.call(b.address, {}, LONG_TIMEOUT_MS).catch((error) => error.code === "UNAUTHENTICATED"),
  );
  expect(responseCount).toBe(1);
});

test("the peer's error preserves its code and message", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const message = "node 7 is the last voter: 100% «needed»\nKeep it.";
  b.handler.handleRequest = () => Promise.reject(new MetaError("CHANGE_REFUSED", message));

  await expect(a.network.call(b.address, {}, LONG_TIMEOUT_MS)).rejects.toMatchObject({
    code: "CHANGE_REFUSED",
    message,
  });
});

test("a request that was definitely not delivered fails with UNAVAILABLE", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const portBlock = await reservePorts();
  onTestFinished(portBlock.release);
  const unresponsiveProxy = await startProxy(b.address);
  unresponsiveProxy.isUnresponsive = true;
  b.server.attach(undefined);

  for (const address of [`127.0.0.1:${portBlock.ports[0]}`, unresponsiveProxy.address, b.address]) {
    await expect(a.network.call(address, {}, 300)).rejects.toMatchObject({ code: "UNAVAILABLE" });
  }
});

test("a request whose response is lost has an unknown outcome", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const proxy = await startProxy(b.address);
  b.handler.handleRequest = () => {
    proxy.destroyConnections();
    return Promise.withResolvers().promise;
  };

  await expect(a.network.call(proxy.address, {}, LONG_TIMEOUT_MS)).rejects.toMatchObject({
    code: "OUTCOME_UNKNOWN",
  });
});

test("a gRPC server without the Peer service, such as databend-meta, is reported as WRONG_CLUSTER", async () => {
  const address = { host: "127.0.0.1", port: 0 };
  const otherServer = await startGrpcServer({
    address,
    setting: "address",
    services: [],
    maxMessageBytes: 1024,
    preAuthLimiter: new PreAuthLimiter(() => false),
  });
  onTestFinished(() => otherServer.close());

  await expect(
    (await startPeer()).network.call(`127.0.0.1:${otherServer.address.port}`, {}, LONG_TIMEOUT_MS),
  ).rejects.toMatchObject({
    code: "WRONG_CLUSTER",
    message: expect.stringContaining("mixed clusters are not possible"),
  });
});
