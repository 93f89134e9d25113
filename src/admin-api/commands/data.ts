import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import type { StateReader } from "../../kv/interfaces.ts";
import { keyToText } from "../../protocol/key.ts";
import { collectBoundedList, MAX_ROWS, truncateText } from "../bounded-list.ts";
import { requireNode } from "../context.ts";
import { readState } from "../data-access.ts";
import { defineCommand } from "./command.ts";
import { formatTruncationNotice, formatHex, formatLines, formatGroups, formatFields } from "./text.ts";
import { computeZxid } from "./zookeeper-terms.ts";

/** Ignores errors: LevelDB may delete files during the scan, and `directory` may not exist yet. */
async function measureDirectoryBytes(directory: string): Promise<number> {
  let totalBytes = 0;
  // Sequential, so that a log write never queues behind many `stat` calls in the thread pool.
  for (const name of await readdir(directory).catch(() => [])) {
    totalBytes += (await stat(join(directory, name)).catch(() => undefined))?.size ?? 0;
  }
  return totalBytes;
}

async function getLeaseDump(state: StateReader) {
  const { items: leases, truncated } = collectBoundedList(state.listLeases(), (lease) => lease);
  const { timeMs, leaseClockMs } = state.timestamps;
  const leasesByExpiry: Record<number, number[]> = {};
  const keysByLease: Record<number, string[]> = {};
  let remainingRows = MAX_ROWS;
  let hasMoreKeys = false;
  const view = state.openView();
  try {
    for (const { lease, endsAtMs } of leases) {
      (leasesByExpiry[Math.ceil((timeMs + endsAtMs - leaseClockMs) / 1000) * 1000] ??= []).push(lease);
      if (hasMoreKeys) continue;
      const keys = await view.listLeasedKeys(lease, remainingRows + 1);
      hasMoreKeys = keys.length > remainingRows;
      const listedKeys = keys.slice(0, remainingRows).map((key) => truncateText(keyToText(key)));
      if (listedKeys.length > 0) keysByLease[lease] = listedKeys;
      remainingRows -= listedKeys.length;
    }
  } finally {
    await view.close();
  }
  return {
    expiry_time_to_session_ids: leasesByExpiry,
    session_id_to_ephemeral_paths: keysByLease,
    truncated: truncated || hasMoreKeys,
  };
}

function formatLeaseDump(result: Awaited<ReturnType<typeof getLeaseDump>>): string {
  const expiryGroups = Object.entries(result.expiry_time_to_session_ids);
  const keyGroups = Object.entries(result.session_id_to_ephemeral_paths);
  const expiries = expiryGroups.map(
    ([timeMs, leases]) =>
      [`${leases.length} expire at ${formatJavaDate(Number(timeMs))}:`, leases.map(formatHex)] as const,
  );
  return formatLines(
    "SessionTracker dump:",
    `Session Sets (${expiryGroups.length})/(${expiryGroups.flatMap(([, leases]) => leases).length}):`,
    ...formatGroups(Object.fromEntries(expiries)),
    "ephemeral nodes dump:",
    `Sessions with Ephemerals (${keyGroups.length}):`,
    ...formatGroups(
      Object.fromEntries(keyGroups.map(([lease, keys]) => [`${formatHex(Number(lease))}:`, keys])),
    ),
    formatTruncationNotice(result.truncated),
  );
}

/** Formats like Java's `Date.toString`, as in `Sat Jan 02 16:10:21 UTC 2027`. */
function formatJavaDate(timeMs: number): string {
  return new Date(timeMs).toUTCString().replace(/^(\w+), (\d+) (\w+) (\d+) (\S+) GMT$/, "$1 $3 $2 $5 UTC $4");
}

export const dataCommands = [
  defineCommand({
    name: "dump",
    shortName: "dump",
    help: "Leases as sessions, and the keys that they own",
    level: "admin",
    execute: (context) => readState(requireNode(context), true, getLeaseDump),
    formatText: formatLeaseDump,
  }),
  defineCommand({
    name: "dirs",
    shortName: "dirs",
    help: "The size of the state and log directories",
    level: "status",
    execute: async ({ settings }) => ({
      datadir_size: await measureDirectoryBytes(settings.stateDirectory),
      logdir_size: await measureDirectoryBytes(settings.logDirectory),
    }),
    formatText: (result) => formatFields(result, (name, value) => `${name}: ${value}`),
  }),
  defineCommand({
    name: "hash",
    shortName: "hash",
    help: "The digest of the state, equal on all members at an equal zxid",
    level: "admin",
    execute: (context) => {
      const node = requireNode(context);
      return {
        digests: [{ zxid: computeZxid(node.getStatus().applied), digest: node.state.computeDigest() }],
      };
    },
    formatText: ({ digests }) =>
      formatLines(...digests.map(({ zxid, digest }) => `${formatHex(zxid)}: ${digest}`)),
  }),
  defineCommand({
    name: "last_snapshot",
    shortName: "lsnp",
    help: "The zxid and time of the last state flush",
    level: "status",
    execute: (context) => {
      const { flushed, flushedAtMs } = requireNode(context).getStatus();
      return {
        zxid: computeZxid(flushed).toString(16),
        timestamp: flushedAtMs === undefined ? -1 : Math.floor(flushedAtMs / 1000),
      };
    },
  }),
];
