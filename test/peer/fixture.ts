import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { pino } from "pino";
import { onTestFinished } from "vitest";
import { parseAddress } from "../../src/common/address.ts";
import type { PeerHandler, PeerMessage, MessageHeader } from "../../src/node/interfaces/network.ts";
import { PeerNetwork } from "../../src/peer/peer-network.ts";
import { PeerSecurity, type PeerSecuritySettings } from "../../src/peer/peer-security.ts";
import { startPeerServer } from "../../src/peer/peer-server.ts";
import type { Resolver } from "../../src/peer/connect.ts";
import { decodeSnapshot, encodeSnapshot } from "../../src/storage/snapshot/snapshot-format.ts";
import { TlsMaterial } from "../../src/transport/tls-material.ts";
import type { Certificate } from "../support/certificates.ts";
import { waitUntil } from "../support/processes/wait-until.ts";

export const LONG_TIMEOUT_MS = 60_000;
export const NO_CREDENTIALS = { acceptedSecrets: [], strict: true, allowUnauthenticated: false };

export const route: MessageHeader = {
  clusterId: "cluster",
  epoch: 0,
  from: { id: 1, incarnation: "one" },
  fromAddress: "one:1",
  to: { id: 2, incarnation: "two" },
};

export const createHeartbeat = (round: number): PeerMessage => ({
  kind: "heartbeat",
  term: 1,
  round,
  commit: 0,
  leaseStartMs: 0,
});

export const createAppend = (index: number, payload: Buffer): PeerMessage => ({
  kind: "append",
  term: 1,
  previous: { term: 1, index: index - 1 },
  entries: [{ term: 1, index, payload }],
  commit: 0,
});

interface PeerOptions extends Partial<PeerSecuritySettings> {
  port?: number;
  tls?: Partial<Certificate>;
  resolve?: Resolver;
}

/** Starts the client and server sides of a Raft port, with a handler that records messages and echoes calls. */
export async function startPeer({ port = 0, tls = {}, resolve, ...settings }: PeerOptions = {}) {
  const logger = pino({ enabled: false });
  const getPemFile = (setting: keyof Certificate) => ({ setting, path: tls[setting] });
  const security = new PeerSecurity(
    { ...NO_CREDENTIALS, ...settings },
    TlsMaterial.load({ cert: getPemFile("cert"), key: getPemFile("key"), ca: getPemFile("ca") }),
  );
  const network = new PeerNetwork({ security, decodeSnapshot, logger, resolve });
  const { traffic, responseStreams } = network;
  const address = { host: "127.0.0.1", port };
  const server = await startPeerServer({
    address,
    security,
    encodeSnapshot,
    traffic,
    responseStreams,
    logger,
  });
  const received: { route: MessageHeader; message: PeerMessage }[] = [];
  const refused: string[] = [];
  const handler: PeerHandler = {
    receive: (route, message) => received.push({ route, message }),
    handleRequest: async (request, caller) => ({ request, caller }),
    serveSnapshot: () => Promise.reject(new Error("this test has no snapshot")),
    onConnectionRefused: (address) => refused.push(address),
  };
  network.attach(handler);
  server.attach(handler);
  onTestFinished(() => {
    network.close();
    return server.close();
  });
  return {
    ...{ network, server, security, handler, received, refused },
    port: server.address.port,
    address: `127.0.0.1:${server.address.port}`,
    waitForMessages: (count: number) => waitUntil(`${count} messages`, () => received.length >= count),
  };
}

export type Peer = Awaited<ReturnType<typeof startPeer>>;

/** Sends heartbeats, as a leader would, until one more arrives. */
export async function sendHeartbeatsUntilReceived(from: Peer, to: Peer, address = to.address): Promise<void> {
  const initialCount = to.received.length;
  await waitUntil("a heartbeat to arrive", () => {
    from.network.send(address, route, createHeartbeat(0));
    return to.received.length > initialCount;
  });
}

/**
 * Starts a TCP proxy to `target` that records traffic. While `isUnresponsive`, it accepts and ignores new connections.
 */
export async function startProxy(target: string) {
  const sockets = new Set<Socket>();
  const proxy = {
    address: "",
    isUnresponsive: false,
    capturedChunks: [] as Buffer[],
    openConnections: 0,
    /** The current connections stay open, but forward no more data. */
    discardTraffic: () => sockets.forEach((socket) => socket.unpipe().resume()),
    destroyConnections: () => sockets.forEach((socket) => socket.destroy()),
  };
  const trackSocket = (socket: Socket) => {
    sockets.add(socket);
    return socket.on("error", () => undefined).on("data", (bytes) => proxy.capturedChunks.push(bytes));
  };
  const server = createServer((clientSocket) => {
    proxy.openConnections++;
    trackSocket(clientSocket).on("close", () => proxy.openConnections--);
    if (!proxy.isUnresponsive)
      clientSocket.pipe(trackSocket(connect(parseAddress(target)))).pipe(clientSocket);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  proxy.address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  onTestFinished(() => {
    proxy.destroyConnections();
    server.close();
  });
  return proxy;
}
