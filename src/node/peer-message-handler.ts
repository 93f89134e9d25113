import { MetaError } from "../common/errors.ts";
import { isSameNode, getVoters } from "../raft/membership.ts";
import type { RaftHandle } from "../raft/raft.ts";
import type { ClusterController } from "./cluster-controller.ts";
import type { PeerProber } from "./cluster/peer-prober.ts";
import type { Peers } from "./cluster/peers.ts";
import type { Disk, Snapshot } from "./interfaces/disk.ts";
import type { NodeSettings } from "./interfaces/environment.ts";
import type { PeerHandler, PeerMessage, MessageHeader } from "./interfaces/network.ts";
import { scheduleCampaign } from "./leadership/campaign.ts";
import type { ReadyLoop } from "./ready-loop.ts";
import type { EpochGuard } from "./recovery/epoch-guard.ts";
import type { Scheduler } from "./scheduler.ts";

/** After the leader has crashed, each voter campaigns this fraction of `heartbeatMs` later than the next lower id. */
const CAMPAIGN_STAGGER_HEARTBEATS = 0.1;
const MAX_DEFERRED_MESSAGES = 16;

export interface PeerMessageHandlerDependencies {
  readonly raft: RaftHandle<"campaign" | "stepDown">;
  readonly peers: Pick<Peers, "clusterId" | "getAddress" | "recordContact">;
  readonly scheduler: Pick<
    Scheduler,
    "onResolved" | "run" | "runUnlessHalted" | "runWithImmediateIteration" | "setTimeout"
  >;
  readonly disk: Pick<Disk, "saveClusterId" | "state" | "quarantineReason">;
  readonly settings: Pick<NodeSettings, "heartbeatMs">;
  readonly prober: Pick<PeerProber, "hasProbed" | "probeInBackground">;
  readonly epochGuard: Pick<EpochGuard, "acceptsMessage" | "isAwaitingClearance">;
  readonly readyLoop: Pick<ReadyLoop, "receive">;
  readonly controller: Pick<ClusterController, "handlePeerRequest" | "onIdentityMismatch">;
}

/** Filters and dispatches peer messages. A message's sender and recipient are checked before its term. */
export class PeerMessageHandler implements PeerHandler {
  readonly #dependencies: PeerMessageHandlerDependencies;
  /** The messages that arrive while the id of the cluster that admitted this node is being persisted. */
  #deferredMessages: [MessageHeader, PeerMessage][] | undefined;

  constructor(dependencies: PeerMessageHandlerDependencies) {
    this.#dependencies = dependencies;
  }

  receive(header: MessageHeader, message: PeerMessage): void {
    this.#dependencies.scheduler.runWithImmediateIteration(() => this.#receive(header, message));
  }

  handleRequest(request: unknown, caller: string): Promise<unknown> {
    const { scheduler, controller } = this.#dependencies;
    return scheduler.runUnlessHalted(() => controller.handlePeerRequest(request, caller));
  }

  serveSnapshot(header: MessageHeader, minIndex: number): Promise<Snapshot> {
    const { raft, peers, disk, scheduler } = this.#dependencies;
    return scheduler.runUnlessHalted(() => {
      if (header.clusterId !== peers.clusterId || !isSameNode(header.to, raft.self)) {
        throw new MetaError("WRONG_CLUSTER", "the snapshot request is addressed to another cluster or node.");
      }
      if (!raft.leaderStatus?.getProgress(header.from) || disk.state.checkpoint.applied.index < minIndex) {
        throw new MetaError(
          "UNAVAILABLE",
          `node ${raft.self.id} is no longer the leader of the requesting node.`,
        );
      }
      return Promise.resolve(disk.state.snapshot());
    });
  }

  /** A refused connection reveals a crashed leader without a timeout. A false positive costs only a pre-vote round. */
  onConnectionRefused(address: string): void {
    const { raft, peers, scheduler, settings } = this.#dependencies;
    const { leader } = raft;
    if (!leader || raft.leaderStatus || peers.getAddress(leader) !== address) return;
    scheduler.run(() => raft.stepDown());
    const lowerIdVoters = getVoters(raft.log.membership.members).filter(
      ({ id }) => id !== leader.id && id < raft.self.id,
    );
    scheduleCampaign(
      { raft, scheduler },
      lowerIdVoters.length * CAMPAIGN_STAGGER_HEARTBEATS * settings.heartbeatMs,
    );
  }

  #receive(header: MessageHeader, message: PeerMessage): void {
    const { raft, peers, disk, epochGuard, prober, controller, readyLoop } = this.#dependencies;
    if (header.to.id !== raft.self.id) return;
    const isForThisIncarnation = header.to.incarnation === raft.self.incarnation;
    if (!isForThisIncarnation || (peers.clusterId !== "" && header.clusterId !== peers.clusterId)) {
      return controller.onIdentityMismatch(header.clusterId, header.fromAddress);
    }
    if (disk.quarantineReason) return;
    if (peers.clusterId === "") this.#adoptClusterId(header.clusterId);
    if (this.#deferredMessages) {
      if (this.#deferredMessages.length < MAX_DEFERRED_MESSAGES)
        this.#deferredMessages.push([header, message]);
      return;
    }
    if (isSameNode(header.from, raft.self) || !peers.recordContact(header.from, header.fromAddress)) return;
    // The peer may know that this data directory is an outdated copy, so exchange status reports before any votes.
    const isVoting = message.kind === "vote" || message.kind === "voteReply";
    if ((isVoting || epochGuard.isAwaitingClearance) && !prober.hasProbed(header.from))
      return prober.probeInBackground(header.from);
    if (epochGuard.acceptsMessage(header)) readyLoop.receive(header.from, message);
  }

  /** Adopts `clusterId`. Only a cluster that has added this node to its membership knows the node's incarnation. */
  #adoptClusterId(clusterId: string): void {
    const { peers, disk, scheduler } = this.#dependencies;
    const deferredMessages: [MessageHeader, PeerMessage][] = (this.#deferredMessages = []);
    peers.clusterId = clusterId;
    scheduler.onResolved(disk.saveClusterId(clusterId), () => {
      this.#deferredMessages = undefined;
      for (const [header, message] of deferredMessages) this.#receive(header, message);
    });
  }
}
