import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { connect } from "../../src/client/index.ts";
import { LIMITS } from "../../src/protocol/limits.ts";
import { sendHttpRequest } from "../support/admin-http.ts";
import { ProcessCluster, waitUntil } from "../support/cluster.ts";

const cluster = new ProcessCluster({
  users: [
    { name: "root", password: "root-password", admin: true },
    { name: "app", password: "app-password", read: ["app/"], write: ["app/"] },
  ],
});
beforeAll(() => cluster.bootstrap(2));
afterAll(() => cluster.close());

const sendRequest = (id, method, path, options = {}) =>
  sendHttpRequest(cluster.node(id).adminAddress, path, { method, auth: "root:root-password", ...options });
const put = (path, body, options = {}) => sendRequest(1, "PUT", path, { body, ...options });
const get = (path, options = {}) => sendRequest(2, "GET", path, options);

test("a value written through one member is read unchanged from another, whatever its content type", async () => {
  const value = Buffer.from([0xef, 0xbb, 0xbf, 0x7b, 0, 0xff, 13, 10]);
  for (const type of [
    "application/json",
    "application/x-www-form-urlencoded",
    "text/plain; charset=latin1",
  ]) {
    const { seq } = (await put("/v1/kv/bytes/%C3%A9+1", value, { headers: { "content-type": type } })).json();
    expect(await get("/v1/kv?key=bytes/%C3%A9%2B1")).toMatchObject({
      bytes: value,
      headers: { "meta-seq": String(seq), "content-type": "application/octet-stream" },
    });
  }
  expect((await sendRequest(1, "DELETE", "/v1/kv/bytes/%C3%A9+1")).json()).toEqual({ deleted: true });
  expect((await sendRequest(1, "DELETE", "/v1/kv/bytes/%C3%A9+1")).json()).toEqual({ deleted: false });
  expect((await get("/v1/kv/bytes/%C3%A9+1")).status).toBe(404);
});

test.each(["odd/a//b/", "odd/100%", "odd/%2F", "odd/a;b?c#d", `odd/${"é".repeat(LIMITS.keyBytes / 2 - 2)}`])(
  "a key means the same in the path and in the query (%#)",
  async (key) => {
    expect((await put(`/v1/kv/${key.split("/").map(encodeURIComponent).join("/")}`, "")).status).toBe(200);
    expect(await get(`/v1/kv?key=${encodeURIComponent(key)}`)).toMatchObject({ status: 200, text: "" });
  },
);

test("a write conditional on an old seq changes nothing", async () => {
  const { seq } = (await put("/v1/kv/guarded?if_seq=0", "first")).json();
  expect(await put("/v1/kv/guarded?if_seq=0", "again")).toMatchObject({
    status: 409,
    headers: { "meta-error-code": "VERSION_CONFLICT" },
  });
  expect((await put(`/v1/kv/guarded?if_seq=${seq}`, "second")).status).toBe(200);
  expect((await sendRequest(1, "DELETE", `/v1/kv/guarded?if_seq=${seq}`)).status).toBe(409);
  expect((await get("/v1/kv/guarded")).text).toBe("second");
});

test.each([
  ["/v1/kv/bad?ifseq=1", "ifseq"],
  ["/v1/kv/bad?if_seq=", "if_seq"],
  ["/v1/kv/bad?if_seq=1&if_seq=2", "if_seq"],
  ["/v1/kv/bad?ttl_ms=-5", "ttl_ms"],
  ["/v1/kv/bad?expires_at_ms=1800000000", "epoch ms"],
  ["/v1/kv/bad?key=other", "one key"],
  ["/v1/kv/", "one key"],
  ["/v1/kv?key=bad%ff", "UTF-8"],
])("PUT %s is rejected, and stores nothing", async (path, cause) => {
  expect(await put(path, "x")).toMatchObject({ status: 400, text: expect.stringContaining(cause) });
  expect((await get("/v1/keys?prefix=bad")).json().keys).toEqual([]);
});

test("a value above the limit is rejected before the body is sent", async () => {
  const response = await put("/v1/kv/huge", "", { headers: { "content-length": LIMITS.valueBytes + 1 } });
  expect(response).toMatchObject({ status: 413, text: expect.stringContaining(String(LIMITS.valueBytes)) });
});

test("a list returns common prefixes, pages, expiry times and values", async () => {
  await put("/v1/kv/list/a?ttl_ms=3600000", "text");
  await put("/v1/kv/list/b/1", "");
  await put("/v1/kv/list/c", Buffer.of(0xff));
  expect((await get("/v1/keys?prefix=list/&folders=true&values=true&limit=2")).json()).toMatchObject({
    folders: ["list/b/"],
    keys: [{ key: "list/a", size: 4, value: "text", expires_at_ms: expect.any(Number) }],
    next: "list/c",
  });
  expect((await get("/v1/keys?prefix=list/&values=true&from=list/c")).json()).toMatchObject({
    keys: [{ key: "list/c", value_base64: "/w==" }],
    next: null,
  });
});

test("a long-polling list returns on the next change, misses no earlier change, and leaks no watch", async () => {
  const getWatchCount = async () => (await get("/v1/node")).json().cluster.watches;
  const { index } = (await get("/v1/keys?prefix=live/")).json();
  const pendingList = get(`/v1/keys?prefix=live/&wait=${index}`);
  await waitUntil("the list to wait", async () => (await getWatchCount()) === 1);
  await put("/v1/kv/live/a", "1");
  expect((await pendingList).json().keys).toHaveLength(1);
  const lateList = (await get(`/v1/keys?prefix=live/&wait=${index}`)).json();
  expect(lateList.keys).toHaveLength(1);

  const abortController = new AbortController();
  const abortedList = get(`/v1/keys?prefix=live/&wait=${lateList.index}`, { signal: abortController.signal });
  await waitUntil("the list to wait", async () => (await getWatchCount()) === 1);
  abortController.abort();
  await expect(abortedList).rejects.toThrow("aborted");
  await waitUntil("the watch to close", async () => (await getWatchCount()) === 0);
});

test("a user can access only their own prefixes, leases and locks", async () => {
  const rootClient = await connect({
    endpoints: cluster.endpoints,
    username: "root",
    password: "root-password",
  });
  onTestFinished(() => rootClient.close());
  await Promise.all([
    rootClient.lock("app/job"),
    rootClient.lock("secret/job"),
    rootClient.put("secret/a", "x"),
  ]);
  const appLogin = { auth: "app:app-password" };

  expect((await put("/v1/kv/app/a", "x", appLogin)).status).toBe(200);
  expect((await put("/v1/kv/secret/a", "x", appLogin)).status).toBe(403);
  expect((await sendRequest(1, "DELETE", "/v1/kv/secret/a", appLogin)).status).toBe(403);
  for (const path of ["/v1/kv/secret/a", "/v1/kv/secret/a?stale=true", "/v1/keys", "/v1/keys?prefix=app"]) {
    expect((await get(path, appLogin)).status, path).toBe(403);
  }
  expect((await get("/v1/keys?prefix=app/&from=secret/", appLogin)).json().keys).toEqual([]);
  expect((await get("/v1/locks", appLogin)).json().items).toMatchObject([{ name: "app/job", held: 1 }]);
  expect((await get("/v1/leases", appLogin)).json().items).toEqual([]);
  expect((await get("/v1/locks")).json().items).toHaveLength(2);
});

test("no command and no admin page shows a password or the environment", async () => {
  const links = [...(await get("/commands")).text.matchAll(/href="(\/commands\/\w+)"/g)].map(
    ([, link]) => link,
  );
  expect(links).toEqual(expect.arrayContaining(["/commands/icfg", "/commands/system_properties"]));
  for (const path of [...links, "/v1/config", "/v1/node", "/metrics"]) {
    const { status, text } = await get(path.replace(/(stmk|set_trace_mask)$/, "$1?traceMask=0"));
    expect(status, path).toBe(200);
    for (const secret of ["root-password", "app-password", process.env.PATH])
      expect(text).not.toContain(secret);
  }
});
