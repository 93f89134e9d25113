// These tests fail for a new route, command or RPC that needs no login, unless it is added to a list in this file.
import { readdirSync } from "node:fs";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { status } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { afterAll, beforeAll, expect, test } from "vitest";
import { COMMANDS } from "../../src/admin-api/commands/index.ts";
import { connect as connectClient, type MetaClient } from "../../src/client/index.ts";
import { parseAddress } from "../../src/common/address.ts";
import { loadService, PROTO_DIRECTORY } from "../../src/grpc/proto-files.ts";
import { Dialer } from "../../src/peer/dialer.ts";
import { PEER_SERVICE } from "../../src/peer/frames.ts";
import { PeerSecurity } from "../../src/peer/peer-security.ts";
import { resolveHost } from "../../src/peer/connect.ts";
import { startAdminPorts } from "../admin-api/open-ports.ts";
import { NO_CREDENTIALS } from "../peer/fixture.ts";
import { type NodeProcess, ProcessCluster } from "../support/cluster.ts";
import { dialDatabend, RecordedCall } from "../support/databend-client.ts";
import {
  APP_CREDENTIALS,
  APP_USER_CONFIG,
  createBasicAuthHeader,
  ADMIN_CREDENTIALS,
  ADMIN_USER_CONFIG,
} from "../support/secure-settings.ts";

const OPEN_ROUTES = [
  ...["/v1/health", "/v1/ready", "/v1/metrics", "/metrics"],
  ...["/v1/cluster/nodes", "/v1/cluster/status", "/v1/cluster/membership"],
  ...["/v1/node", "/v1/node/activity", "/v1/features/list"],
  ...["/", "/console/:file", "/debug/home", "/commands", "/commands/", "/commands/:unknown"],
].map((url) => `GET ${url}`);
const OPEN_COMMANDS = [
  ...["ruok", "is_read_only", "monitor", "server_stats", "watch_summary", "get_trace_mask"],
  ...["dirs", "last_snapshot", "leader", "observers", "voting_view", "zabstate"],
];
const ROUTES_FOR_ANY_USER = ["/v1/user", "/v1/leases", "/v1/locks"].map((url) => `GET ${url}`);
const OPEN_SERVICES = ["grpc.health.v1.Health"];

const PRIVATE_KEY_AND_VALUE = "private-8d1e";

const cluster = new ProcessCluster((node) => ({
  users: [ADMIN_USER_CONFIG, APP_USER_CONFIG],
  raft_config: { raft_secret: "secret" },
  four_letter: { address: node.fourLetterAddress, whitelist: ["*"] },
}));
let node: NodeProcess;
let adminClient: MetaClient;

beforeAll(async () => {
  node = (await cluster.bootstrap(1)).node(1);
  adminClient = await connectClient({
    endpoints: [node.grpcAddress],
    timeoutMs: 60_000,
    ...ADMIN_CREDENTIALS,
  });
  await adminClient.put(PRIVATE_KEY_AND_VALUE, PRIVATE_KEY_AND_VALUE);
  await adminClient.lock(PRIVATE_KEY_AND_VALUE, { ttlMs: 600_000 });
  await adminClient.watch(PRIVATE_KEY_AND_VALUE).ready;
});
afterAll(async () => {
  await adminClient?.close();
  await cluster.close();
});

/** Returns the routes that do not respond with `rejectionStatus`, and checks that none reveals the private record. */
async function findAccessibleRoutes(
  rejectionStatus: number,
  headers: Record<string, string>,
): Promise<string[]> {
  const accessibleRoutes = [];
  for (const { method, url } of (await startAdminPorts()).routes) {
    const path =
      url === "/v1/kv" ? `${url}?key=${PRIVATE_KEY_AND_VALUE}` : url.replace("*", PRIVATE_KEY_AND_VALUE);
    const response = await fetch(`http://${node.adminAddress}${path}`, { method, headers });
    const body = await response.text();
    if (response.status === rejectionStatus) continue;
    expect(body, url).not.toContain(PRIVATE_KEY_AND_VALUE);
    accessibleRoutes.push(`${method} ${url}`);
  }
  return accessibleRoutes;
}

const openCommandRoutes = COMMANDS.filter(({ name }) => OPEN_COMMANDS.includes(name)).flatMap(
  ({ name, shortName }) => [name, shortName ?? name].map((alias) => `GET /commands/${alias}`),
);

test("without a login, only the listed routes are accessible", async () => {
  expect(new Set(await findAccessibleRoutes(401, {}))).toEqual(
    new Set([...OPEN_ROUTES, ...openCommandRoutes]),
  );
});

test("a non-admin user can access only the listed routes", async () => {
  expect(new Set(await findAccessibleRoutes(403, createBasicAuthHeader(APP_CREDENTIALS)))).toEqual(
    new Set([...OPEN_ROUTES, ...openCommandRoutes, ...ROUTES_FOR_ANY_USER]),
  );
});

test("a cross-site request with an admin's credentials has no more access than an anonymous one", async () => {
  const headers = {
    ...createBasicAuthHeader(ADMIN_CREDENTIALS),
    origin: "https://elsewhere.test",
    "sec-fetch-site": "cross-site",
  };

  expect(new Set(await findAccessibleRoutes(403, headers))).toEqual(
    new Set([...OPEN_ROUTES, ...openCommandRoutes]),
  );
});

test("the four-letter port, which has no login, runs only the listed commands", async () => {
  for (const { name, shortName } of COMMANDS.filter(({ isFourLetterCommand }) => isFourLetterCommand)) {
    const response = await text(connect(parseAddress(node.fourLetterAddress)).end(`${shortName}\n`));

    expect(response.includes("requires a login"), name).toBe(!OPEN_COMMANDS.includes(name));
    expect(response, name).not.toContain(PRIVATE_KEY_AND_VALUE);
  }
});

test("every RPC on the client port rejects a caller without a login", async () => {
  const { channel } = dialDatabend(node);
  const reflectionFile = new URL(
    "../../node_modules/@grpc/reflection/build/proto/grpc/reflection/v1/reflection.proto",
    import.meta.url,
  );
  const protoFiles = readdirSync(PROTO_DIRECTORY, { recursive: true, encoding: "utf8" }).filter((file) =>
    file.endsWith(".proto"),
  );
  const definitions = loadSync([...protoFiles, fileURLToPath(reflectionFile)], {
    includeDirs: [PROTO_DIRECTORY],
  });
  const startCall = ({ path, requestSerialize, responseDeserialize }, request) =>
    new RecordedCall(channel.makeBidiStreamRequest(path, requestSerialize, responseDeserialize).end(request));
  const [listing] = await startCall(definitions["grpc.reflection.v1.ServerReflection"].ServerReflectionInfo, {
    listServices: "*",
  }).readAll();
  const services = listing.listServicesResponse.service.map(({ name }) => name);
  expect(services).toEqual(expect.arrayContaining(["meta.MetaService", "raftmeta.v1.Pipeline"]));

  for (const service of services.filter((name) => !OPEN_SERVICES.includes(name))) {
    for (const method of Object.values(definitions[service])) {
      expect((await startCall(method, {}).completed).status.code, method.path).toBe(status.UNAUTHENTICATED);
    }
  }
});

test.each(Object.keys(loadService("raftmeta/v1/peer.proto", PEER_SERVICE)))(
  "%s on the Raft port rejects a caller without the secret",
  async (method) => {
    const dialer = new Dialer(new PeerSecurity(NO_CREDENTIALS), resolveHost);

    await expect(dialer.open(node.raftAddress, method, new AbortController().signal)).rejects.toMatchObject({
      code: "UNAUTHENTICATED",
    });
  },
);
