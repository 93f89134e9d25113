// Needs Debian's `prometheus`. A real Prometheus scrapes a live cluster with the shipped config, rules and queries.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { sendHttpRequest } from "../support/admin-http.ts";
import { ProcessCluster, PROJECT_DIRECTORY, waitUntil } from "../support/cluster.ts";

const DIRECTORY = join(PROJECT_DIRECTORY, "deploy/monitoring");
const readMonitoringFile = (name: string) => readFileSync(join(DIRECTORY, name), "utf8");

const cluster = new ProcessCluster();
let prometheus, prometheusExited, prometheusAddress;

async function callPrometheusApi(path: string, query = {}) {
  const response = (
    await sendHttpRequest(prometheusAddress, `/api/v1/${path}?${new URLSearchParams(query)}`)
  ).json();
  if (response.status !== "success") throw new Error(response.error);
  return response.data;
}

const getAlertNames = async () => [
  ...new Set((await callPrometheusApi("alerts")).alerts.map(({ labels }) => labels.alertname)),
];

beforeAll(async () => {
  await cluster.bootstrap(3);
  const config = readMonitoringFile("prometheus.yml")
    .replace(/127\.0\.0\.1:28(\d)01/g, (_, id) => cluster.node(Number(id)).adminAddress)
    .replaceAll("15s", "1s");
  writeFileSync(join(cluster.directory, "prometheus.yml"), config);
  cpSync(join(DIRECTORY, "alerts.yml"), join(cluster.directory, "alerts.yml"));
  prometheusAddress = `127.0.0.1:${(await cluster.allocatePorts())[0]}`;
  const flags = [
    "--config.file=prometheus.yml",
    "--storage.tsdb.path=series",
    `--web.listen-address=${prometheusAddress}`,
  ];
  prometheus = spawn("prometheus", flags, { cwd: cluster.directory, stdio: "ignore" });
  prometheusExited = once(prometheus, "close");
  await waitUntil(
    "three targets",
    async () => (await callPrometheusApi("query", { query: "up == 1" })).result.length === 3,
  );
});

afterAll(async () => {
  prometheus?.kill("SIGKILL");
  await prometheusExited;
  await cluster.close();
});

test("promtool accepts the scrape config and the alert rules", () => {
  const report = execFileSync("promtool", ["check", "config", "prometheus.yml"], {
    cwd: DIRECTORY,
    encoding: "utf8",
  });
  expect(report).toMatch(/SUCCESS: [1-9]\d* rules found/);
});

test("every dashboard query returns numeric samples", async () => {
  const { panels, templating } = JSON.parse(readMonitoringFile("grafana-dashboard.json"));
  const [, metric, label] = /^label_values\((\w+), (\w+)\)$/.exec(templating.list[1].query);
  const [name] = await callPrometheusApi(`label/${label}/values`, { "match[]": metric });
  const queries = panels.flatMap(({ targets }) => targets.map(({ expr }) => expr));
  expect(queries.length).toBeGreaterThanOrEqual(panels.length);
  for (const template of queries) {
    const query = template.replaceAll("$cluster", name).replaceAll("$__rate_interval", "5m");
    await waitUntil(`numbers from ${query}`, async () => {
      const node = cluster.node(1);
      await sendHttpRequest(node.adminAddress, "/v1/kv/load", { method: "PUT", body: "x" });
      await Promise.all([node.get("/v1/kv/load"), node.get("/v1/ctrl/trigger_snapshot")]);
      return (await callPrometheusApi("query", { query })).result.some(({ value }) =>
        Number.isFinite(Number(value[1])),
      );
    });
  }
});

test("every metric that an alert names is served", async () => {
  const servedMetrics = await callPrometheusApi("label/__name__/values");
  const alertMetrics = readMonitoringFile("alerts.yml").match(/metasrv_\w+/g);
  expect(servedMetrics).toEqual(expect.arrayContaining(alertMetrics));
});

test("losing one voter and then a second raises the alerts for each", async () => {
  await waitUntil(
    "no alert about the members",
    async () => !(await getAlertNames()).some((name) => /Down|Leader$|Tolerated/.test(name)),
  );
  const [firstFollower, secondFollower] = await cluster.getFollowers();
  const waitForAlerts = (...names) =>
    waitUntil(
      names.join(" and "),
      async () => (await getAlertNames()).filter((name) => names.includes(name)).length === names.length,
    );
  await firstFollower.kill();
  await waitForAlerts("MetaNodeDown", "MetaNoFailureTolerated");
  await secondFollower.kill();
  await waitForAlerts("MetaNoLeader", "MetaNodeNotReady", "MetaAlarm");
  expect((await callPrometheusApi("rules")).groups[0].rules.filter(({ health }) => health !== "ok")).toEqual(
    [],
  );
});
