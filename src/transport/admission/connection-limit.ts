import type { Server, Socket } from "node:net";

/**
 * At `limit`, closes the oldest connection for each new one, so that idle connections cannot block health checks.
 * Returns the live set of open sockets.
 */
export function keepNewestConnections(server: Server, limit: number): ReadonlySet<Socket> {
  const sockets = new Set<Socket>();
  server.on("connection", (socket) => {
    const [oldest] = sockets;
    if (oldest && sockets.size >= limit && sockets.delete(oldest)) oldest.destroy();
    sockets.add(socket);
    socket.once("close", () => sockets.delete(socket));
  });
  return sockets;
}
