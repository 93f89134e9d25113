import { expect, test } from "vitest";
import { createCertificateAuthority } from "../support/certificates.ts";
import { createEmptyCluster, type ProcessCluster, runMeta, waitUntil } from "../support/cluster.ts";
import {
  APP_CREDENTIALS,
  APP_USER_CONFIG,
  getLoginFlags,
  ADMIN_CREDENTIALS,
  ADMIN_USER_CONFIG,
  createTlsSettings,
} from "../support/secure-settings.ts";
import { ADMIN_PORT, CLIENT_PORT, createHosts, type Host, RAFT_PORT } from "./hosts.ts";

async function startNode(cluster: ProcessCluster, host: Host, settings: object) {
  const node = await cluster.create(host.id, {
    admin_api_address: `0.0.0.0:${ADMIN_PORT}`,
    grpc_api_address: `0.0.0.0:${CLIENT_PORT}`,
    raft_config: { raft_listen_host: "0.0.0.0", raft_advertise_host: host.address, raft_api_port: RAFT_PORT },
  });
  return node.configure(settings).start([], host.programOptions);
}

const retryMetactl = (host: Host, ...args: string[]) =>
  waitUntil(`metactl ${args[0]} to succeed`, async () => {
    const outcome = await host.runMetactl(...args);
    if (outcome.code !== 0) throw new Error(outcome.stderr);
    return outcome;
  });

const matchFailure = (text: RegExp) => ({ code: 1, stderr: expect.stringMatching(text) });

test("by default another host can only read the status, until allow_unauthenticated is set", async () => {
  const [server, otherHost] = createHosts(2);
  const cluster = createEmptyCluster();
  const node = await startNode(cluster, server, { raft_config: { single: true } });
  await retryMetactl(server, "upsert", "--key", "k", "--value", "v");
  const getArgs = ["get", ...server.grpcFlags, "--key", "k"];
  const expectedFailure = matchFailure(/allow_unauthenticated = true/);

  expect(await otherHost.runMetactl(...getArgs)).toMatchObject(expectedFailure);
  expect(await otherHost.runMetactl("trigger-snapshot", ...server.adminFlags)).toMatchObject(expectedFailure);
  expect(
    await runMeta(["--leave-id", 1, "--leave-via", server.raftAddress], otherHost.programOptions),
  ).toMatchObject(expectedFailure);
  expect((await otherHost.runMetactl("metrics", ...server.adminFlags)).stdout).toContain(
    "metasrv_server_is_leader",
  );
  const joiner = await startNode(cluster, otherHost, { raft_config: { join: [server.raftAddress] } });
  expect(await joiner.program.exited).toMatchObject(
    matchFailure(/raft_secret = .*allow_unauthenticated = true/s),
  );

  node.configure({ allow_unauthenticated: true }).program.signal("SIGHUP");
  await retryMetactl(otherHost, ...getArgs);
  joiner.configure({ allow_unauthenticated: true }).start([], otherHost.programOptions);
  await retryMetactl(otherHost, "get", "--key", "k");
});

test.each([
  ["mutual TLS", true],
  ["a secret", false],
])(
  "three hosts with users and %s form a cluster that survives the disconnection of each host",
  async (_, hasTls) => {
    const [client, ...servers] = createHosts(4);
    const authority = await createCertificateAuthority();
    const cluster = createEmptyCluster({ users: [ADMIN_USER_CONFIG, APP_USER_CONFIG] });
    for (const host of servers) {
      const security = hasTls
        ? createTlsSettings(await authority.issue([host.address]))
        : { raft_config: { raft_secret: "shared" } };
      const raft_config = {
        ...security.raft_config,
        single: true,
        join: servers.map(({ raftAddress }) => raftAddress),
      };
      await startNode(cluster, host, { ...security, raft_config });
    }
    const getAuthFlags = (login: typeof APP_CREDENTIALS) => [
      ...getLoginFlags(login),
      ...(hasTls ? ["--ca", authority.ca] : []),
    ];
    await waitUntil("three voters", async () => {
      const { stdout } = await client.runMetactl(
        "reconfig",
        ...servers[0].adminFlags,
        ...getAuthFlags(ADMIN_CREDENTIALS),
        "--json",
      );
      return JSON.parse(stdout).failures_tolerated === 1;
    });

    for (const [index, host] of servers.entries()) {
      const keyFlags = ["--key", `app/${host.id}`];
      host.disconnect();
      await retryMetactl(
        client,
        "upsert",
        ...servers[(index + 1) % 3].grpcFlags,
        ...getAuthFlags(APP_CREDENTIALS),
        ...keyFlags,
        "--value",
        "v",
      );
      host.reconnect();
      expect(
        (await retryMetactl(client, "get", ...host.grpcFlags, ...getAuthFlags(APP_CREDENTIALS), ...keyFlags))
          .stdout,
      ).toContain('"seq"');
    }

    const upsertArgs = ["upsert", ...servers[0].grpcFlags, "--key", "other/k", "--value", "v"];
    expect(await client.runMetactl(...upsertArgs, ...getAuthFlags(APP_CREDENTIALS))).toMatchObject(
      matchFailure(/may not/),
    );
    expect(
      await client.runMetactl(...upsertArgs, ...getAuthFlags({ ...ADMIN_CREDENTIALS, password: "wrong" })),
    ).toMatchObject(matchFailure(/wrong user name/));
    const leaveResult = await runMeta(
      ["--leave-id", servers[2].id, "--leave-via", servers[0].raftAddress],
      client.programOptions,
    );
    expect(leaveResult).toMatchObject(matchFailure(hasTls ? /raft_tls/ : /raft_secret/));
  },
);
