import { decodeRecordRow } from "../../kv/tables/record-rows.ts";
import type { Row } from "../../kv/mvcc/row-store.ts";
import {
  parseExpiryRowKey,
  parseRecordRowKey,
  readNumberFromRowKey,
  TABLE,
} from "../../kv/tables/row-keys.ts";
import { EMPTY_SUMMARY, parseSummaryRow, type StoredSummary } from "../../kv/tables/summary.ts";
import { verifyRows } from "../../kv/verify-rows.ts";
import { toDatabendNode } from "../../databend/status.ts";
import type { Checkpoint, Snapshot } from "../../node/interfaces/disk.ts";
import { recordToJson } from "../../databend/json.ts";
import { keyToText } from "../../protocol/key.ts";
import { getParticipants, getVoters, type NodeId } from "../../raft/membership.ts";

const STATE_TREE = "state_machine/0";

const formatLine = (tree: string, kind: string, body: unknown) => JSON.stringify([tree, { [kind]: body }]);

/**
 * Yields `snapshot` as batches of V004 dump lines, without newlines. If the state is corrupt or incomplete, throws
 * DATA_DAMAGED, at the latest after the last row. The caller closes `snapshot`.
 */
export async function* exportLines(snapshot: Snapshot, nodeId: NodeId): AsyncGenerator<string[], void> {
  let hasYieldedPreamble = false;
  for await (const rows of verifyRows(snapshot.rows)) {
    const [first] = rows;
    if (first && !hasYieldedPreamble) {
      hasYieldedPreamble = true;
      const summary = first[0] === TABLE.summary ? parseSummaryRow(first[1]) : EMPTY_SUMMARY;
      yield formatPreamble(snapshot.checkpoint, summary, nodeId);
    }
    yield rows.flatMap(formatRow);
  }
  if (!hasYieldedPreamble) yield formatPreamble(snapshot.checkpoint, EMPTY_SUMMARY, nodeId);
}

function formatPreamble(
  { applied, membership }: Checkpoint,
  summary: StoredSummary,
  nodeId: NodeId,
): string[] {
  const leader = { term: applied.term, node_id: 0 };
  const createLogId = (offset: number) => ({ leader_id: leader, index: applied.index + offset });
  // State-machine lines cannot represent enabled features, so each feature gets a log entry after the state.
  const featureEntries = summary.enabledFeatures.map((feature, featureIndex) => {
    const command = {
      time_ms: Math.floor(summary.timestamps.timeMs),
      cmd: { SetFeature: { feature, enable: true } },
    };
    return formatLine("raft_log", "LogEntry", {
      log_id: createLogId(featureIndex + 1),
      payload: { Normal: command },
    });
  });
  const members = getParticipants(membership);
  const voterSets = [...(membership.outgoing ? [membership.outgoing] : []), getVoters(membership.members)];
  const databendMembership = {
    configs: voterSets.map((voters) => voters.map(({ id }) => id)),
    nodes: Object.fromEntries(members.map(({ id }) => [id, {}])),
  };
  return [
    // databend-meta ignores `min_records`. `importDump` uses it to detect truncation at a line boundary.
    formatLine("header", "DataHeader", {
      key: "header",
      value: { version: "V004" },
      min_records: summary.keyCount - summary.leasedKeyCount,
    }),
    formatLine("raft_log", "NodeId", nodeId),
    formatLine("raft_log", "Vote", { leader_id: leader, committed: false }),
    formatLine("raft_log", "Committed", createLogId(featureEntries.length)),
    formatLine("raft_log", "Purged", createLogId(0)),
    ...featureEntries,
    formatLine(STATE_TREE, "Sequences", { key: "generic-kv", value: summary.lastSeq }),
    formatLine(STATE_TREE, "StateMachineMeta", { key: "LastApplied", value: { LogId: createLogId(0) } }),
    formatLine(STATE_TREE, "StateMachineMeta", {
      key: "LastMembership",
      value: { Membership: { log_id: createLogId(0), membership: databendMembership } },
    }),
    ...members.map((member) =>
      formatLine(STATE_TREE, "Nodes", { key: member.id, value: toDatabendNode(member) }),
    ),
  ];
}

function formatRow([rowKey, row]: Row): string[] {
  if (rowKey.startsWith(TABLE.expiries)) {
    const seq = readNumberFromRowKey(rowKey, 1);
    const value = { seq, key: keyToText(parseExpiryRowKey(rowKey)) };
    return [formatLine(STATE_TREE, "Expire", { key: { time_ms: readNumberFromRowKey(rowKey), seq }, value })];
  }
  if (!rowKey.startsWith(TABLE.records)) return [];
  const record = decodeRecordRow(row);
  // A dump has no leases, so this key would never expire.
  if (record.lease !== undefined && record.expireAt === undefined) return [];
  const key = JSON.stringify(keyToText(parseRecordRowKey(rowKey)));
  return [`["${STATE_TREE}",{"GenericKV":{"key":${key},"value":${recordToJson(record)}}}]`];
}
