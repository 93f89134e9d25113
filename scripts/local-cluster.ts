// `npm start`: runs the three sample nodes until Ctrl-C.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { readConfigFile } from "../src/config/file.ts";

const PROJECT_DIRECTORY = join(import.meta.dirname, "..");
const STARTED_MESSAGE = "Databend Metasrv started";

interface LocalNode {
  readonly id: number;
  readonly adminAddress: string;
  readonly grpcAddress: string;
  readonly process: ChildProcess;
  readonly started: Promise<void>;
  readonly exited: Promise<unknown>;
}

function startNode(id: number): LocalNode {
  const configFile = `configs/databend-meta-${id}.toml`;
  const settings = readConfigFile(join(PROJECT_DIRECTORY, configFile));
  const child = spawn("bin/meta.cjs", ["-c", configFile], {
    cwd: PROJECT_DIRECTORY,
    stdio: ["ignore", "pipe", "pipe"],
  });
  createInterface(child.stderr).on("line", (line) => console.error(`[node ${id}] ${line}`));
  return {
    id,
    adminAddress: String(settings.get("admin_api_address")),
    grpcAddress: String(settings.get("grpc_api_address")),
    process: child,
    started: new Promise((resolve) => {
      createInterface(child.stdout).on("line", (line) => {
        if (line.includes(STARTED_MESSAGE)) resolve();
      });
    }),
    exited: once(child, "close"),
  };
}

function formatInstructions(nodes: readonly [LocalNode, LocalNode, LocalNode]): string {
  const [firstNode, secondNode] = nodes;
  const rows = nodes.map(
    (node) =>
      `  node ${node.id}   gRPC ${node.grpcAddress}   console http://${node.adminAddress}/   pid ${String(node.process.pid)}`,
  );
  return `A three-node cluster is running, with its data and logs in ./metadata.

${rows.join("\n")}

Try, in another terminal:

  curl ${firstNode.adminAddress}/v1/cluster/nodes
  npx metactl upsert --grpc-api-address ${firstNode.grpcAddress} --key hello --value world
  npx metactl get --grpc-api-address ${secondNode.grpcAddress} --key hello
  npx meta -c configs/databend-meta-7.toml                # add a fourth node
  npx meta --leave-id 7 --leave-via localhost:28103       # and remove it

Ctrl-C stops the cluster.`;
}

const nodes = [startNode(1), startNode(2), startNode(3)] as const;
const state = { isUp: false, isStopping: false };

function stopNodes(): void {
  state.isStopping = true;
  for (const node of nodes) node.process.kill("SIGTERM");
}

for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, stopNodes);

void Promise.all(nodes.map((node) => node.started)).then(() => {
  state.isUp = true;
  console.log(formatInstructions(nodes));
});

await Promise.all(
  nodes.map(async (node) => {
    await node.exited;
    if (node.process.exitCode !== 0 && !state.isUp && !state.isStopping) {
      process.exitCode = 1;
      stopNodes();
    }
    // The other nodes keep running, so that a user can kill one node to try out failover.
    if (!state.isStopping)
      console.log(
        `Node ${node.id} has exited. Start it again: npx meta -c configs/databend-meta-${node.id}.toml`,
      );
  }),
);
console.log("The cluster has stopped.");
