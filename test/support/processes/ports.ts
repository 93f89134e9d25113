import { randomInt } from "node:crypto";
import { createServer, type Server } from "node:net";

/** The range is below the sample configs' ports and the kernel's ephemeral ports. */
const FIRST_PORT = 10_000;
const LAST_PORT = 27_000;
const BLOCK_SIZE = 5;

export interface PortBlock {
  readonly ports: readonly [number, number, number, number];
  release(): void;
}

function tryListen(port: number): Promise<Server | undefined> {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy()).unref();
    server.once("error", () => resolve(undefined));
    server.listen(port, "127.0.0.1", () => resolve(server));
  });
}

async function isPortFree(port: number): Promise<boolean> {
  const server = await tryListen(port);
  await new Promise((resolve) => (server ? server.close(resolve) : resolve(undefined)));
  return server !== undefined;
}

/**
 * Reserves four ports, which stay reserved while nothing listens on them, as during a restart. Listening on the first
 * port of a block locks the whole block, so concurrent test files cannot pick the same ports.
 */
export async function reservePorts(): Promise<PortBlock> {
  for (;;) {
    const firstPort = FIRST_PORT + BLOCK_SIZE * randomInt((LAST_PORT - FIRST_PORT) / BLOCK_SIZE);
    const lockServer = await tryListen(firstPort);
    if (!lockServer) continue;
    const ports = [firstPort + 1, firstPort + 2, firstPort + 3, firstPort + 4] as const;
    if ((await Promise.all(ports.map(isPortFree))).every(Boolean))
      return { ports, release: () => lockServer.close() };
    lockServer.close();
  }
}
