// Needs root and iproute2. Each host is a network namespace that is created here and has no external route.
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { onTestFinished } from "vitest";
import { runMetactl } from "../support/cluster.ts";

export const [ADMIN_PORT, CLIENT_PORT, RAFT_PORT] = [28002, 9191, 28004];

const runIp = (command: string) => execFileSync("ip", command.split(" "));

function createNamespace(): string {
  const name = `meta-${randomBytes(4).toString("hex")}`;
  runIp(`netns add ${name}`);
  onTestFinished(() => void runIp(`netns delete ${name}`));
  return name;
}

/** Hosts 1 to `count`, on one bridge. */
export function createHosts(count: number) {
  const bridgeNamespace = createNamespace();
  runIp(`-n ${bridgeNamespace} link add name hub up type bridge`);
  return Array.from({ length: count }, (_, index) => {
    const [id, name] = [index + 1, createNamespace()];
    const address = `192.0.2.${id}`;
    runIp(
      `-n ${bridgeNamespace} link add name port${id} up master hub type veth peer name eth0 netns ${name}`,
    );
    runIp(`-n ${name} address add ${address}/24 dev eth0`);
    for (const device of ["lo", "eth0"]) runIp(`-n ${name} link set ${device} up`);
    const programOptions = { prefix: ["ip", "netns", "exec", name] };
    return {
      ...{ id, address, programOptions, namespace: name },
      raftAddress: `${address}:${RAFT_PORT}`,
      grpcFlags: ["--grpc-api-address", `${address}:${CLIENT_PORT}`],
      adminFlags: ["--admin-api-address", `${address}:${ADMIN_PORT}`],
      runMetactl: (...args: string[]) => runMetactl(args, programOptions),
      disconnect: () => runIp(`-n ${bridgeNamespace} link set port${id} nomaster`),
      reconnect: () => runIp(`-n ${bridgeNamespace} link set port${id} master hub`),
    };
  });
}

export type Host = ReturnType<typeof createHosts>[number];
