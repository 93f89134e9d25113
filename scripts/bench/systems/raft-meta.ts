import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type * as Client from "../../../src/client/index.ts";
import type { MetaClient } from "../../../src/client/index.ts";
import type { Settings } from "../../../test/support/processes/node-process.ts";
import { ProcessCluster } from "../../../test/support/processes/process-cluster.ts";
import type { GrpcDeployment, Server, Store } from "../system.ts";

// Measures the built client, which is what users install.
const { connect } = (await import(
  new URL("../../../dist/client/index.js", import.meta.url).href
)) as typeof Client;

export interface RaftMetaDeployment extends GrpcDeployment {
  readonly cluster: ProcessCluster;
}

/** With `secured`, the client and Raft ports have TLS, and the client is a user restricted to prefixes. */
export async function startRaftMeta({
  secured = false,
  settings = {},
}: { secured?: boolean; settings?: Settings } = {}): Promise<RaftMetaDeployment> {
  const cluster: ProcessCluster = new ProcessCluster(() => security?.settings ?? settings);
  const security = secured ? createSecuritySettings(cluster.directory) : undefined;
  await cluster.bootstrap(3);
  return {
    cluster,
    async waitForServers() {
      await cluster.waitUntilReady();
      const nodes = [await cluster.waitForLeader(), ...(await cluster.getFollowers())];
      const servers = nodes.map((node): Server => ({
        address: node.grpcAddress,
        signal: (name) => node.program.signal(name),
      }));
      return servers as [Server, Server, Server];
    },
    connect: async ({ address }) =>
      createStore(await connect({ endpoints: [address], timeoutMs: 60_000, ...security?.client })),
    close: () => cluster.close(),
  };
}

function createSecuritySettings(directory: string) {
  const [cert, key] = [join(directory, "cert.pem"), join(directory, "key.pem")];
  const request =
    "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
  execFileSync("openssl", [...request.split(" "), "-out", cert, "-keyout", key], { stdio: "ignore" });
  const password = randomUUID();
  const prefixes = ["keys/", "many/", "unchecked/", "swap/", "watched/", "lock"];
  return {
    settings: {
      grpc_tls_server_cert: cert,
      grpc_tls_server_key: key,
      raft_config: {
        raft_tls_server_cert: cert,
        raft_tls_server_key: key,
        raft_tls_ca: cert,
        raft_advertise_host: "localhost",
      },
      users: [{ name: "bench", password, read: prefixes, write: prefixes }],
    },
    client: { username: "bench", password, tls: { ca: readFileSync(cert), servername: "localhost" } },
  };
}

function createStore(client: MetaClient): Store {
  return {
    put: (key, value) => client.put(key, value),
    get: async (key) => (await client.get(key))?.value,
    compareAndSwap: async (key, value, version) => {
      const result = await client.compareAndSwap(key, { seq: version }, value);
      if (!result.swapped) throw new Error(`${key} does not have seq ${version}`);
      return result.seq;
    },
    async list(prefix) {
      let count = 0;
      for await (const entry of client.list(prefix)) count += Math.sign(entry.seq);
      return count;
    },
    async watch(prefix, onEvents) {
      const watch = client.watch(prefix);
      const consume = async (): Promise<void> => {
        for await (const event of watch) {
          if (event.type !== "put")
            throw new Error(`the watch on ${prefix} received an unexpected ${event.type} event`);
          onEvents(1);
        }
      };
      void consume();
      await watch.ready;
    },
    createLockContender: (name) =>
      Promise.resolve(async () => {
        const lock = await client.lock(name);
        return () => lock.release();
      }),
    close: () => client.close(),
  };
}
