import { getErrorMessage, MetaError } from "../../common/errors.ts";
import { findMember, isSameNode, type Member, type Membership } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import { createChangeRejectedError } from "../cluster/errors.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import { createMemberFromReport, type PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Peers } from "../cluster/peers.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { ClusterUpgrader } from "./cluster-upgrader.ts";
import type { ConfChangeProposer } from "./conf-change-proposer.ts";
import { hasGroups, withMembers } from "./plan.ts";

export interface JoinHandlerDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "clusterId" | "getAddress" | "isReachable">;
  readonly disk: Pick<Disk, "identity">;
  readonly settings: Pick<NodeSettings, "addresses">;
  readonly prober: Pick<PeerProber, "probeAddress" | "probeNode">;
  readonly proposer: Pick<ConfChangeProposer, "proposeChange">;
  readonly upgrader: Pick<ClusterUpgrader, "checkSupportsClusterVersion">;
}

/** The leader side of a join. */
export class JoinHandler {
  readonly #dependencies: JoinHandlerDependencies;

  constructor(dependencies: JoinHandlerDependencies) {
    this.#dependencies = dependencies;
  }

  /** Adds `joiner` to the membership. Idempotent, and never demotes a member. */
  async admitNode(joiner: PeerStatusReport, learner: boolean, by: string): Promise<void> {
    const found = await this.findNode(joiner.id, joiner.addresses.raft);
    if (!isSameNode(found, joiner)) {
      throw createChangeRejectedError(
        `another node responds at ${joiner.addresses.raft}. Check raft_advertise_host and raft_api_port.`,
      );
    }
    await this.#dependencies.proposer.proposeChange({
      action: `join of node ${joiner.id}`,
      by,
      plan: (current) => {
        this.#dependencies.upgrader.checkSupportsClusterVersion(found);
        // A node that moved before it learned of its admission has no cluster id, so only its join reports the move.
        const listed = findMember(current, found);
        if (listed?.addresses.raft === found.addresses.raft) return current;
        const member = listed
          ? { ...listed, addresses: found.addresses }
          : buildJoiningMember(createMemberFromReport(found), learner, current);
        return withMembers(current, [member]);
      },
    });
  }

  /** Probes `endpoint` and returns the node's report. Throws unless the node has this `id` and may become a member. */
  async findNode(id: number, endpoint: string): Promise<PeerStatusReport> {
    let node = await this.#probeOrThrow(id, endpoint);
    if (node.addresses.raft !== endpoint) node = await this.#probeOrThrow(id, node.addresses.raft);
    if (node.id !== id)
      throw createChangeRejectedError(`the node at ${endpoint} has id ${node.id}, not ${id}.`);
    const { membership } = this.#dependencies.raft.log;
    if (!findMember(membership, node)) this.#checkDataOrigin(node);
    const memberWithSameId = membership.members.find((member) => member.id === id);
    if (memberWithSameId) await this.#checkPredecessorHasStopped(memberWithSameId, node);
    return node;
  }

  async #probeOrThrow(id: number, address: string): Promise<PeerStatusReport> {
    return this.#dependencies.prober.probeAddress(address).catch((error: unknown) => {
      throw createChangeRejectedError(
        `node ${id} did not respond to the leader: ${getErrorMessage(error).replace(/\.$/, "")}. Start it, and check its ` +
          "raft_advertise_host and raft_listen_host.",
      );
    });
  }

  /** Throws unless any data that `node` already has belongs to this cluster and epoch. */
  #checkDataOrigin(node: PeerStatusReport): void {
    const { peers, disk, raft } = this.#dependencies;
    const isForeign =
      node.clusterId === ""
        ? node.sourceFingerprint !== undefined &&
          node.sourceFingerprint !== disk.identity.bootstrapSource?.fingerprint
        : node.clusterId !== peers.clusterId;
    if (isForeign) {
      throw new MetaError(
        "WRONG_CLUSTER",
        `node ${node.id} stores another cluster's data. Correct the address, or give the node an empty raft_dir.`,
      );
    }
    if (node.clusterId !== "" && node.directory === "used" && node.lastLog.index > 0) {
      if (node.epoch !== raft.log.membership.epoch) {
        throw createChangeRejectedError(
          `node ${node.id} stores data from epoch ${node.epoch}, not ${raft.log.membership.epoch}. Start it with \`join\`, or an empty raft_dir.`,
        );
      }
    }
  }

  async #checkPredecessorHasStopped(member: Member, node: PeerStatusReport): Promise<void> {
    const { raft, peers, settings } = this.#dependencies;
    const address = isSameNode(member, raft.self) ? settings.addresses.raft : peers.getAddress(member);
    if (address === node.addresses.raft) return;
    if (isSameNode(member, raft.self) || (await this.#dependencies.prober.probeNode(member))) {
      throw new MetaError(
        "INVALID_CONFIG",
        `node ${node.id} is already running at ${address ?? "another address"}. Give this node a unique id.`,
      );
    }
    if (peers.isReachable(member))
      throw createChangeRejectedError(`node ${node.id} was recently active at another address.`);
  }
}

/** A new incarnation inherits its predecessor's weight and group, but has no vote until it has caught up. */
function buildJoiningMember(node: Member, learner: boolean, current: Membership): Member {
  const replaced = current.members.find(({ id }) => id === node.id);
  const predecessor = replaced ?? current.evictedMembers?.find(({ id }) => id === node.id);
  const member = { ...node, weight: predecessor?.weight ?? 1, group: predecessor?.group ?? "" };
  if (predecessor?.role === "learner") {
    return {
      ...member,
      role: "learner",
      suspended: predecessor.suspended,
      awaitsGroup: predecessor.awaitsGroup,
    };
  }
  if (learner && !predecessor) return { ...member, role: "learner" };
  // A member that a forced recovery evicted must stay healthy for `recoveryDelayMs` before it votes again.
  if (predecessor && !replaced) return { ...member, role: "learner", suspended: true };
  if (hasGroups(current) && member.group === "") return { ...member, role: "learner", awaitsGroup: true };
  return { ...member, role: "joining" };
}
