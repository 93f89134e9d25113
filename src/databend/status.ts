import { parseAddress } from "../common/address.ts";
import type { LogId } from "../raft/entry.ts";
import { findMember, type Member } from "../raft/membership.ts";
import type { NodeStatus } from "../node/interfaces/status.ts";

/** The feature flags that databend-meta defines. Neither has an effect. */
export const FEATURES = ["dummy", "dummy_feature2"] as const;

export interface DatabendLogId {
  readonly leader_id: { readonly term: number; readonly node_id: number };
  readonly index: number;
}

export interface DatabendNode {
  readonly name: string;
  readonly endpoint: { readonly addr: string; readonly port: number };
  readonly grpc_api_advertise_address: string | null;
}

const STATES = { leader: "Leader", follower: "Follower", candidate: "Candidate", learner: "Learner" };

export function toDatabendNode({ id, addresses }: Member): DatabendNode {
  const { host, port } = parseAddress(addresses.raft);
  return {
    name: String(id),
    endpoint: { addr: host, port },
    grpc_api_advertise_address: addresses.advertised ?? null,
  };
}

/**
 * Converts `status` to databend-meta's field names and order. HTTP returns the object; gRPC formats its fields as text.
 */
export function toDatabendStatus(status: NodeStatus, binaryVersion: string) {
  const { identity, leader, membership } = status;
  // The log does not record the leader of a past term, so `node_id` is 0 for past terms.
  const toLogId = ({ term, index }: LogId): DatabendLogId => ({
    leader_id: { term, node_id: term === status.term ? (leader?.id ?? 0) : 0 },
    index,
  });
  const toOptionalLogId = (id: LogId | undefined) =>
    id === undefined || id.index === 0 ? null : toLogId(id);
  const replication = [{ id: identity.id, matched: status.lastLog }, ...status.peers].map(
    ({ id, matched }) => [String(id), toOptionalLogId(matched)] as const,
  );
  const isLeader = status.role === "leader";
  const hasStopped = status.phase === "stopping" || status.phase === "removed";
  const { keyCount, expiringKeyCount } = status.flushedState;
  return {
    id: identity.id,
    binary_version: binaryVersion,
    data_version: "V004",
    endpoint: findMember(membership, identity)?.addresses.raft ?? null,
    // The zero fields describe the chunk files and cache of databend-meta's log. raft-meta has neither.
    raft_log: {
      cache_items: 0,
      cache_used_size: 0,
      wal_total_size: status.logBytes,
      wal_open_chunk_size: 0,
      wal_offset: 0,
      wal_closed_chunk_count: 0,
      wal_closed_chunk_total_size: 0,
      wal_closed_chunk_sizes: {},
    },
    snapshot_key_count: keyCount + expiringKeyCount,
    snapshot_key_space_stat: keyCount === 0 ? undefined : { "exp-": expiringKeyCount, "kv--": keyCount },
    state: hasStopped ? "Shutdown" : STATES[status.role],
    is_leader: isLeader,
    current_term: status.term,
    last_log_index: status.lastLog.index,
    last_applied: toLogId(status.applied),
    snapshot_last_log_id: toOptionalLogId(status.flushed),
    purged: toOptionalLogId(status.purged),
    leader: leader ? toDatabendNode(leader) : null,
    replication: isLeader ? Object.fromEntries(replication) : null,
    voters: membership.members.filter(({ role }) => role === "voter").map(toDatabendNode),
    non_voters: membership.members.filter(({ role }) => role !== "voter").map(toDatabendNode),
    last_seq: status.state.lastSeq,
    // databend-meta has neither of these fields.
    cluster_version: status.state.clusterVersion,
    releases: membership.members.map(({ id }) => ({
      id,
      release: (id === identity.id ? status : status.peers.find((peer) => peer.id === id))?.release ?? null,
    })),
  };
}

export function formatDatabendLogId({ leader_id: leader, index }: DatabendLogId): string {
  return `T${leader.term}-N${leader.node_id}.${index}`;
}

export function formatDatabendNode({
  name,
  endpoint,
  grpc_api_advertise_address: grpc,
}: DatabendNode): string {
  return `id=${name} raft=${endpoint.addr}:${endpoint.port} grpc=${grpc ?? ""}`;
}
