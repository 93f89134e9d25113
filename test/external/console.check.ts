// Needs Debian's `chromium`.
import { once } from "node:events";
import { createServer } from "node:http";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { connect } from "../../src/client/index.ts";
import { sendHttpRequest } from "../support/admin-http.ts";
import { startCluster, waitUntil, type NodeProcess } from "../support/cluster.ts";
import { launchBrowser } from "./browser.ts";

let browser;
beforeAll(async () => void (browser = await launchBrowser()));
afterAll(() => browser.close());

/** The test fails if the page throws, breaks its content security policy or calls anything but the node. */
async function openConsole(node: NodeProcess, hash = "") {
  const page = await browser.newPage();
  const pageErrors = [];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => pageErrors.push(error.message));
  page.on("console", (line) => /Security Policy|Trusted/.test(line.text()) && pageErrors.push(line.text()));
  page.on(
    "request",
    (request) => request.url().includes(`http://${node.adminAddress}/`) || pageErrors.push(request.url()),
  );
  onTestFinished(async () => {
    await page.close();
    expect(pageErrors).toEqual([]);
  });
  await page.goto(`http://${node.adminAddress}/${hash}`);
  const waitForText = (text) => page.getByText(text).first().waitFor();
  const clickButton = (name) => page.getByRole("button", { name, exact: true }).last().click();
  const clickLink = (name) => page.getByRole("link", { name }).first().click();
  return { page, waitForText, clickButton, clickLink };
}

async function connectToNode(node: NodeProcess) {
  const client = await connect({ endpoints: [node.grpcAddress] });
  onTestFinished(() => client.close());
  return client;
}

test("the console shows the leader and failed nodes, and changes members only after a confirmation", async () => {
  const cluster = await startCluster(3);
  const leader = await cluster.waitForLeader();
  const [successor, otherFollower] = await cluster.getFollowers();
  const { page, waitForText, clickButton } = await openConsole(leader);
  await waitForText("The cluster tolerates 1 failure.");
  await page.getByRole("img", { name: `node ${leader.id}, leader, up` }).waitFor();

  await clickButton(`Make node ${successor.id} the leader`);
  await clickButton("Transfer leadership");
  await page.getByRole("img", { name: `node ${successor.id}, leader, up` }).waitFor();

  await otherFollower.kill();
  await waitForText(`Serving, but node ${otherFollower.id} is down`);
  await clickButton(`Remove node ${successor.id}`);
  await waitForText(`Node ${successor.id} cannot be removed`);
  await clickButton("Close");
  await clickButton(`Remove node ${otherFollower.id}`);
  await waitForText("would then tolerate 0 failures");
  await clickButton("Cancel");
  expect(await leader.getRoles()).toHaveProperty(String(otherFollower.id));
  await clickButton(`Remove node ${otherFollower.id}`);
  await page.getByRole("dialog").getByRole("button", { name: "Remove" }).click();
  await cluster.waitForVoters([leader.id, successor.id]);
});

test("without a quorum the console shows the reason and the keys; if its node is down, it links to the others", async () => {
  const cluster = await startCluster(2);
  const node = cluster.node(1);
  await sendHttpRequest(node.adminAddress, "/v1/kv/kept", { method: "PUT", body: "still here" });
  await cluster.node(2).kill();
  await node.waitUntilNotReady(/quorum|no leader/);
  const { page, waitForText, clickLink } = await openConsole(node);
  await waitForText("This node reaches 1 of 2 voters. Unreachable: node 2.");
  await clickLink("Keys");
  await clickLink("kept");
  await waitForText("still here");
  await waitForText("may be stale");
  expect(await page.getByRole("button", { name: "Edit" }).isDisabled()).toBe(true);

  await node.kill();
  await waitForText("Node 1 is unreachable");
  expect(await page.getByRole("link", { name: "node 2" }).getAttribute("href")).toContain(
    `:${cluster.node(2).adminPort}/`,
  );
  for (const member of cluster.nodes) member.start();
  await page.locator(".banner").waitFor({ state: "detached" });
});

test("keys are browsed by directory and page, update live, and are never rendered as HTML", async () => {
  const node = (await startCluster(1)).node(1);
  const client = await connectToNode(node);
  const markup = '<img src=x onerror="document.title=1">';
  await Promise.all(Array.from({ length: 150 }, (_, index) => client.put(`many/${1000 + index}`, "x")));
  await client.lock(markup);
  const { page, waitForText, clickButton, clickLink } = await openConsole(node, "#keys");
  await clickLink("many/");
  await clickLink("Next page");
  await waitForText("1149");

  await page.getByLabel("Prefix").fill("live/");
  await waitForText("No keys here.");
  await client.put(`live/${markup}`, `{"html":${JSON.stringify(markup)}}`);
  await clickLink(markup);
  await waitForText('"html": "<img');
  await client.put(`live/${markup}`, Buffer.of(0xca, 0xfe));
  await clickButton("Hex");
  await waitForText("ca fe");
  expect(await page.locator("main img").count()).toBe(0);
  await clickLink("Leases and locks");
  await page.getByRole("cell", { name: markup }).waitFor();

  await clickLink("Cluster");
  await waitUntil("a line in the chart", async () =>
    (await page.locator(".chart path.series-0").first().getAttribute("d")).includes("L"),
  );
});

test("an edit keeps the key's expiry, and never overwrites a change that it has not seen", async () => {
  const node = (await startCluster(1)).node(1);
  const client = await connectToNode(node);
  const getStoredValue = () => sendHttpRequest(node.adminAddress, "/v1/kv/app/mode");
  await client.put("app/mode", "old", { ttlMs: 3_600_000 });
  const expiry = (await getStoredValue()).headers["meta-expires-at-ms"];
  const { page, waitForText, clickButton } = await openConsole(node, "#keys?prefix=app/&key=app/mode");
  await clickButton("Edit");
  await page.getByLabel("New value").fill("mine");
  await clickButton(/^Save/);
  await page.getByLabel("New value").waitFor({ state: "hidden" });
  expect(await getStoredValue()).toMatchObject({ text: "mine", headers: { "meta-expires-at-ms": expiry } });

  await clickButton("Edit");
  await page.getByLabel("New value").fill("too late");
  await client.put("app/mode", "theirs");
  await waitForText("has changed since you began");
  await clickButton(/^Save/);
  await waitForText("nothing was changed");
  expect((await getStoredValue()).text).toBe("theirs");

  await clickButton("Discard");
  await clickButton("Delete");
  await clickButton("Delete key");
  await waitForText("does not exist now");
  await clickButton("New key");
  await page.getByLabel("Key", { exact: true }).fill("app/new");
  await clickButton("Create key");
  await waitForText("The value is empty.");
});

test("with users configured, the status is public, and keys and controls require a login", async () => {
  const node = (await startCluster(1, { users: [{ name: "ops", password: "pässword", admin: true }] })).node(
    1,
  );
  const { page, waitForText, clickButton, clickLink } = await openConsole(node);
  await waitForText("Healthy");
  await clickLink("Keys");
  await waitForText("This page requires a login.");
  await clickButton("Sign in");
  await page.getByLabel("User").fill("ops");
  await page.getByLabel("Password").fill("wrong");
  await clickButton("Sign in");
  await waitForText("Wrong user name or password.");
  await page.getByLabel("Password").fill("pässword");
  await clickButton("Sign in");
  await waitForText("No keys here.");

  await clickLink("Node");
  await clickButton("debug");
  await clickButton("write");
  await waitUntil("the new settings", async () => {
    const { log_level: level, tracing } = await node.getJson("/v1/node");
    return level === "debug" && tracing.includes("write");
  });
});

test("a cross-site page cannot run commands on the admin port", async () => {
  const node = (await startCluster(1)).node(1);
  const commandUrl = `http://${node.adminAddress}/commands/stmk?traceMask=2`;
  const html = `<img referrerpolicy="no-referrer" src="${commandUrl}"><iframe src="${commandUrl}"></iframe>`;
  const crossSiteServer = createServer((request, response) =>
    request.url === "/redirect"
      ? response.writeHead(302, { location: commandUrl }).end()
      : response.setHeader("content-type", "text/html").end(html),
  );
  await once(crossSiteServer.listen(0, "127.0.0.1"), "listening");
  const page = await browser.newPage();
  onTestFinished(() => page.close().then(() => void crossSiteServer.close()));

  await page.goto(`http://localhost:${crossSiteServer.address().port}/`);
  await page.evaluate((url) => fetch(url, { mode: "no-cors" }).catch(() => undefined), commandUrl);
  await page.goto(`http://localhost:${crossSiteServer.address().port}/redirect`);
  expect((await node.getJson("/commands/gtmk")).tracemask).toBe(0);
  await page.goto(`http://${node.adminAddress}/commands`);
  await page.evaluate((url) => fetch(url).then(() => undefined), commandUrl);
  expect((await node.getJson("/commands/gtmk")).tracemask).toBe(2);
});
