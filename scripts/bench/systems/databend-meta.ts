import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { assertDefined } from "../../../src/common/assert.ts";
import { logInToMetaService } from "../databend/clients.ts";
import { readBytesFields, readNumberField } from "../drivers/protobuf-fields.ts";
import type { Deployment } from "../system.ts";
import { startPeers } from "./peer-processes.ts";

/** `program` is `databend-meta`, or the test server of its repository, which takes the same flags after `serve`. */
export function startDatabendMeta(program: string): Promise<Deployment> {
  const isTestServer = spawnSync(program, ["serve", "--help"]).status === 0;
  return startPeers({
    getCommandLine(index, ports, directory) {
      const [grpcPort, raftPort, adminPort] = assertDefined(ports[index], "ports");
      return [
        program,
        ...(isTestServer ? ["serve"] : []),
        `--id=${index + 1}`,
        `--grpc-api-address=127.0.0.1:${grpcPort}`,
        `--admin-api-address=127.0.0.1:${adminPort}`,
        "--raft-listen-host=127.0.0.1",
        "--raft-advertise-host=127.0.0.1",
        `--raft-api-port=${raftPort}`,
        `--raft-dir=${join(directory, "data")}`,
        `--log-dir=${join(directory, "logs")}`,
        index === 0 ? "--single" : `--join=127.0.0.1:${assertDefined(ports[0], "ports")[1]}`,
      ];
    },
    // A node exits if it cannot join, and the leader accepts one join at a time.
    hasStarted: (address, index) => readStatus(address).then(({ voterCount }) => voterCount > index),
    isLeader: async (address) => (await readStatus(address)).isLeader,
  });
}

async function readStatus(address: string): Promise<{ isLeader: boolean; voterCount: number }> {
  const connection = await logInToMetaService(address);
  try {
    const [status] = await connection.call("/meta.MetaService/GetClusterStatus", Buffer.alloc(0));
    return { isLeader: readNumberField(status, 7) === 1, voterCount: readBytesFields(status, 15).length };
  } finally {
    connection.close();
  }
}
