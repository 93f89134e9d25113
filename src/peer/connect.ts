import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { connect, isIP, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";
import { getErrorMessage } from "../common/errors.ts";
import type { TlsOptions } from "../transport/tls-material.ts";

/** Resolves a host name to its IP addresses. */
export type Resolver = (host: string) => Promise<string[]>;

/** ECONNREFUSED: the host is reachable, but no process listens on the port. */
export class ConnectionRefusedError extends Error {}

const lookupsByHost = new Map<string, Promise<string[]>>();

/** Does not cache. Concurrent callers share one lookup, because a lookup cannot be cancelled and occupies a thread. */
export const resolveHost: Resolver = (host) => {
  const addresses =
    lookupsByHost.get(host) ??
    lookup(host, { all: true, order: "ipv4first" })
      .then((results) => results.map(({ address }) => address))
      .finally(() => lookupsByHost.delete(host));
  lookupsByHost.set(host, addresses);
  return addresses;
};

/** Returns a connection to the first of `ips` that accepts one. */
export async function connectToFirst(
  ips: readonly string[],
  port: number,
  signal: AbortSignal,
): Promise<Socket> {
  const sockets = ips.map((host) => connect({ host, port, noDelay: true }).on("error", () => undefined));
  let connectedSocket: Socket | undefined;
  try {
    connectedSocket = await Promise.any(
      sockets.map((socket) => once(socket, "connect", { signal }).then(() => socket)),
    );
    return connectedSocket;
  } catch (failure) {
    const errors = (failure as AggregateError).errors as NodeJS.ErrnoException[];
    if (errors.some(({ code }) => code === "ECONNREFUSED"))
      throw new ConnectionRefusedError("connection refused");
    throw new Error(errors.map(getErrorMessage).join("; ") || "the name has no address", { cause: failure });
  } finally {
    for (const socket of sockets) if (socket !== connectedSocket) socket.destroy();
  }
}

/** The server's certificate must name `host`. Destroys `socket` on failure. */
export async function startTls(
  socket: Socket,
  host: string,
  tls: TlsOptions,
  signal: AbortSignal,
): Promise<Socket> {
  // TLS forbids an IP address as the server name.
  const servername = isIP(host) ? undefined : host;
  const tlsSocket = connectTls({ ...tls, socket, host, servername, ALPNProtocols: ["h2"] }).on(
    "error",
    () => undefined,
  );
  try {
    await once(tlsSocket, "secureConnect", { signal });
    return tlsSocket;
  } catch (error) {
    tlsSocket.destroy();
    throw error;
  }
}
