import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect as connectTls } from "node:tls";
import { expect, onTestFinished, test } from "vitest";
import { connect } from "../../src/client/index.ts";
import { parseAddress } from "../../src/common/address.ts";
import { type Certificate, createCertificateAuthority } from "../support/certificates.ts";
import {
  createEmptyCluster,
  runMetactlOrThrow,
  runMeta,
  runMetactl,
  startCluster,
  waitUntil,
} from "../support/cluster.ts";
import { createTlsSettings } from "../support/secure-settings.ts";

async function getCertificateFingerprint(
  address: string,
  { cert, key, ca }: Certificate,
): Promise<string | undefined> {
  const socket = connectTls({
    ...parseAddress(address),
    cert: readFileSync(cert),
    key: readFileSync(key),
    ca: readFileSync(ca),
  });
  try {
    await once(socket, "secureConnect");
    return socket.getPeerX509Certificate()?.fingerprint256;
  } finally {
    socket.destroy();
  }
}

test("a cluster serves with TLS on all three ports, rejects plaintext, and reloads certificates while running", async () => {
  const authority = await createCertificateAuthority();
  const files = await authority.issue();
  const cluster = await startCluster(3, createTlsSettings(files));
  const [node, , leavingNode] = cluster.nodes;
  const meta = await connect({
    endpoints: [node.grpcAddress],
    tls: { ca: readFileSync(files.ca) },
    timeoutMs: 60_000,
  });
  onTestFinished(() => meta.close());
  await meta.put("k", "over TLS");
  expect(
    await runMetactlOrThrow(
      "list",
      "--grpc-api-address",
      leavingNode.grpcAddress,
      "--ca",
      files.ca,
      "--prefix",
      "k",
    ),
  ).toContain("over TLS");

  const leaveArgs = ["--leave-id", leavingNode.id, "--leave-via", node.raftAddress];
  expect((await runMetactl(["status", "--grpc-api-address", node.grpcAddress, "--timeout", 2000])).code).toBe(
    1,
  );
  expect((await runMetactl(["metrics", "--admin-api-address", node.adminAddress])).code).toBe(1);
  expect(await runMeta(leaveArgs)).toMatchObject({ code: 1, stderr: expect.stringContaining("raft_tls") });

  await authority.issue(undefined, files);
  node.program.signal("SIGHUP");
  const renewedFingerprint = new X509Certificate(readFileSync(files.cert)).fingerprint256;
  for (const address of [node.adminAddress, node.grpcAddress, node.raftAddress]) {
    await waitUntil(
      `the new certificate at ${address}`,
      async () => (await getCertificateFingerprint(address, files)) === renewedFingerprint,
    );
  }
  await meta.put("k", "after the renewal");

  const tlsFlags = [
    "--raft-tls-server-cert",
    files.cert,
    "--raft-tls-server-key",
    files.key,
    "--raft-tls-ca",
    files.ca,
  ];
  expect(await runMeta([...leaveArgs, ...tlsFlags])).toMatchObject({ code: 0 });
  await cluster.waitForVoters([1, 2]);
});

test("TLS to an IP address prints no warning, in a member, the client or metactl", async () => {
  const files = await (await createCertificateAuthority()).issue();
  const cluster = await startCluster(2, createTlsSettings(files));
  const address = `127.0.0.1:${parseAddress(cluster.node(1).grpcAddress).port}`;

  // `lock` goes through the client library.
  for (const command of [["status"], ["lock", "k", "--", "true"]]) {
    const [name, ...rest] = command;
    const outcome = await runMetactl([name, "--grpc-api-address", address, "--ca", files.ca, ...rest]);
    expect(outcome).toMatchObject({ code: 0, stderr: expect.not.stringContaining("Warning") });
  }
  for (const node of cluster.nodes) expect(node.program.output).not.toContain("Warning");
});

test.each(["grpc", "admin", "raft"])(
  "a certificate without a key on the %s port fails the start",
  async (port) => {
    const { cert } = await (await createCertificateAuthority()).issue();
    const node = await createEmptyCluster({ raft_config: { single: true } }).create(1);

    const { code, stderr } = await node.start([`--${port}-tls-server-cert`, cert]).program.exited;

    expect(code).toBe(1);
    expect(stderr).toContain(`${port}_tls_server_key`);
  },
);
