import { getErrorMessage } from "../../../common/errors.ts";
import { toValueJsonField } from "../../../common/printable.ts";
import type { DirectoryReader, LogExtent } from "../../../offline/directory-reader.ts";
import { findExpiredLeases } from "../../../offline/expired-leases.ts";
import { decodeLogHistory, type HistoryEntry } from "../../../offline/log-history.ts";
import { keyFromText, keyToText, type Key } from "../../../protocol/key.ts";
import { membershipCodec } from "../../../raft/membership-codec.ts";
import type { JsonFlag } from "../flags.ts";
import { print, printJson, printLines } from "../output.ts";
import { formatEntry, formatExpiredLease } from "./entry-text.ts";
import type { JobReporter } from "./job-reporter.ts";
import { readDirectory, type SourceFlags } from "./sources.ts";

interface DumpLogFlags extends SourceFlags, JsonFlag {
  readonly from?: number;
  readonly to?: number;
  readonly key?: string;
}

export async function dumpLog(flags: DumpLogFlags, job: JobReporter): Promise<void> {
  const { from = 0, to = Infinity, json } = flags;
  const key = flags.key === undefined ? undefined : keyFromText(flags.key);
  job.disableProgressOnTerminal();
  await readDirectory(flags, "inspect", job, async (directory) => {
    const extent = await directory.readLogExtent();
    await (json ? printJson(toHeaderJson(directory, extent)) : printLines(formatHeader(directory, extent)));
    const expiredLeases = (await tryFindExpiredLeases(directory, extent, key, job)).filter(
      ({ afterIndex }) => afterIndex >= from,
    );
    let nextExpiredIndex = 0;
    const printExpiredLeasesBefore = async (index: number) => {
      for (
        let expiredLease;
        (expiredLease = expiredLeases[nextExpiredIndex]) && expiredLease.afterIndex < index;
        nextExpiredIndex++
      ) {
        await (json ? printJson(toJson({ lapse: expiredLease })) : print(formatExpiredLease(expiredLease)));
      }
    };
    for await (const entry of decodeLogHistory(directory.readEntries(extent.purged.index + 1), {
      from,
      to,
      key,
    })) {
      await printExpiredLeasesBefore(entry.index);
      const isCommitted = entry.index <= extent.commit;
      await (json ? printJson(toEntryJson(entry, isCommitted)) : printLines(formatEntry(entry, isCommitted)));
      job.reportProgress("log entries read", entry.index - extent.purged.index);
    }
    await printExpiredLeasesBefore(to + 1);
  });
  job.throwIfCorrupt();
}

/** Finding expired leases reads the state store. A corrupt state store must not prevent dumping the log. */
async function tryFindExpiredLeases(
  directory: DirectoryReader,
  extent: LogExtent,
  key: Key | undefined,
  job: JobReporter,
) {
  try {
    return await findExpiredLeases(directory, extent, key);
  } catch (error) {
    job.printMessage(`note: expired leases are not shown: ${getErrorMessage(error)}`);
    return [];
  }
}

function formatHeader({ identity, vote }: DirectoryReader, { purged, last, commit }: LogExtent): string[] {
  const cluster = identity?.clusterId ? `cluster ${identity.clusterId}` : "no cluster yet";
  const votedFor = vote?.votedFor ? `voted for node ${vote.votedFor.id}` : "no vote";
  const entryRange =
    last.index > purged.index ? `entries ${purged.index + 1} to ${last.index}` : "no entries";
  return [
    identity ? `node ${identity.id}, incarnation ${identity.incarnation}, ${cluster}` : "identity unreadable",
    vote ? `term ${vote.term}, ${votedFor}` : "vote unreadable",
    `${entryRange}, committed through ${commit}`,
    "",
  ];
}

function toHeaderJson({ identity, vote }: DirectoryReader, { purged, last, commit }: LogExtent) {
  return {
    node_id: identity?.id ?? null,
    incarnation: identity?.incarnation ?? null,
    cluster_id: identity?.clusterId ?? null,
    term: vote?.term ?? null,
    voted_for: vote?.votedFor?.id ?? null,
    first_index: purged.index + 1,
    last_index: last.index,
    commit_index: commit,
  };
}

function toEntryJson(
  { index, term, timeMs, membership, expiries, writeRequests }: HistoryEntry,
  committed: boolean,
) {
  const writes = writeRequests.map(({ author, retry, commands }) => ({
    ...author,
    session: retry?.session,
    request: retry?.number,
    commands,
  }));
  const membershipJson = membership && membershipCodec.encode(membership);
  return toJson({ index, term, timeMs, committed, membership: membershipJson, expiries, writes });
}

/** Converts `item` for output: property names in snake_case, keys as text, and values as text or base64. */
function toJson(item: unknown): unknown {
  if (Array.isArray(item)) return item.map(toJson);
  if (typeof item !== "object" || item === null) return item;
  const fields = Object.entries(item).flatMap(([name, value]: [string, unknown]) => {
    if (Buffer.isBuffer(value)) return Object.entries(toValueJsonField(value));
    const isKey = name === "key" || name === "counterKey";
    const snakeCase = name.replaceAll(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
    return name === "withRecords" ? [] : [[snakeCase, isKey ? keyToText(value as Key) : toJson(value)]];
  });
  return Object.fromEntries(fields);
}
