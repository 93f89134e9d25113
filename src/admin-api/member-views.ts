import type { NodeStatus, PeerStatus } from "../node/interfaces/status.ts";
import type { MemberView } from "./console/wire.ts";

/** Returns the committed members, each with its status as observed by this node. */
export function createMemberViews(status: NodeStatus): MemberView[] {
  const self = {
    alive: true,
    msSinceLastContact: 0,
    appliedIndex: status.applied.index,
    release: status.release,
  };
  return status.membership.members.map(({ id, role, weight, group, suspended, addresses }) => {
    const peer = status.peers.find((other) => other.id === id);
    const observed = id === status.identity.id ? self : peer;
    const applied = observed?.appliedIndex;
    return {
      id,
      role,
      leader: status.leader?.id === id,
      weight,
      group,
      suspended: suspended ?? false,
      raft_address: addresses.raft,
      client_address: addresses.client ?? null,
      admin_address: addresses.admin ?? null,
      alive: observed?.alive ?? false,
      release: observed?.release ?? null,
      silent_ms: observed?.msSinceLastContact === undefined ? null : Math.round(observed.msSinceLastContact),
      applied_index: applied ?? null,
      lag: peer ? computeLag(peer, status) : Math.max(0, status.commitIndex - status.applied.index),
    };
  });
}

function computeLag(peer: PeerStatus, { role, leader, peers, commitIndex }: NodeStatus): number | null {
  // Only the leader knows each peer's current match index. Other nodes compare the peer's report with the leader's
  // report of the same age: comparing with the local `commitIndex` would show false lag under load.
  const [referenceIndex, peerIndex] =
    role === "leader"
      ? [commitIndex, peer.matched?.index ?? peer.appliedIndex]
      : [peers.find(({ id }) => id === leader?.id)?.appliedIndex ?? commitIndex, peer.appliedIndex];
  return peerIndex === undefined ? null : Math.max(0, referenceIndex - peerIndex);
}
