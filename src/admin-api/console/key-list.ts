import { fetchJson, pollUntilAborted } from "./api.ts";
import { el, createNotice, renderChildren, type Child } from "./dom.ts";
import type { NodeStatusPoller } from "./node-status-poller.ts";
import { formatBytes, formatDuration, escapeInvisible } from "./format.ts";
import { createErrorNotice } from "./sign-in.ts";
import type { KeyPage, KeyView } from "./wire.ts";

/**
 * The key browser's navigation state. Stored in the URL hash, so that links can be shared and the back button works.
 */
export interface KeyBrowserLocation {
  readonly prefix: string;
  readonly from?: string | undefined;
  readonly key?: string | undefined;
}

export function formatLocationHash({ prefix, from, key }: KeyBrowserLocation): string {
  const parameters = Object.entries({ prefix, from, key }).filter(
    (entry): entry is [string, string] => entry[1] !== undefined,
  );
  return `#keys?${new URLSearchParams(parameters)}`;
}

export function getBrowserLocation(): KeyBrowserLocation {
  const query = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
  return {
    prefix: query.get("prefix") ?? "",
    from: query.get("from") ?? undefined,
    key: query.get("key") ?? undefined,
  };
}

/** The minimum interval between list requests, however often the keys change. */
const POLL_INTERVAL_MS = 700;
const LONG_POLL_TIMEOUT_MS = 40_000;

/** Long-polls one page of keys and renders it into `element`. Returns a function that renders the page again. */
export function pollKeyList(
  element: HTMLElement,
  poller: NodeStatusPoller,
  browserLocation: KeyBrowserLocation,
  signal: AbortSignal,
): () => void {
  let page: KeyPage | undefined;
  let lastError: unknown;
  const render = () =>
    renderChildren(
      element,
      lastError !== undefined && createErrorNotice(lastError, poller.hasUsers),
      ...(page ? createListElements(page, browserLocation) : []),
    );
  void pollUntilAborted(signal, POLL_INTERVAL_MS, async () => {
    const stale = !poller.isReady;
    const wait = stale || lastError !== undefined ? undefined : page?.index;
    const query = { prefix: browserLocation.prefix, from: browserLocation.from, folders: true, stale, wait };
    try {
      page = await fetchJson<KeyPage>("/v1/keys", { query, signal, timeoutMs: LONG_POLL_TIMEOUT_MS });
      lastError = undefined;
    } catch (error) {
      lastError = error;
    }
    if (!signal.aborted) render();
  });
  return render;
}

function createListElements(
  { folders: commonPrefixes, keys, next }: KeyPage,
  { prefix, from }: KeyBrowserLocation,
): Child[] {
  const parentPrefixLength = prefix.lastIndexOf("/") + 1;
  const createNameElement = (name: string) =>
    el("span", { class: "key-name" }, escapeInvisible(name.slice(parentPrefixLength)) || "(this prefix)");
  const selectedKey = getBrowserLocation().key;
  const rows = [
    ...commonPrefixes.map((commonPrefix) =>
      el(
        "a",
        { class: "common-prefix", href: formatLocationHash({ prefix: commonPrefix }) },
        createNameElement(commonPrefix),
      ),
    ),
    ...keys.map((view) =>
      el(
        "a",
        {
          href: formatLocationHash({ prefix, from, key: view.key }),
          "aria-current": view.key === selectedKey && "true",
        },
        createNameElement(view.key),
        el("small", {}, formatKeyMetadata(view)),
      ),
    ),
  ];
  return [
    rows.length === 0
      ? createNotice("quiet", "No keys here.")
      : el("nav", { class: "rows", "aria-label": "Keys" }, ...rows),
    el(
      "div",
      { class: "actions" },
      from !== undefined && el("a", { class: "button", href: formatLocationHash({ prefix }) }, "First page"),
      next !== null &&
        el("a", { class: "button", href: formatLocationHash({ prefix, from: next }) }, "Next page"),
    ),
  ];
}

function formatKeyMetadata({ seq, size, expires_at_ms: expiresAtMs, lease }: KeyView): string {
  const expiry = expiresAtMs !== undefined && `${formatDuration(expiresAtMs - Date.now())} left`;
  return [lease !== undefined && "leased", expiry, formatBytes(size), `seq ${seq}`]
    .filter(Boolean)
    .join(" · ");
}
