import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { onTestFinished } from "vitest";
import { parseAddress } from "../../src/common/address.ts";

/** Starts a TCP proxy to `target` that can drop traffic, and is closed when the test ends. */
export async function startProxy(target: string) {
  const sockets = new Set<Socket>();
  const proxy = {
    address: "",
    responseBytes: 0,
    /** Which bytes are discarded. The connections stay open. */
    drops: "nothing" as "nothing" | "replies" | "everything",
    /** Destroys the open connections. Required after dropping bytes, which corrupts a connection's stream. */
    reset() {
      for (const socket of sockets) socket.destroy();
    },
  };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ ...parseAddress(target), noDelay: true });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ] as const) {
      sockets.add(from);
      from.on("data", (bytes) => {
        const isDropped = proxy.drops === "everything" || (proxy.drops === "replies" && from === upstream);
        if (from === upstream) proxy.responseBytes += bytes.length;
        if (!isDropped) to.write(bytes);
      });
      from.on("error", () => undefined);
      from.on("close", () => {
        sockets.delete(from);
        if (proxy.drops === "nothing") to.end();
      });
    }
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  proxy.address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  onTestFinished(() => {
    server.close();
    proxy.reset();
  });
  return proxy;
}
