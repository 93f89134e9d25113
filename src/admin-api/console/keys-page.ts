import { showDialog, createField } from "./dialog.ts";
import { createButton, el, createNotice, renderChildren } from "./dom.ts";
import type { PageFactory } from "./node-status-poller.ts";
import { escapeInvisible } from "./format.ts";
import { getBrowserLocation, pollKeyList, formatLocationHash, type KeyBrowserLocation } from "./key-list.ts";
import { KeyPanel } from "./key-panel.ts";
import { writeRecord } from "./records.ts";

const SEARCH_DEBOUNCE_MS = 200;

export const createKeysPage: PageFactory = (poller, signal) => {
  const search = el("input", {
    type: "search",
    placeholder: "Prefix",
    "aria-label": "Prefix",
    spellcheck: "false",
  });
  const newKeyButton = createButton("New key", () => showNewKeyDialog(getBrowserLocation()));
  const staleNotice = el("div");
  const breadcrumbs = el("nav", { class: "breadcrumbs", "aria-label": "Folders" });
  const list = el("div", { class: "stack tight" });
  const detail = el("div", { class: "detail" });
  let activeList:
    { browserLocation: KeyBrowserLocation; controller: AbortController; render: () => void } | undefined;
  let activePanel:
    { key: string | undefined; controller: AbortController; panel: KeyPanel | undefined } | undefined;

  const showList = (browserLocation: KeyBrowserLocation) => {
    if (
      activeList?.browserLocation.prefix === browserLocation.prefix &&
      activeList.browserLocation.from === browserLocation.from
    ) {
      activeList.render();
      return;
    }
    activeList?.controller.abort();
    const controller = new AbortController();
    activeList = {
      browserLocation,
      controller,
      render: pollKeyList(list, poller, browserLocation, AbortSignal.any([signal, controller.signal])),
    };
    if (document.activeElement !== search) search.value = browserLocation.prefix;
    renderChildren(breadcrumbs, ...createBreadcrumbs(browserLocation.prefix));
  };
  const showKey = (key: string | undefined) => {
    // Navigating the list without selecting another key keeps an unsaved edit open.
    if (activePanel && (activePanel.key === key || (key === undefined && activePanel.panel?.hasDraft)))
      return;
    if (activePanel?.panel?.hasDraft && !confirm("Discard your edit?")) return;
    activePanel?.controller.abort();
    const controller = new AbortController();
    const panel =
      key === undefined ? undefined : new KeyPanel(poller, key, AbortSignal.any([signal, controller.signal]));
    activePanel = { key, controller, panel };
    detail.replaceChildren(
      panel?.element ?? el("p", { class: "card placeholder" }, "Choose a key to see its value."),
    );
    panel?.element.scrollIntoView({ block: "nearest" });
  };
  const showCurrentLocation = () => {
    if (!location.hash.startsWith("#keys")) return;
    showList(getBrowserLocation());
    showKey(getBrowserLocation().key);
  };
  addEventListener("hashchange", showCurrentLocation, { signal });
  addEventListener("beforeunload", (event) => activePanel?.panel?.hasDraft && event.preventDefault(), {
    signal,
  });
  showCurrentLocation();

  let debounceTimer: number | undefined;
  search.oninput = () => {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(
      () => signal.aborted || location.replace(formatLocationHash({ prefix: search.value })),
      SEARCH_DEBOUNCE_MS,
    );
  };
  poller.subscribe(signal, () => {
    newKeyButton.disabled = !poller.canWrite;
    const isStale = !poller.isReady && !poller.isUnreachable;
    renderChildren(
      staleNotice,
      isStale && createNotice("warn", "This is the node's own copy, which may be stale."),
    );
  });
  const browser = el(
    "section",
    { class: "card stack tight" },
    el("div", { class: "toolbar" }, search, newKeyButton),
    breadcrumbs,
    list,
  );
  return el("div", { class: "stack" }, staleNotice, el("div", { class: "keys" }, browser, detail));
};

function createBreadcrumbs(prefix: string): HTMLElement[] {
  const prefixLinks = [...prefix.matchAll(/[^/]*\//g)].map(({ 0: name, index }) =>
    el(
      "a",
      { class: "key-name", href: formatLocationHash({ prefix: prefix.slice(0, index) + name }) },
      escapeInvisible(name),
    ),
  );
  return [el("a", { href: formatLocationHash({ prefix: "" }) }, "All keys"), ...prefixLinks];
}

function showNewKeyDialog(browserLocation: KeyBrowserLocation): void {
  const key = el("input", {
    required: true,
    spellcheck: "false",
    autocapitalize: "none",
    value: browserLocation.prefix,
  });
  const value = el("textarea", { spellcheck: "false" });
  const run = async () => {
    await writeRecord(key.value, new TextEncoder().encode(value.value), undefined);
    location.hash = formatLocationHash({ ...browserLocation, key: key.value });
  };
  showDialog({
    title: "New key",
    body: [createField("Key", key), createField("Value", value)],
    action: { label: "Create key", run },
  });
  key.setSelectionRange(key.value.length, key.value.length);
}
