import { formatAddress } from "../../common/address.ts";
import type { NodeApi } from "../../node/interfaces/api.ts";
import { toDatabendStatus, formatDatabendLogId, formatDatabendNode } from "../../databend/status.ts";
import { DATABEND_VERSION } from "../../databend/version.ts";
import type { ServerCall } from "../../transport/server-call.ts";
import { getAdvertisedEndpoint } from "./advertised-endpoint.ts";
import { createEncoder } from "./wire.ts";

const encodeMemberList = createEncoder("MemberListReply");
const encodeClusterStatus = createEncoder("ClusterStatus");
const encodeClientInfo = createEncoder("ClientInfo");

export function serveMemberList(node: NodeApi): Buffer {
  return encodeMemberList({
    data: node.membership.members.map(({ addresses }) => getAdvertisedEndpoint(addresses) ?? ""),
  });
}

export function serveClusterStatus(node: NodeApi): Buffer {
  const status = toDatabendStatus(node.getStatus(), DATABEND_VERSION);
  const { raft_log, snapshot_last_log_id, purged, leader } = status;
  const replication = Object.entries(status.replication ?? {}).flatMap(([id, matched]) =>
    matched ? [[id, formatDatabendLogId(matched)] as const] : [],
  );
  return encodeClusterStatus({
    ...status,
    raft_log_size: raft_log.wal_total_size,
    raft_log_status: raft_log,
    last_applied: formatDatabendLogId(status.last_applied),
    snapshot_last_log_id: snapshot_last_log_id && formatDatabendLogId(snapshot_last_log_id),
    purged: purged && formatDatabendLogId(purged),
    leader: leader && formatDatabendNode(leader),
    replication: Object.fromEntries(replication),
    voters: status.voters.map(formatDatabendNode),
    non_voters: status.non_voters.map(formatDatabendNode),
  });
}

export function serveClientInfo({ connection }: ServerCall): Buffer {
  // databend-query may advertise this as its own address, so IPv4 must not be in a dual-stack socket's form.
  const host = connection.address.replace(/^::ffff:(?=\d+\.)/, "");
  const port = Number(connection.peer.split(":").at(-1));
  return encodeClientInfo({ client_addr: formatAddress({ host, port }), server_time: Date.now() });
}
