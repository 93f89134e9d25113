import type { Clock } from "../../common/clock.ts";
import { MetaError } from "../../common/errors.ts";
import { FIRST_CLUSTER_VERSION } from "../../protocol/cluster-version.ts";
import { findMember, isSameNode, type NodeIdentity } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { Network } from "../interfaces/network.ts";
import type { Scheduler } from "../scheduler.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";
import type { LocalMetadata } from "./local-metadata.ts";
import { callPeer, type RequestOf } from "./peer-calls.ts";
import type { PeerStatusReport } from "./peer-status-report.ts";
import type { Peers } from "./peers.ts";

export interface ProbeResult {
  readonly report: PeerStatusReport;
  /** A lower bound on the difference between the peer's wall clock and the local one. */
  readonly skewMs: number;
  readonly requestedAtMs: number;
}

export interface PeerProberDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<
    Peers,
    "clusterId" | "getAddress" | "getOtherMembers" | "isReachable" | "recordContact"
  >;
  readonly scheduler: Pick<Scheduler, "onResolved" | "run">;
  readonly disk: Pick<Disk, "identity">;
  readonly network: Pick<Network, "call">;
  readonly clock: Clock;
  readonly settings: Pick<NodeSettings, "heartbeatMs" | "join">;
  readonly localMetadata: Pick<LocalMetadata, "values">;
  readonly getStatusReport: () => PeerStatusReport;
  /** Whether this node considers itself a member and has lost contact with a quorum. */
  readonly hasLostQuorumContact: () => boolean;
  /** A node of this cluster replied. Its report was true at some time after `requestedAtMs`. */
  readonly onProbeResult: (result: ProbeResult) => void;
  /** A peer addressed this node's id with another cluster id or incarnation. */
  readonly onIdentityMismatch: (clusterId: string, address: string) => void;
}

/**
 * Exchanges status reports with every other member once per election timeout, with or without a leader. This is how a
 * node learns what the log cannot tell it: which peers are reachable, that it was removed or evicted by a recovery, and
 * that its state differs.
 */
export class PeerProber {
  readonly #dependencies: PeerProberDependencies;
  /** By incarnation. */
  readonly #results = new Map<string, ProbeResult>();
  readonly #inFlightProbes = new Set<string>();

  constructor(dependencies: PeerProberDependencies) {
    this.#dependencies = dependencies;
  }

  probeAll(): void {
    const others = this.#dependencies.peers.getOtherMembers();
    for (const member of others) this.probeInBackground(member);
    // Only the coordinator's reply ends a promise, and the coordinator may have joined after this node's last entry.
    for (const { coordinator } of this.#dependencies.localMetadata.values.recoveryPromises)
      this.probeInBackground(coordinator);
    this.#probeNonMembers(others);
    for (const [incarnation, { report }] of this.#results) {
      if (
        !this.#dependencies.peers.isReachable(report) &&
        !others.some((other) => isSameNode(other, report))
      ) {
        this.#results.delete(incarnation);
      }
    }
  }

  /** Does nothing if a background probe of `node` is already in flight. */
  probeInBackground(node: NodeIdentity): void {
    if (this.#inFlightProbes.has(node.incarnation)) return;
    this.#inFlightProbes.add(node.incarnation);
    this.#dependencies.scheduler.onResolved(this.probeNode(node), () =>
      this.#inFlightProbes.delete(node.incarnation),
    );
  }

  /** Resolves to undefined unless that same incarnation replies. */
  async probeNode(node: NodeIdentity): Promise<PeerStatusReport | undefined> {
    const report = await this.#probeLastKnownAddress(node);
    return report && isSameNode(report, node) ? report : undefined;
  }

  /**
   * Whether another incarnation of the id replies at the node's address, which proves `node` permanently stopped.
   */
  async isReplaced(node: NodeIdentity): Promise<boolean> {
    const report = await this.#probeLastKnownAddress(node);
    return report?.id === node.id && !isSameNode(report, node);
  }

  /** Probes whichever node listens at `address`. */
  async probeAddress(address: string, to?: NodeIdentity): Promise<PeerStatusReport> {
    const { network, settings, clock, scheduler } = this.#dependencies;
    const from = this.#dependencies.getStatusReport();
    const requestedAtMs = clock.monotonicMs();
    const request = { kind: "describe", from, to } as const;
    const report = await callPeer(network, address, request, getElectionTimeoutMs(settings));
    const skewMs = Math.max(0, report.wallMs - clock.wallMs(), from.wallMs - report.wallMs);
    scheduler.run(() => {
      if (!this.#isSameCluster(report)) return;
      if (requestedAtMs < (this.#results.get(report.incarnation)?.requestedAtMs ?? -Infinity)) return;
      const result = { report, skewMs, requestedAtMs };
      this.#results.set(report.incarnation, result);
      this.#dependencies.onProbeResult(result);
    });
    return report;
  }

  handleProbe({ from, to }: RequestOf<"describe">): PeerStatusReport {
    const { raft, peers } = this.#dependencies;
    if (to?.id === raft.self.id && (!isSameNode(to, raft.self) || from.clusterId !== peers.clusterId)) {
      const isAdmission = isSameNode(to, raft.self) && peers.clusterId === "";
      if (!isAdmission) this.#dependencies.onIdentityMismatch(from.clusterId, from.addresses.raft);
    }
    const wasReachable = peers.isReachable(from);
    if (from.clusterId === peers.clusterId && !isSameNode(from, raft.self) && peers.clusterId !== "") {
      if (!this.#isSameCluster(from)) {
        throw new MetaError("CHANGE_REFUSED", `node ${from.id} is also running at another address.`);
      }
      // A request may have been delayed for any time, so only replies are trusted. Probe the sender now, even an
      // unknown peer in a later epoch: this node may know none of the survivors of the recovery that evicted it.
      const isOfLaterEpoch = from.membership.epoch > raft.log.membership.epoch;
      if ((to || isOfLaterEpoch) && (!wasReachable || !this.hasProbed(from))) this.probeInBackground(from);
    }
    const report = this.#dependencies.getStatusReport();
    // A release without cluster versions discards its data if a quorum's digests differ, whatever releases they run.
    const mustWithholdDigest =
      from.maxClusterVersion === FIRST_CLUSTER_VERSION && from.release !== report.release;
    return mustWithholdDigest ? { ...report, digest: undefined } : report;
  }

  hasProbed(node: NodeIdentity): boolean {
    return this.#results.has(node.incarnation);
  }

  /** Returns undefined unless `node` is reachable. */
  getProbeResult(node: NodeIdentity): ProbeResult | undefined {
    return this.#dependencies.peers.isReachable(node) ? this.#results.get(node.incarnation) : undefined;
  }

  /** Returns the latest result for each other member that is reachable. */
  getRecentResults(): ProbeResult[] {
    return this.#dependencies.peers.getOtherMembers().flatMap((member) => this.getProbeResult(member) ?? []);
  }

  async #probeLastKnownAddress({ id, incarnation }: NodeIdentity): Promise<PeerStatusReport | undefined> {
    const address = this.#dependencies.peers.getAddress({ id, incarnation });
    return address === undefined
      ? undefined
      : this.probeAddress(address, { id, incarnation }).catch(() => undefined);
  }

  /**
   * Probes the nodes outside the local membership that may not know this node's address: a leader that joined while
   * this node was down, the members that a forced recovery evicted, and, if all peers may have moved, the `join` list.
   */
  #probeNonMembers(others: readonly NodeIdentity[]): void {
    const { raft, peers, scheduler, settings, disk } = this.#dependencies;
    const leaders = raft.leader ? [] : this.getRecentResults().map(({ report }) => report.leader);
    const evictedAddresses =
      (raft.leaderStatus && raft.log.membership.evictedMembers?.map(({ addresses }) => addresses.raft)) ?? [];
    // A restored node's `join` list may still name the cluster that the backup came from.
    const mayHaveStaleAddresses =
      !raft.leader &&
      this.#dependencies.hasLostQuorumContact() &&
      disk.identity.bootstrapSource?.kind !== "restore";
    for (const address of new Set([
      ...leaders,
      ...evictedAddresses,
      ...(mayHaveStaleAddresses ? settings.join : []),
    ])) {
      if (address === undefined || others.some((other) => peers.getAddress(other) === address)) continue;
      scheduler.onResolved(this.probeAddress(address).catch(() => undefined));
    }
  }

  #isSameCluster(node: PeerStatusReport): boolean {
    const { raft, peers } = this.#dependencies;
    if (peers.clusterId === "" || isSameNode(node, raft.self)) return false;
    // A new member learns the cluster id from its first append, which may in turn wait for a successful probe.
    const isNewMember = node.clusterId === "" && findMember(raft.log.membership, node);
    if (node.clusterId !== peers.clusterId && !isNewMember) return false;
    return peers.recordContact(node, node.addresses.raft);
  }
}
