import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { parseAddress } from "../../../src/common/address.ts";
import { assertDefined } from "../../../src/common/assert.ts";
import type { Timing } from "../load.ts";
import type { Deployment, Server } from "../system.ts";
import { startPeers } from "./peer-processes.ts";

const JAR = "/usr/share/java/zookeeper.jar";
const CLASS_PATH = `/usr/share/java/slf4j-nop.jar:${JAR}`;

/** Returns undefined without Debian's package, or without JDK 25, which runs the driver from source. */
export function getZooKeeperVersion(): string | undefined {
  if (!existsSync(JAR) || spawnSync("javac", ["--release", "25", "-version"]).status !== 0) return undefined;
  return /^zookeeper-([\d.]+)\.jar$/m.exec(readdirSync(dirname(JAR)).join("\n"))?.[1];
}

export function startZooKeeper(): Promise<Deployment> {
  return startPeers({
    getCommandLine(index, ports, directory) {
      const config = join(directory, "zoo.cfg");
      mkdirSync(directory);
      writeFileSync(join(directory, "myid"), String(index + 1));
      const lines = [
        ...["tickTime=2000", "initLimit=10", "syncLimit=5", "admin.enableServer=false"],
        `dataDir=${directory}`,
        "clientPortAddress=127.0.0.1",
        `clientPort=${assertDefined(ports[index], "ports")[0]}`,
        ...ports.map(([, quorum, election], node) => `server.${node + 1}=127.0.0.1:${quorum}:${election}`),
      ];
      writeFileSync(config, lines.join("\n"));
      return ["java", "-cp", CLASS_PATH, "org.apache.zookeeper.server.quorum.QuorumPeerMain", config];
    },
    async isLeader(address) {
      const socket = connect(parseAddress(address));
      socket.write("srvr");
      return assertDefined(/^Mode: (\w+)/m.exec(await text(socket))?.[1], "a mode") === "leader";
    },
  });
}

/** Runs one workload of the Java driver and returns its result. `onMeasuring` is called when the warm-up is over. */
export async function driveZooKeeper(
  workload: "fill" | "put" | "get" | "cas" | "latency" | "steady" | "pause",
  servers: readonly Server[],
  { warmUpMs, measureMs }: Timing,
  onMeasuring?: () => void,
): Promise<number> {
  const source = join(import.meta.dirname, "../drivers/ZooKeeperDriver.java");
  const addresses = servers.map(({ address }) => address).join(",");
  const args = ["-cp", CLASS_PATH, source, workload, addresses, String(warmUpMs), String(measureMs)];
  const driver = spawn("java", args, { stdio: ["ignore", "pipe", "inherit"] });
  const exit = once(driver, "exit");
  let measurement = NaN;
  for await (const line of createInterface(driver.stdout)) {
    if (line === "measuring") onMeasuring?.();
    else measurement = Number(line);
  }
  await exit;
  if (driver.exitCode !== 0) throw new Error(`the ZooKeeper driver failed at "${workload}"`);
  return measurement;
}
