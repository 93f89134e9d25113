import type { Clock } from "../../common/clock.ts";
import { hasCode, getErrorMessage, MetaError } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import { isSameNode } from "../../raft/membership.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { LocalMembershipState } from "../cluster/local-membership-state.ts";
import type { LocalMetadata } from "../cluster/local-metadata.ts";
import { callPeer } from "../cluster/peer-calls.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Peers } from "../cluster/peers.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { RandomSource, NodeSettings } from "../interfaces/environment.ts";
import type { Network } from "../interfaces/network.ts";
import type { NodeStatus } from "../interfaces/status.ts";
import type { EntryTimestamper } from "../proposals/entry-timestamper.ts";
import type { Scheduler } from "../scheduler.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";
import { bootstrapCluster, getBootstrapBlocker, getSnapshotBootstrapBlocker } from "./bootstrap.ts";

/** A running cluster probes each of its members at least once per election timeout. */
const LISTEN_IN_ELECTION_TIMEOUTS = 2;
const JOIN_IN_ELECTION_TIMEOUTS = 5;

export interface JoinerDependencies {
  readonly raft: RaftHandle<"forceNewCluster">;
  readonly peers: Pick<Peers, "clusterId">;
  readonly scheduler: Pick<Scheduler, "isHalted">;
  readonly disk: Pick<Disk, "identity" | "quarantineReason">;
  readonly network: Pick<Network, "call">;
  readonly clock: Clock;
  readonly random: RandomSource;
  readonly logger: Logger;
  readonly settings: Pick<
    NodeSettings,
    "addresses" | "heartbeatMs" | "join" | "learner" | "single" | "watchdog"
  >;
  readonly localMetadata: Pick<LocalMetadata, "values">;
  readonly timestamper: Pick<EntryTimestamper, "createCommandPayload" | "createPayload">;
  readonly prober: Pick<PeerProber, "probeAddress">;
  readonly membershipState: Pick<
    LocalMembershipState,
    "hasServed" | "isInMembership" | "isMember" | "mustJoin" | "wasRemoved"
  >;
  readonly getStatusReport: () => PeerStatusReport;
  /** Called when a quorum has committed the new incarnation of a node whose data directory is quarantined. */
  readonly reinitialize: () => Promise<void>;
  /** Called when this node has appended the first entry of a new cluster. */
  readonly finishBootstrap: () => Promise<void>;
}

/** Makes a non-member join a cluster, or bootstrap a cluster when it is certain that none exists. */
export class Joiner {
  /** The outcome of the last attempt, for the log and the status. */
  progress = "starting";
  readonly #dependencies: JoinerDependencies;
  readonly #startedAtMs: number;
  /** The address of the latest peer that addressed this node's id with another cluster id or incarnation. */
  #callerAddress: string | undefined;

  constructor(dependencies: JoinerDependencies) {
    this.#dependencies = dependencies;
    this.#startedAtMs = dependencies.clock.monotonicMs();
  }

  /** The stage that this node has reached in joining or leaving its cluster. */
  get phase(): Exclude<NodeStatus["phase"], "stopping"> {
    const { raft, peers, disk, settings, membershipState } = this.#dependencies;
    if (membershipState.isMember) return "member";
    if (membershipState.hasServed) return membershipState.isInMembership ? "joining" : "removed";
    if (peers.clusterId === "" && (disk.identity.bootstrapSource || settings.single)) return "founding";
    if (this.#getTargets().length > 0 || disk.quarantineReason || membershipState.isInMembership)
      return "joining";
    if (peers.clusterId === "") return "waiting";
    return membershipState.wasRemoved && !raft.leader ? "removed" : "joining";
  }

  onIdentityMismatch(clusterId: string, address: string): void {
    const { peers, disk, settings } = this.#dependencies;
    if (
      peers.clusterId === ""
        ? settings.join.length === 0
        : disk.quarantineReason && clusterId === peers.clusterId
    ) {
      this.#callerAddress = address;
    }
  }

  async attemptJoin(): Promise<void> {
    if (!this.#dependencies.membershipState.mustJoin) return;
    const progress = await this.#joinOrBootstrap();
    if (progress !== this.progress) this.#dependencies.logger.info({ progress }, "not a full member yet");
    this.progress = progress;
  }

  async #joinOrBootstrap(): Promise<string> {
    const { raft, scheduler } = this.#dependencies;
    const targets = this.#getTargets();
    const replies = await Promise.allSettled(
      targets.map((address) => this.#dependencies.prober.probeAddress(address)),
    );
    if (scheduler.isHalted) return this.progress;
    const errors = replies.flatMap((reply) => (reply.status === "rejected" ? [reply.reason as unknown] : []));
    const reached = replies.flatMap((reply, index) => {
      const address = targets[index];
      if (reply.status === "rejected" || address === undefined || isSameNode(reply.value, raft.self))
        return [];
      return [{ address, node: reply.value }];
    });
    for (const { address } of reached.filter(({ node }) => this.#canAdmit(node))) {
      try {
        return await this.#join(address);
      } catch (error) {
        if (hasCode(error, "WRITE_FAILED")) throw error;
        errors.push(error);
      }
    }
    this.#throwIfFatal(errors, targets.length);
    if (errors.length > 0) return `cannot join yet: ${[...new Set(errors.map(getErrorMessage))].join("; ")}`;
    return this.#bootstrapIfAllowed(reached.map(({ node }) => node));
  }

  #getTargets(): string[] {
    const { disk, raft, settings, localMetadata } = this.#dependencies;
    const { bootstrapSource } = disk.identity;
    const isEmpty = raft.log.membership.members.length === 0;
    if (bootstrapSource && !isEmpty && raft.log.committedMembership.clusterId === "") {
      return raft.log.membership.members
        .filter(({ id }) => id !== raft.self.id)
        .map(({ addresses }) => addresses.raft);
    }
    const { contacts } = localMetadata.values;
    // A restored node's `join` list may still name the cluster that the backup came from, so it is the last resort.
    const hasKnownPeers = isEmpty
      ? contacts.length > 0
      : raft.leader !== undefined || this.#dependencies.membershipState.isInMembership;
    const listed = bootstrapSource?.kind === "restore" && hasKnownPeers ? [] : settings.join;
    // A reinitialized node may be removed again before it has received any log entry.
    const known = [...listed, ...(isEmpty ? contacts : [])];
    if (this.#callerAddress !== undefined) known.push(this.#callerAddress);
    return [...new Set(known)].filter((address) => address !== settings.addresses.raft);
  }

  #canAdmit(node: PeerStatusReport): boolean {
    const minEpoch = this.#dependencies.localMetadata.values.eviction?.epoch ?? 0;
    return node.clusterId !== "" && node.directory === "used" && node.membership.epoch >= minEpoch;
  }

  async #join(address: string): Promise<string> {
    const { network, settings, disk, scheduler } = this.#dependencies;
    const request = {
      kind: "join",
      from: this.#dependencies.getStatusReport(),
      learner: settings.learner,
    } as const;
    const timeoutMs = JOIN_IN_ELECTION_TIMEOUTS * getElectionTimeoutMs(settings);
    await callPeer(network, address, request, timeoutMs);
    if (disk.quarantineReason && !scheduler.isHalted) await this.#dependencies.reinitialize();
    return `admitted through ${address}, and catching up`;
  }

  /** A retry cannot fix a rejected secret, a duplicate id, or a `join` list that names only nodes of other clusters. */
  #throwIfFatal(errors: readonly unknown[], targetCount: number): void {
    const fatalError = errors.find((error) =>
      hasCode(error, "UNAUTHENTICATED", "PERMISSION_DENIED", "INVALID_CONFIG"),
    );
    const wrongClusterErrors = errors.filter((error) => hasCode(error, "WRONG_CLUSTER"));
    const error =
      fatalError ?? (wrongClusterErrors.length === targetCount ? wrongClusterErrors[0] : undefined);
    // A node that is in the membership may only be waiting for the entry that promotes it.
    if (error instanceof MetaError && !this.#dependencies.membershipState.isInMembership) {
      throw new MetaError(error.code, `cannot join: ${error.message}`, { cause: error });
    }
  }

  async #bootstrapIfAllowed(listed: readonly PeerStatusReport[]): Promise<string> {
    const { disk, raft, peers, settings, clock, random, logger, timestamper } = this.#dependencies;
    const self = this.#dependencies.getStatusReport();
    const listenMs = LISTEN_IN_ELECTION_TIMEOUTS * getElectionTimeoutMs(settings);
    const hasListened = clock.monotonicMs() - this.#startedAtMs >= listenMs;
    if (disk.quarantineReason) {
      if (listed.length > 0 || this.#callerAddress !== undefined || !hasListened)
        return "waiting for an intact member";
      throw new MetaError(
        "DATA_DAMAGED",
        `the data directory is damaged (${disk.quarantineReason.reason}), and there is no other member to rebuild it from. ` +
          "Restore a backup with `metactl restore`, or set `join` if this node has peers.",
      );
    }
    if (peers.clusterId !== "") return "waiting for a message from the cluster";
    let blocker: string | undefined;
    if (disk.identity.bootstrapSource)
      blocker = getSnapshotBootstrapBlocker(self, raft.log.membership, listed);
    else if (!settings.single)
      blocker = listed.length > 0 ? "no listed node has a cluster" : "waiting to be added";
    else if (listed.length > 0) blocker = getBootstrapBlocker(self, listed);
    else if (!hasListened || this.#callerAddress !== undefined)
      blocker = "listening for a cluster that knows this node";
    if (blocker !== undefined) return blocker;
    const importedIds = raft.log.membership.members.map(({ id }) => id);
    bootstrapCluster({ raft, disk, peers, clock, random, settings, logger, timestamper }, [
      self,
      ...listed.filter(({ id }) => importedIds.includes(id)),
    ]);
    await this.#dependencies.finishBootstrap();
    return "holding the first election";
  }
}
