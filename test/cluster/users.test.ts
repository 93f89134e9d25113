import { status } from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { connect, op, when } from "../../src/client/index.ts";
import { type NodeProcess, runMetactl, startCluster, waitUntil } from "../support/cluster.ts";
import { connectDatabend, dialDatabend, put } from "../support/databend-client.ts";
import {
  APP_CREDENTIALS,
  APP_USER_CONFIG,
  createBasicAuthHeader,
  ADMIN_CREDENTIALS,
  ADMIN_USER_CONFIG,
} from "../support/secure-settings.ts";

async function startNode(users: object[] = [ADMIN_USER_CONFIG, APP_USER_CONFIG]): Promise<NodeProcess> {
  return (await startCluster(1, { users })).node(1);
}

async function connectAs(node: NodeProcess, login: object) {
  const meta = await connect({ endpoints: [node.grpcAddress], timeoutMs: 60_000, ...login });
  onTestFinished(() => meta.close());
  return meta;
}

const getHttpStatus = async (
  node: NodeProcess,
  login: typeof APP_CREDENTIALS,
  path: string,
  method = "GET",
) =>
  (await fetch(`http://${node.adminAddress}${path}`, { method, headers: createBasicAuthHeader(login) }))
    .status;

const getErrorCode = (attempt: () => unknown) =>
  Promise.resolve()
    .then(attempt)
    .then(
      () => "allowed",
      (error) => error.code,
    );

async function expectErrorCode(code: unknown, attempts: Record<string, () => unknown>): Promise<void> {
  for (const [name, attempt] of Object.entries(attempts))
    expect(await getErrorCode(attempt), name).toBe(code);
}

const readFirstItem = (items: AsyncIterable<unknown>) => items[Symbol.asyncIterator]().next();

test("prefix permissions are enforced on every call of the client, Databend's protocol and HTTP", async () => {
  const node = await startNode();
  const [opsClient, appClient] = [
    await connectAs(node, ADMIN_CREDENTIALS),
    await connectAs(node, APP_CREDENTIALS),
  ];
  const lease = await opsClient.lease({ ttlMs: 60_000 });
  const stored = await opsClient.put("private/k", "1", { lease });
  await opsClient.put("shared/k", "1");

  await appClient.put("app/k", "v");
  expect(await appClient.get("shared/k")).toBeDefined();
  await expectErrorCode("PERMISSION_DENIED", {
    get: () => appClient.get("private/k"),
    put: () => appClient.put("shared/k", "v"),
    delete: () => appClient.delete("private/k"),
    deletePrefix: () => appClient.deletePrefix(""),
    increment: () => appClient.increment("private/k", 0),
    condition: () =>
      appClient.transaction({ if: [when.value("private/k", "==", "1")], then: [op.put("app/k", "v")] }),
    otherBranch: () => appClient.transaction({ if: [], then: [], else: [op.get("private/k")] }),
    counter: () => appClient.putSequential("app/", "v", { counterKey: "private/k" }),
    list: () => readFirstItem(appClient.list("")),
    watch: () => readFirstItem(appClient.watch("private/")),
    lock: () => appClient.lock("private/lock"),
    holders: () => appClient.holders("private/lock"),
    reconfigure: () => appClient.reconfigure({ remove: [1] }),
  });
  expect(await getErrorCode(() => appClient.put("app/k", "v", { lease }))).toMatch(
    /PERMISSION_DENIED|LEASE_NOT_FOUND/,
  );

  const databendClient = await connectDatabend(node, APP_CREDENTIALS);
  await databendClient.runOperations(put("app/k", "w"));
  await databendClient.watchDirectory("app");
  await expectErrorCode(status.PERMISSION_DENIED, {
    get: () => databendClient.get("private/k"),
    put: () => databendClient.runOperations(put("shared/k", "v")),
    deleteByPrefix: () => databendClient.runOperations({ delete_by_prefix: { prefix: "" } }),
    condition: () => databendClient.call("Transaction", { condition: [{ key: "private/k", seq: 0n }] }),
    list: () => databendClient.list("ap"),
    watch: () => databendClient.start("Watch", { key: "app/", key_end: "z" }).readAll(),
    export: () => databendClient.start("ExportV1").readAll(),
    layout: () => databendClient.start("SnapshotKeysLayout").readAll(),
  });

  expect(await getHttpStatus(node, APP_CREDENTIALS, "/v1/kv/app/k")).toBe(200);
  expect(await getHttpStatus(node, APP_CREDENTIALS, "/v1/kv/private/k")).toBe(403);
  expect(await getHttpStatus(node, APP_CREDENTIALS, "/v1/kv/shared/k", "DELETE")).toBe(403);
  expect(await getHttpStatus(node, APP_CREDENTIALS, "/v1/keys?prefix=private/")).toBe(403);

  expect(await opsClient.get("private/k")).toEqual({ value: Buffer.from("1"), seq: stored.seq });
  expect((await opsClient.get("shared/k"))?.value.toString()).toBe("1");
});

test("a hash from metactl accepts its password, and a token stays valid after a restart", async () => {
  const { stdout } = await runMetactl(["hash-password"], { input: `\ufeff${APP_CREDENTIALS.password}\r\n` });
  const node = await startNode([{ ...APP_USER_CONFIG, password: undefined, password_hash: stdout.trim() }]);
  await expectErrorCode(status.UNAUTHENTICATED, {
    root: () => connectDatabend(node),
    wrong: () => connectDatabend(node, { ...APP_CREDENTIALS, password: "wrong" }),
  });
  expect(await getErrorCode(() => connectAs(node, {}))).toBe("UNAUTHENTICATED");
  const { metadata } = await connectDatabend(node, APP_CREDENTIALS);

  await node.restart();

  const reconnectedClient = Object.assign(dialDatabend(node), { metadata });
  expect(await reconnectedClient.runOperations(put("app/k", "v"))).toHaveLength(1);
});

test("a reload closes a changed user's streams and revokes its tokens, and an invalid config changes nothing", async () => {
  const node = await startNode();
  const [opsClient, appClient] = [
    await connectDatabend(node, ADMIN_CREDENTIALS),
    await connectDatabend(node, APP_CREDENTIALS),
  ];
  const [opsWatch, appWatch] = [
    await opsClient.watchDirectory("shared"),
    await appClient.watchDirectory("shared"),
  ];
  const meta = await connectAs(node, APP_CREDENTIALS);
  const watch = meta.watch("shared/");
  await watch.ready;
  const nextEvent = getErrorCode(() => readFirstItem(watch));

  node
    .configure({ users: [ADMIN_USER_CONFIG, { ...APP_USER_CONFIG, read: ["app/"] }] })
    .program.signal("SIGHUP");

  expect((await appWatch.completed).status.code).toBe(status.UNAUTHENTICATED);
  await opsClient.runOperations(put("shared/k", "after"));
  await waitUntil("the admin's event", () => opsWatch.items.length > 0);
  expect(await nextEvent).toBe("PERMISSION_DENIED");
  expect(await getErrorCode(() => appClient.get("app/k"))).toBe(status.UNAUTHENTICATED);
  await meta.put("app/k", "the client has logged in again");

  node.configure({ users: [ADMIN_USER_CONFIG, ADMIN_USER_CONFIG] }).program.signal("SIGHUP");
  await waitUntil("the reload error", () => node.readLogs().includes("could not reload"));
  expect(await getHttpStatus(node, APP_CREDENTIALS, "/v1/kv/app/k")).toBe(200);
});
