import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type PortBlock, reservePorts } from "../../../test/support/processes/ports.ts";
import { waitUntil } from "../../../test/support/processes/wait-until.ts";
import type { Deployment, Server } from "../system.ts";

type Ports = PortBlock["ports"];

export interface PeerSystem {
  /** Returns the command line of node `index`. The first of each node's ports is its client port. */
  getCommandLine(index: number, ports: readonly Ports[], directory: string): string[];
  /** For a system whose nodes must start one after another. */
  hasStarted?(address: string, index: number): Promise<boolean>;
  /** Throws while the node does not serve. */
  isLeader(address: string): Promise<boolean>;
}

/** Three processes of another system, on loopback and under one temporary directory. */
export async function startPeers(system: PeerSystem): Promise<Deployment> {
  const directory = mkdtempSync(join(tmpdir(), "meta-bench-"));
  const blocks = [await reservePorts(), await reservePorts(), await reservePorts()];
  const ports = blocks.map((block) => block.ports);
  const children: ChildProcess[] = [];
  const exits: Promise<unknown>[] = [];
  const servers: Server[] = [];
  const killAll = (): void => children.forEach((child) => child.kill("SIGKILL"));
  process.on("exit", killAll);
  for (const [index, [clientPort]] of ports.entries()) {
    const [program = "", ...args] = system.getCommandLine(index, ports, join(directory, String(index)));
    const child = spawn(program, args, { stdio: "ignore" });
    const address = `127.0.0.1:${clientPort}`;
    children.push(child);
    exits.push(once(child, "exit"));
    servers.push({ address, signal: (signal) => child.kill(signal) });
    await waitUntil(`${program} to start at ${address}`, () => system.hasStarted?.(address, index) ?? true);
  }
  return {
    waitForServers: () =>
      waitUntil("three nodes and one leader", async () => {
        const leaderFlags = await Promise.all(servers.map(({ address }) => system.isLeader(address)));
        const [first, second, third] = [true, false].flatMap((role) =>
          servers.filter((_, index) => leaderFlags[index] === role),
        );
        const hasOneLeader = leaderFlags.filter(Boolean).length === 1;
        return hasOneLeader && first && second && third
          ? ([first, second, third] as [Server, Server, Server])
          : undefined;
      }),
    async close() {
      process.off("exit", killAll);
      killAll();
      await Promise.all(exits);
      for (const block of blocks) block.release();
      rmSync(directory, { recursive: true });
    },
  };
}
