import { parseAddress } from "../../common/address.ts";
import { findMember, hasVote, getVoters, type Member } from "../../raft/membership.ts";
import { requireNode } from "../context.ts";
import type { PeerTraffic } from "../../metrics/peer-traffic.ts";
import { defineCommand, type CommandContext } from "./command.ts";
import { formatHex } from "./text.ts";
import { getLearnerType, countSyncedMembers, getZabState, computeZxid } from "./zookeeper-terms.ts";

interface ByteCounts {
  readonly sent: number;
  readonly received: number;
}

/** Metrics need monotonic traffic counters, so a reset only records their values as a baseline. */
const bytesAtReset = new WeakMap<PeerTraffic, Map<number, ByteCounts>>();

function getByteCounts(traffic: PeerTraffic, { id, addresses }: Member): ByteCounts {
  return {
    sent: new Map(traffic.listOutbound()).get(id)?.sentBytes ?? 0,
    received: new Map(traffic.listInbound()).get(addresses.raft)?.receivedBytes ?? 0,
  };
}

function listOtherLearners(context: CommandContext): Member[] {
  return requireNode(context).membership.members.filter(
    ({ id, role }) => role === "learner" && id !== context.settings.id,
  );
}

function getObserverStats(context: CommandContext) {
  const status = requireNode(context).getStatus();
  const observers = listOtherLearners(context).map((learner) => {
    const peer = status.peers.find(({ id }) => id === learner.id);
    const current = getByteCounts(context.peerTraffic, learner);
    const baseline = bytesAtReset.get(context.peerTraffic)?.get(learner.id);
    return {
      sid: learner.id,
      remote_socket_address: learner.addresses.raft,
      alive: peer?.alive ?? false,
      last_zxid: peer?.matched && computeZxid(peer.matched),
      bytes_sent: current.sent - (baseline?.sent ?? 0),
      bytes_received: current.received - (baseline?.received ?? 0),
    };
  });
  return { synced_observers: countSyncedMembers(status, "learner"), observers };
}

export const ensembleCommands = [
  defineCommand({
    name: "leader",
    shortName: "lead",
    help: "The current leader",
    level: "status",
    execute: ({ status }) => ({
      is_leader: status?.role === "leader",
      leader_id: status?.leader?.id ?? -1,
      leader_ip: status?.leader ? parseAddress(status.leader.addresses.raft).host : "",
    }),
  }),
  defineCommand({
    name: "voting_view",
    help: "The voters",
    level: "status",
    execute: (context) => {
      const describeVoter = (voter: Member) => ({
        server_addresses: [voter.addresses.raft],
        // Elections use the Raft port too.
        election_addresses: [voter.addresses.raft],
        client_address: voter.addresses.client ?? "",
        learner_type: getLearnerType(voter),
        weight: voter.weight,
        group: voter.group,
      });
      const voters = getVoters(requireNode(context).membership.members);
      return { current_config: Object.fromEntries(voters.map((voter) => [voter.id, describeVoter(voter)])) };
    },
  }),
  defineCommand({
    name: "zabstate",
    help: "This node's consensus state, in ZooKeeper's terms",
    level: "status",
    execute: (context) => {
      const status = requireNode(context).getStatus();
      const { identity, membership, lastLog } = status;
      return {
        myid: identity.id,
        is_leader: status.role === "leader",
        client_address: findMember(membership, identity)?.addresses.client ?? "",
        voting: hasVote(membership, identity),
        last_zxid: formatHex(computeZxid(lastLog)),
        zab_epoch: lastLog.term,
        zab_counter: lastLog.index,
        zabstate: getZabState(status),
      };
    },
  }),
  defineCommand({
    name: "observers",
    shortName: "obsr",
    help: "The learners, and this node's traffic with them. Query the leader",
    level: "status",
    execute: getObserverStats,
  }),
  defineCommand({
    name: "observer_connection_stat_reset",
    shortName: "orst",
    help: "Resets the traffic statistics of observers",
    level: "control",
    execute: (context) => {
      const { peerTraffic } = context;
      bytesAtReset.set(
        peerTraffic,
        new Map(
          listOtherLearners(context).map((learner) => [learner.id, getByteCounts(peerTraffic, learner)]),
        ),
      );
      return {};
    },
  }),
];
