import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { connect } from "../../src/client/index.ts";
import { createCertificateAuthority } from "../support/certificates.ts";
import { collectWatchEvents, openClient } from "../support/client.ts";
import { startCluster, waitUntil } from "../support/cluster.ts";

const app = { name: "app", password: "pass:wörd", read: ["app/"], write: ["app/"] };
const login = { username: app.name, password: app.password };
const getErrorCode = (call) =>
  call.then(
    () => "done",
    (error) => error.code,
  );

test("every type of call on a forbidden key fails, without affecting other calls", async () => {
  const { endpoints } = await startCluster(1, { users: [app] });
  expect(await getErrorCode(connect({ endpoints }))).toBe("UNAUTHENTICATED");
  expect(await getErrorCode(connect({ endpoints, ...login, password: "wrong" }))).toBe("UNAUTHENTICATED");

  const meta = await openClient(endpoints, login);
  const startCalls = (key) => [
    meta.increment(key),
    meta.get(key),
    meta.getMany(["app/", key]),
    meta.list(key).toArray(),
    meta.watch(key).ready,
    meta.lock(key),
    meta.holders(key),
  ];
  const outcomes = await Promise.all(
    ["app/a", "app", "app/b"].map((key) => Promise.all(startCalls(key).map(getErrorCode))),
  );
  expect(outcomes.map((codes) => [...new Set(codes)])).toEqual([["done"], ["PERMISSION_DENIED"], ["done"]]);
  expect(await getErrorCode(meta.reconfigure({ dryRun: true }))).toBe("PERMISSION_DENIED");
});

test("a change of a user's permissions applies to open clients, and does not interrupt calls that are still allowed", async () => {
  const cluster = await startCluster(1, { users: [{ ...app, read: ["app/", "shared/"] }] });
  const meta = await openClient(cluster.endpoints, login);
  const [allowedWatch, revokedWatch] = [meta.watch("app/"), meta.watch("shared/")];
  const watcher = collectWatchEvents(allowedWatch);
  await Promise.all([allowedWatch.ready, revokedWatch.ready]);

  cluster
    .node(1)
    .configure({ users: [app] })
    .program.signal("SIGHUP");
  expect(await getErrorCode(revokedWatch.next())).toBe("PERMISSION_DENIED");
  await meta.put("app/a", "1");
  await watcher.waitForValue("app/a", "1");

  cluster
    .node(1)
    .configure({ users: [{ ...app, password: "another" }] })
    .program.signal("SIGHUP");
  await waitUntil(
    "a rejection",
    async () => (await getErrorCode(meta.get("app/a", { timeoutMs: 200 }))) === "UNAUTHENTICATED",
  );
});

test("over TLS the client trusts only the given CA, and only for a matching host name", async () => {
  const { cert, key, ca } = await (await createCertificateAuthority()).issue(["127.0.0.1", "meta.test"]);
  const { endpoints } = await startCluster(1, { grpc_tls_server_cert: cert, grpc_tls_server_key: key });
  const trustedTlsOptions = { ca: readFileSync(ca, "utf8") };
  for (const tls of [trustedTlsOptions, { ...trustedTlsOptions, servername: "meta.test" }]) {
    expect(await (await openClient(endpoints, { tls })).get("key")).toBeUndefined();
  }
  const rejectedTlsOptions = [
    undefined,
    true,
    ...["other.test", "127.0.0.9"].map((servername) => ({ ...trustedTlsOptions, servername })),
  ];
  const outcomes = await Promise.all(
    rejectedTlsOptions.map((tls) => getErrorCode(connect({ endpoints, tls, timeoutMs: 1500 }))),
  );
  expect(outcomes).toEqual(rejectedTlsOptions.map(() => "TIMED_OUT"));
});
