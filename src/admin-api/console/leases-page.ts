import { fetchJson, pollUntilAborted } from "./api.ts";
import { el, createNotice, renderChildren, createTable, type Child } from "./dom.ts";
import type { PageFactory } from "./node-status-poller.ts";
import { formatCount, formatDuration, escapeInvisible } from "./format.ts";
import { createErrorNotice } from "./sign-in.ts";
import type { BoundedList, LeaseView, LockView } from "./wire.ts";

const POLL_INTERVAL_MS = 2000;

export const createLeasesPage: PageFactory = (poller, signal) => {
  const page = el("div", { class: "stack" });
  void pollUntilAborted(signal, POLL_INTERVAL_MS, async () => {
    const options = { query: { stale: !poller.isReady }, signal };
    try {
      const [locks, leases] = await Promise.all([
        fetchJson<BoundedList<LockView>>("/v1/locks", options),
        fetchJson<BoundedList<LeaseView>>("/v1/leases", options),
      ]);
      renderChildren(
        page,
        options.query.stale && createNotice("warn", "This is the node's own copy, which may be stale."),
        createListCard("Locks", locks, ["Name", "Held", "Holders", "Waiting"], createLockRow),
        createListCard("Leases", leases, ["Lease", "User", "Time to live", "Left"], createLeaseRow),
      );
    } catch (error) {
      renderChildren(page, createErrorNotice(error, poller.hasUsers));
    }
  });
  return page;
};

function createListCard<Item>(
  title: string,
  list: BoundedList<Item>,
  headings: string[],
  createRow: (item: Item) => Child[],
) {
  return el(
    "section",
    { class: "card scroll", "aria-label": title },
    el("h2", {}, title, list.truncated && el("small", {}, `the first ${formatCount(list.items.length)}`)),
    list.items.length === 0
      ? createNotice("quiet", "There are none.")
      : createTable(headings, list.items.map(createRow)),
  );
}

function createLockRow({ name, permits, held, holders, waiters }: LockView): Child[] {
  return [
    el("span", { class: "key-name" }, escapeInvisible(name)),
    `${formatCount(held)} of ${formatCount(permits)}`,
    el("div", {}, ...holders.map(({ lease, token }) => el("div", {}, `lease ${lease}, token ${token}`))),
    formatCount(waiters),
  ];
}

function createLeaseRow({ lease, user, ttl_ms: ttlMs, remaining_ms: remainingMs }: LeaseView): Child[] {
  return [String(lease), escapeInvisible(user) || "–", formatDuration(ttlMs), formatDuration(remainingMs)];
}
