import { getVoters } from "../../raft/membership.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { AppliedState } from "../apply/applied-state.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { HealthMonitor } from "../health/health-monitor.ts";

export interface StalledDiskFailoverDependencies {
  readonly raft: RaftHandle<"transferLeadership">;
  readonly appliedState: Pick<AppliedState, "position">;
  readonly prober: Pick<PeerProber, "getProbeResult">;
  readonly healthMonitor: Pick<HealthMonitor, "isLogStalled" | "isStateStalled">;
}

/** Transfers leadership away from this node while its disk is stalled. */
export class StalledDiskFailover {
  readonly #dependencies: StalledDiskFailoverDependencies;

  constructor(dependencies: StalledDiskFailoverDependencies) {
    this.#dependencies = dependencies;
  }

  /** Call it after `HealthMonitor.tick`. */
  tick(): void {
    const { raft, healthMonitor } = this.#dependencies;
    if (healthMonitor.isLogStalled) raft.transferLeadership();
    else if (healthMonitor.isStateStalled) this.#transferToHighestAppliedIndex();
  }

  /**
   * Selects the target by applied index, because `match` does not show whether a voter's state store is stalled too. A
   * transfer to such a voter would only block all writes.
   */
  #transferToHighestAppliedIndex(): void {
    const { raft, prober, appliedState } = this.#dependencies;
    const { leaderStatus, log } = raft;
    if (!leaderStatus?.canPropose) return;
    const [target] = getVoters(log.membership.members)
      .filter((voter) => leaderStatus.getProgress(voter)?.isResponsive)
      .flatMap((voter) => prober.getProbeResult(voter)?.report ?? [])
      .sort((a, b) => b.appliedIndex - a.appliedIndex);
    if (target && target.appliedIndex > appliedState.position.applied.index) raft.transferLeadership(target);
  }
}
