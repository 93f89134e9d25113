import type { SubscriptionInfo } from "../../node/watches/watch-hub.ts";
import { keyToText, getPrefixRange, getSingleKeyRange, type Key } from "../../protocol/key.ts";
import { collectBoundedList, truncateText } from "../bounded-list.ts";
import { defineCommand, type CommandContext } from "./command.ts";
import { formatTruncationNotice, formatLines, formatGroups } from "./text.ts";

/** A watch belongs to no lease, so the client's address takes the place of ZooKeeper's session id. */
function formatWatcher({ owner }: SubscriptionInfo): string {
  return owner.user === "" ? owner.address : `${owner.user}@${owner.address}`;
}

function formatWatchedPath({ kind, range: { start, end } }: SubscriptionInfo): string {
  const formatKey = (key: Key) => truncateText(keyToText(key));
  if (kind === "lock") return `${formatKey(start)} (lock)`;
  if (end === getSingleKeyRange(start).end) return formatKey(start);
  return end === getPrefixRange(start).end
    ? `${formatKey(start)}*`
    : `${formatKey(start)} .. ${formatKey(end)}`;
}

function groupWatches(
  { currentNode }: CommandContext,
  formatHeading: typeof formatWatchedPath,
  formatItem: typeof formatWatchedPath,
) {
  const { items, truncated } = collectBoundedList(
    currentNode?.watches.listSubscriptions() ?? [],
    (subscription) => subscription,
  );
  const groups = new Map<string, string[]>();
  for (const subscription of items)
    groups.getOrInsert(formatHeading(subscription), []).push(formatItem(subscription));
  return { groups: Object.fromEntries(groups), truncated };
}

export const watchCommands = [
  defineCommand({
    name: "watch_summary",
    shortName: "wchs",
    help: "The number of open watches",
    level: "status",
    execute: ({ currentNode }) => {
      const watchers = new Set<string>();
      const paths = new Set<Key>();
      for (const subscription of currentNode?.watches.listSubscriptions() ?? []) {
        watchers.add(formatWatcher(subscription));
        paths.add(subscription.range.start);
      }
      return {
        num_connections: watchers.size,
        num_paths: paths.size,
        num_total_watches: currentNode?.watches.size ?? 0,
      };
    },
    formatText: (result) =>
      formatLines(
        `${result.num_connections} connections watching ${result.num_paths} paths`,
        `Total watches:${result.num_total_watches}`,
      ),
  }),
  defineCommand({
    name: "watches",
    shortName: "wchc",
    help: "Watched keys, by client",
    level: "admin",
    execute: (context) => {
      const { groups, truncated } = groupWatches(context, formatWatcher, formatWatchedPath);
      return { session_id_to_watched_paths: groups, truncated };
    },
    formatText: (result) =>
      formatLines(
        ...formatGroups(result.session_id_to_watched_paths),
        formatTruncationNotice(result.truncated),
        "",
      ),
  }),
  defineCommand({
    name: "watches_by_path",
    shortName: "wchp",
    help: "Watching clients, by key",
    level: "admin",
    execute: (context) => {
      const { groups, truncated } = groupWatches(context, formatWatchedPath, formatWatcher);
      return { path_to_session_ids: groups, truncated };
    },
    formatText: (result) =>
      formatLines(...formatGroups(result.path_to_session_ids), formatTruncationNotice(result.truncated), ""),
  }),
];
