import type { Command } from "commander";
import { escapeControlCharacters } from "../../common/printable.ts";
import { withMetaConnection } from "./connect.ts";
import { createJsonOption, addClientPortOptions, type ClientPortFlags, type JsonFlag } from "./flags.ts";
import { print, printJson } from "./output.ts";

interface ClusterStatus {
  id: bigint;
  binary_version: string;
  data_version: string;
  endpoint: string;
  raft_log_size: bigint;
  raft_log_status: { wal_total_size: bigint } | null;
  snapshot_key_count: bigint;
  state: string;
  leader?: string;
  current_term: bigint;
  last_seq: bigint;
  last_log_index: bigint;
  last_applied: string;
  snapshot_last_log_id?: string;
  purged?: string;
  replication: Record<string, string>;
  voters: string[];
  non_voters: string[];
  cluster_version?: bigint;
  releases: { id: bigint; release?: string }[];
}

export function addStatusCommand(program: Command): void {
  addClientPortOptions(program.command("status"))
    .description("print a member's view of itself and of the cluster")
    .addOption(createJsonOption())
    .action(async (flags: ClientPortFlags & JsonFlag) => {
      const status = await withMetaConnection(flags, (meta) => meta.call<ClusterStatus>("GetClusterStatus"));
      status.replication = Object.fromEntries(
        Object.entries(status.replication).map(([key, matched]) => [decodeMapKey(key), matched]),
      );
      await (flags.json ? printJson(status, 2) : print(...formatStatus(status)));
    });
}

/** protobufjs decodes a 64-bit map key as a string of its eight little-endian bytes. */
function decodeMapKey(key: string): string {
  return Buffer.from(key, "latin1").readBigUInt64LE().toString();
}

function formatStatus(status: ClusterStatus): string[] {
  const replication = Object.entries(status.replication).map(
    ([id, matched]) => `[${id}] ${matched}${matched === status.last_applied ? "" : " *"}`,
  );
  return [
    ...formatField("BinaryVersion", status.binary_version),
    ...formatField("DataVersion", status.data_version),
    ...formatField("RaftLogSize", status.raft_log_size),
    ...formatList("RaftLog", formatField("WALTotalSize", status.raft_log_status?.wal_total_size)),
    ...formatField("SnapshotKeyCount", status.snapshot_key_count),
    ...formatField("Node", `id=${status.id.toString()} raft=${status.endpoint}`),
    ...formatField("State", status.state),
    ...formatField("Leader", status.leader),
    ...formatField("CurrentTerm", status.current_term),
    ...formatField("LastSeq", status.last_seq),
    ...formatField("LastLogIndex", status.last_log_index),
    ...formatField("LastApplied", status.last_applied),
    ...formatField("SnapshotLastLogID", status.snapshot_last_log_id),
    ...formatField("Purged", status.purged),
    ...formatList("Replication", replication),
    ...formatList("Voters", status.voters),
    ...formatList("NonVoters", status.non_voters),
    ...formatField("ClusterVersion", status.cluster_version),
    ...formatList(
      "Releases",
      status.releases.map(({ id, release }) => `[${id}] ${escapeControlCharacters(release ?? "unknown")}`),
    ),
  ];
}

function formatField(label: string, value: string | bigint | undefined): string[] {
  return value === undefined ? [] : [`${label}: ${value.toString()}`];
}

function formatList(label: string, items: readonly string[]): string[] {
  return items.length === 0 ? [] : [`${label}:`, ...items.map((item) => `  - ${item}`)];
}
