import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { VERSION } from "../../src/cli/version.ts";
import { runMetactlOrThrow, startCluster, waitUntil } from "../support/cluster.ts";

const hasVersionMarker = (dataDirectory: string) => existsSync(join(dataDirectory, "v2"));

test("metactl upgrade raises the version, which status, the data directory and backups then show", async () => {
  const cluster = await startCluster(2, { raft_config: { auto_upgrade: false } });
  const [follower] = await cluster.getFollowers();
  const releases = [1, 2].map((id) => ({ id, release: VERSION }));
  await waitUntil("the reports of both members", async () =>
    (await follower.getStatus()).releases.every(({ release }) => release),
  );
  expect(await follower.getStatus()).toMatchObject({ cluster_version: 1, releases });
  const backupFiles = [1, 2].map((version) => join(cluster.directory, `version-${version}.gz`));
  await runMetactlOrThrow("backup", "--grpc-api-address", follower.grpcAddress, "--file", backupFiles[0]);

  const dryRunResponse = await fetch(`http://${follower.adminAddress}/v1/cluster/upgrade`, {
    method: "POST",
    body: '{"dryRun":true}',
  });
  expect([dryRunResponse.status, hasVersionMarker(follower.dataDirectory)]).toEqual([400, false]);
  expect(
    JSON.parse(await runMetactlOrThrow("upgrade", "--admin-api-address", follower.adminAddress, "--json")),
  ).toEqual({
    changed: true,
    cluster_version: 2,
  });

  await waitUntil("the version markers", () =>
    cluster.nodes.every((node) => hasVersionMarker(node.dataDirectory)),
  );
  expect(await runMetactlOrThrow("status", "--grpc-api-address", follower.grpcAddress)).toContain(
    `ClusterVersion: 2\nReleases:\n  - [1] ${VERSION}\n  - [2] ${VERSION}\n`,
  );
  expect((await follower.getJson("/v1/node")).cluster).toMatchObject({
    cluster_version: 2,
    members: releases,
  });

  await runMetactlOrThrow("backup", "--grpc-api-address", follower.grpcAddress, "--file", backupFiles[1]);
  const restoreDirectory = join(cluster.directory, "restored");
  for (const version of [2, 1]) {
    await runMetactlOrThrow(
      "restore",
      "--file",
      backupFiles[version - 1],
      "--raft-dir",
      restoreDirectory,
      "--force",
      "--id",
      1,
      "--initial-cluster",
      "1=localhost:1",
    );
    expect(hasVersionMarker(restoreDirectory)).toBe(version === 2);
  }
});
