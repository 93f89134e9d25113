import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { get as httpsGet } from "node:https";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { MAX_CONNECTIONS } from "../../src/admin-api/admin-port.ts";
import { parseAddress } from "../../src/common/address.ts";
import { LIMITS } from "../../src/protocol/limits.ts";
import { TlsMaterial } from "../../src/transport/tls-material.ts";
import { parseMetricSamples, sendHttpRequest } from "../support/admin-http.ts";
import { createCertificateAuthority } from "../support/certificates.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import { startAdminPorts } from "./open-ports.ts";

const BROWSER_HEADERS = { "user-agent": "Mozilla/5.0" };
const STAT_RESET_PATH = "/commands/stat_reset";

test("during start-up, liveness passes, readiness fails with a reason, and metrics are served", async () => {
  const { admin } = await startAdminPorts();
  expect(await sendHttpRequest(admin, "/v1/health")).toMatchObject({
    status: 200,
    text: '{"status":"pass"}',
  });
  for (const path of ["/v1/ready", "/v1/cluster/nodes", "/v1/kv/a"]) {
    expect(await sendHttpRequest(admin, path)).toMatchObject({
      status: 503,
      text: expect.stringContaining("starting"),
    });
  }
  const samples = parseMetricSamples((await sendHttpRequest(admin, "/metrics")).text);
  expect(samples.metasrv_server_ready).toBe(0);
  expect(samples).not.toHaveProperty("metasrv_server_current_term");
});

test("only status routes accept an unknown Host name", async () => {
  const { admin, routes } = await startAdminPorts();
  const acceptedUrls = [];
  for (const { method, url } of routes) {
    const { status } = await sendHttpRequest(admin, url, { method, headers: { host: "rebound.example:80" } });
    if (status !== 403) acceptedUrls.push(url);
  }
  expect(acceptedUrls).toEqual(routes.filter(({ level }) => level === "status").map(({ url }) => url));
  expect(acceptedUrls).toEqual(
    expect.arrayContaining(["/v1/health", "/v1/ready", "/metrics", "/v1/cluster/nodes"]),
  );
});

test.each([
  ["localhost:1", 200],
  ["LOCALHOST.", 200],
  ["[::1]:1", 200],
  ["192.0.2.7", 200],
  ["meta.example:8443", 200],
  ["localhost.rebound.example", 403],
  ["127.0.0.1.rebound.example", 403],
  ["not a name", 403],
])("a request with Host %s returns status %i", async (host, status) => {
  const { admin } = await startAdminPorts();
  expect((await sendHttpRequest(admin, "/v1/config", { headers: { host } })).status).toBe(status);
});

test("with TLS, the names in the certificate are accepted as Host names", async () => {
  const files = await (await createCertificateAuthority()).issue(["localhost", "certified.example"]);
  const tls = TlsMaterial.load({
    cert: { setting: "cert", path: files.cert },
    key: { setting: "key", path: files.key },
  });
  const { admin } = await startAdminPorts({ tls });
  const getStatusForHost = async (host) => {
    const options = { ca: readFileSync(files.ca), servername: "localhost", headers: { host }, agent: false };
    const [response] = await once(httpsGet(`https://${admin}/v1/config`, options), "response");
    return response.resume().statusCode;
  };
  expect([await getStatusForHost("certified.example"), await getStatusForHost("other.example")]).toEqual([
    200, 403,
  ]);
});

test.each([
  ["another site", { "sec-fetch-site": "cross-site" }],
  ["another port of this host", { "sec-fetch-site": "same-site" }],
  ["a redirect from a link in a mail", { "sec-fetch-site": "none" }],
  ["another origin", { origin: "http://page.example" }],
  ["a sandboxed frame", { origin: "null" }],
  ["a link on another site", { referer: "http://page.example/" }],
  ["an image request without a Referer", BROWSER_HEADERS],
])("a GET with side effects is rejected when it comes from %s", async (_source, headers) => {
  const { admin, context } = await startAdminPorts();
  context.stats.counters.receivedCount = 7;
  expect((await sendHttpRequest(admin, STAT_RESET_PATH, { headers })).status).toBe(403);
  expect(context.stats.counters.receivedCount).toBe(7);
});

test("a read-only request from the address bar is accepted", async () => {
  const { admin } = await startAdminPorts();
  const headers = { ...BROWSER_HEADERS, "sec-fetch-site": "none" };
  expect((await sendHttpRequest(admin, "/v1/config", { headers })).status).toBe(200);
});

test("idle connections at the connection limit do not block the health check", async () => {
  const { admin } = await startAdminPorts();
  for (let connectionIndex = 0; connectionIndex < MAX_CONNECTIONS; connectionIndex++) {
    const socket = connect(parseAddress(admin)).on("error", () => undefined);
    onTestFinished(() => void socket.destroy());
    await once(socket, "connect");
  }
  expect((await sendHttpRequest(admin, "/v1/health")).status).toBe(200);
});

test("requests from the console and curl are accepted, and a HEAD runs no action", async () => {
  const { admin, context } = await startAdminPorts();
  const sources = [{ "sec-fetch-site": "same-origin" }, { referer: `http://${admin}/` }];
  for (const headers of [...sources.map((source) => ({ ...BROWSER_HEADERS, ...source })), {}]) {
    expect((await sendHttpRequest(admin, STAT_RESET_PATH, { headers })).status).toBe(200);
  }
  context.stats.counters.receivedCount = 7;
  await sendHttpRequest(admin, STAT_RESET_PATH, { method: "HEAD" });
  expect(context.stats.counters.receivedCount).toBe(7);
});

test("a cross-site link opens the console, whose content security policy blocks other origins", async () => {
  const { admin } = await startAdminPorts();
  const { status, headers } = await sendHttpRequest(admin, "/", {
    headers: { ...BROWSER_HEADERS, "sec-fetch-site": "cross-site" },
  });
  expect(status).toBe(200);
  expect(headers["content-security-policy"]).toMatch(/default-src 'none'.*frame-ancestors 'none'/);
  expect((await sendHttpRequest(admin, "/console/..%2fadmin-port.js")).status).toBe(404);
});

test("a non-admin user can neither inspect nor control the node", async () => {
  const users = [{ name: "app", password: "pass:wörd", admin: false, read: [""], write: [""] }];
  const { admin, routes } = await startAdminPorts({ users });
  expect((await sendHttpRequest(admin, "/v1/user", { auth: "app:pass:wörd" })).json()).toEqual({
    user: "app",
    admin: false,
  });
  const adminRoutes = routes.filter(({ level }) => level === "admin" || level === "control");
  expect(adminRoutes.map(({ url }) => url)).toEqual(
    expect.arrayContaining(["/v1/config", "/commands/wchc", STAT_RESET_PATH]),
  );
  for (const { method, url } of adminRoutes) {
    expect((await sendHttpRequest(admin, url, { method })).status, url).toBe(401);
    expect((await sendHttpRequest(admin, url, { method, auth: "app:pass:wörd" })).status, url).toBe(403);
  }
});

test("stalled uploads share one byte budget, and release their reservations when they close", async () => {
  const { admin } = await startAdminPorts();
  const options = { ...parseAddress(admin), method: "PUT", path: "/v1/kv/a", agent: false };
  const stalledUploads = Array.from({ length: 5 }, () =>
    request({ ...options, headers: { "content-length": LIMITS.valueBytes, expect: "100-continue" } }).on(
      "error",
      () => undefined,
    ),
  );
  await Promise.all(stalledUploads.map((upload) => once(upload, "continue")));
  const sendPut = async () => (await sendHttpRequest(admin, "/v1/kv/b", { method: "PUT", body: "x" })).status;
  expect(await sendPut()).toBe(429);
  expect((await sendHttpRequest(admin, "/v1/health")).status).toBe(200);

  for (const upload of stalledUploads) upload.destroy();
  await waitUntil("the body budget to be released", async () => (await sendPut()) === 503);
});

test("metrics have databend-meta's names and bounds, and label values are escaped", async () => {
  const { admin, context, peerTraffic } = await startAdminPorts();
  const connection = context.stats.getConnection("peer");
  connection.end({ kind: "write", name: "Put" }, connection.begin(10) - 80_000, 10, 3);
  context.timings.recordLogSync(0.4);
  peerTraffic.getOutbound(2).sentBytes = 77;
  peerTraffic.getInbound('a"}\nb:1').receivedBytes = 5;
  peerTraffic.observer.onAppendSent(2, 0.003);

  const { text, headers } = await sendHttpRequest(admin, "/v1/metrics");
  expect(headers["content-type"]).toContain("openmetrics");
  expect(parseMetricSamples(text)).toMatchObject({
    metasrv_meta_network_req_success_total: 7,
    metasrv_meta_network_req_failed_total: 3,
    metasrv_server_proposals_failed_total: 3,
    'metasrv_meta_network_rpc_delay_write_ms_bucket{le="70000"}': 0,
    'metasrv_meta_network_rpc_delay_write_ms_bucket{le="+Inf"}': 10,
    'metasrv_server_log_sync_seconds_bucket{le="0.0002"}': 0,
    'metasrv_server_log_sync_seconds_bucket{le="0.0005"}': 1,
    'metasrv_raft_network_sent_bytes_total{to="2"}': 77,
    'metasrv_raft_network_recv_bytes_total{from="a\\"}\\nb:1"}': 5,
    'metasrv_raft_network_append_sent_seconds_bucket{to="2",le="0.002"}': 0,
    'metasrv_raft_network_append_sent_seconds_bucket{to="2",le="0.004"}': 1,
  });
  expect(text.match(/rpc_delay_ms_bucket/g)).toHaveLength(31);
});
