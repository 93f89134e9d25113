import { createClusterPage } from "./cluster-page.ts";
import { el, renderChildren } from "./dom.ts";
import { NodeStatusPoller, type PageFactory } from "./node-status-poller.ts";
import { createKeysPage } from "./keys-page.ts";
import { createLeasesPage } from "./leases-page.ts";
import { createNodePage } from "./node-page.ts";
import { LOGIN_CHANGED_EVENT, createSignInButton } from "./sign-in.ts";
import { createHealthBanner, summarizeHealth } from "./health-summary.ts";

interface Tab {
  readonly hash: string;
  readonly label: string;
  readonly createPage: PageFactory;
}

const HOME_TAB: Tab = { hash: "#cluster", label: "Cluster", createPage: createClusterPage };
const TABS: Tab[] = [
  HOME_TAB,
  { hash: "#keys", label: "Keys", createPage: createKeysPage },
  { hash: "#leases", label: "Leases and locks", createPage: createLeasesPage },
  { hash: "#node", label: "Node", createPage: createNodePage },
];

const poller = new NodeStatusPoller();
const header = el("header");
const healthContainer = el("div");
const pageContainer = el("div", { class: "page" });
let activePage: { tab: Tab; controller: AbortController } | undefined;

const getCurrentTab = () => TABS.find(({ hash }) => location.hash.startsWith(hash)) ?? HOME_TAB;

function openPage(): void {
  activePage?.controller.abort();
  activePage = { tab: getCurrentTab(), controller: new AbortController() };
  pageContainer.replaceChildren(activePage.tab.createPage(poller, activePage.controller.signal));
  renderLayout();
}

function renderLayout(): void {
  const health = summarizeHealth(poller);
  const name = poller.node ? `node ${poller.node.id}` : "";
  const links = TABS.map((tab) =>
    el("a", { href: tab.hash, "aria-current": tab === activePage?.tab && "page" }, tab.label),
  );
  document.title = [health.headline, name, "raft-meta"].filter(Boolean).join(" · ");
  pageContainer.classList.toggle("outdated", poller.isUnreachable);
  renderChildren(
    header,
    el(
      "span",
      { class: "brand" },
      el("img", { src: "/console/icon.svg", alt: "" }),
      "raft-meta",
      el("small", {}, name),
    ),
    el("nav", { "aria-label": "Pages" }, ...links),
    poller.hasUsers && createSignInButton(),
  );
  // A warning or an error appears on every page; the healthy banner appears only on the home page.
  renderChildren(
    healthContainer,
    (health.severity !== "good" || activePage?.tab === HOME_TAB) && createHealthBanner(poller, health),
  );
}

document.body.replaceChildren(header, el("main", { class: "stack" }, healthContainer, pageContainer));
// Pages use stale reads if the node is not ready, so fetch its status before opening a page.
await poller.refresh();
addEventListener("hashchange", () => getCurrentTab() !== activePage?.tab && openPage());
addEventListener(LOGIN_CHANGED_EVENT, openPage);
poller.addEventListener("update", renderLayout);
openPage();
poller.start();
