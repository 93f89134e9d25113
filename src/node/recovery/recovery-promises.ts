import type { Clock } from "../../common/clock.ts";
import type { Logger } from "../../common/logger.ts";
import { isSameNode } from "../../raft/membership.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { LocalMetadata, RecoveryPromise } from "../cluster/local-metadata.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Peers } from "../cluster/peers.ts";
import type { Scheduler } from "../scheduler.ts";

export interface RecoveryPromisesDependencies {
  readonly raft: RaftHandle<"stepDown">;
  readonly peers: Pick<Peers, "isReachable">;
  readonly scheduler: Pick<Scheduler, "isHalted" | "onResolved">;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly localMetadata: Pick<LocalMetadata, "update" | "values">;
  readonly prober: Pick<PeerProber, "getRecentResults" | "isReplaced" | "probeNode">;
  readonly fence: (ids: readonly number[]) => Promise<boolean>;
}

/**
 * The promises that this node has made to recovery attempts. Each excludes the node from all earlier epochs. A promise
 * is dropped only when its epoch is committed on this node, or is known never to start.
 */
export class RecoveryPromises {
  readonly #dependencies: RecoveryPromisesDependencies;
  #lastPromisedAtMs = -Infinity;

  constructor(dependencies: RecoveryPromisesDependencies) {
    this.#dependencies = dependencies;
  }

  /** In ascending order of epoch. */
  get all(): readonly RecoveryPromise[] {
    return this.#dependencies.localMetadata.values.recoveryPromises;
  }

  /** The lowest epoch in which this node may take part. */
  get minEpoch(): number {
    return Math.max(this.#dependencies.raft.log.membership.epoch, this.all.at(-1)?.epoch ?? 0);
  }

  /**
   * The promise is durable when the result resolves. The log accepts no entry of an earlier epoch from this call on.
   */
  add(promise: RecoveryPromise): Promise<void> {
    this.#dependencies.raft.stepDown();
    this.#lastPromisedAtMs = this.#dependencies.clock.monotonicMs();
    return this.#store([...this.all, promise]);
  }

  /** Drops the promises whose epoch is committed, and those of this node's own failed attempts. */
  dropFinishedPromises(runningAttempt: number | undefined): Promise<void> {
    const { log, self } = this.#dependencies.raft;
    const { committedMembership: committed, membership } = log;
    return this.#dropMatching(
      ({ epoch, coordinator }) =>
        (epoch <= committed.epoch && committed.version <= log.durable) ||
        (isSameNode(coordinator, self) && epoch !== runningAttempt && epoch > membership.epoch),
    );
  }

  /** A coordinator promises first, so a coordinator with neither the promise nor the epoch has aborted its attempt. */
  dropAbortedPromises(peer: PeerStatusReport, requestedAtMs: number): void {
    // A delayed reply to an earlier probe lacks the promise only because the attempt had not started.
    if (requestedAtMs <= this.#lastPromisedAtMs) return;
    void this.#dropMatching(
      (promise) =>
        isSameNode(promise.coordinator, peer) &&
        peer.epoch < promise.epoch &&
        !includesPromise(peer.recoveryPromises, promise),
    );
  }

  /**
   * A dead coordinator cannot abort its attempt. If its fence had succeeded, every voter of this epoch would have a
   * promise or be awaiting clearance. A voter in neither state, probed after the coordinator stopped, proves that the
   * attempt failed. Returns false if that proof was attempted without success.
   */
  async dropPromisesOfDeadCoordinator(mayFence: boolean): Promise<boolean> {
    const { raft, peers, logger, prober } = this.#dependencies;
    const isClearedWithoutPromise = (node: PeerStatusReport | undefined): boolean =>
      node?.canClearPeers === true && getLatestEpoch(node) === raft.log.membership.epoch;
    for (const promise of this.all) {
      const { epoch, coordinator } = promise;
      const witness = prober.getRecentResults().find(({ report }) => isClearedWithoutPromise(report))?.report;
      if (!witness || epoch <= raft.log.membership.epoch || peers.isReachable(coordinator)) continue;
      const hasStopped =
        (await prober.isReplaced(coordinator)) ||
        (mayFence && (await this.#dependencies.fence([coordinator.id])));
      if (!hasStopped || !isClearedWithoutPromise(await prober.probeNode(witness))) return false;
      logger.info(
        { epoch, coordinator: coordinator.id },
        "dropped a recovery promise whose coordinator has stopped",
      );
      await this.#dropMatching((other) => other === promise);
    }
    return true;
  }

  async #dropMatching(shouldDrop: (promise: RecoveryPromise) => boolean): Promise<void> {
    if (this.all.some(shouldDrop)) await this.#store(this.all.filter((promise) => !shouldDrop(promise)));
  }

  /** If the write fails, the node halts and the result never settles. */
  #store(promises: RecoveryPromise[]): Promise<void> {
    const { scheduler, localMetadata } = this.#dependencies;
    return new Promise((resolve) => {
      if (!scheduler.isHalted)
        scheduler.onResolved(localMetadata.update({ recoveryPromises: promises }), resolve);
    });
  }
}

/** Concurrent attempts may choose the same epoch, so an attempt is identified by its epoch and its coordinator. */
export function includesPromise(
  promises: readonly RecoveryPromise[],
  { epoch, coordinator }: RecoveryPromise,
): boolean {
  return promises.some((other) => other.epoch === epoch && isSameNode(other.coordinator, coordinator));
}

/** Returns the highest epoch that `node` is in or has made a promise for. */
export function getLatestEpoch(node: PeerStatusReport): number {
  return Math.max(node.epoch, ...node.recoveryPromises.map(({ epoch }) => epoch));
}
