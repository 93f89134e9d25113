import type { Clock } from "../../common/clock.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { AppliedState } from "../apply/applied-state.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { LogWriter } from "../log/log-writer.ts";
import type { ReadBarrier } from "../reads/read-barrier.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";

/** A log write is stalled after this many election timeouts. A shorter delay does not cause a leadership transfer. */
const LOG_STALL_IN_ELECTION_TIMEOUTS = 1.5;
/** Longer, because under load a compaction may delay a flush while the log continues to accept writes. */
const STATE_STALL_IN_ELECTION_TIMEOUTS = 5;
const PROBE_READ_IN_ELECTION_TIMEOUTS = 0.5;
const QUORUM_CONTACT_IN_ELECTION_TIMEOUTS = 3;

export interface HealthMonitorDependencies {
  readonly raft: RaftStatus;
  readonly clock: Clock;
  readonly settings: Pick<NodeSettings, "heartbeatMs">;
  readonly logWriter: Pick<LogWriter, "busyMs">;
  readonly readBarrier: Pick<ReadBarrier, "confirmedAtMs" | "ensureLinearizable" | "size">;
  readonly appliedState: Pick<AppliedState, "isFlushing" | "position">;
}

/** Detects the loss of contact with a quorum, and stalled disk writes. */
export class HealthMonitor {
  readonly #dependencies: HealthMonitorDependencies;
  readonly #startedAtMs: number;
  readonly #electionTimeoutMs: number;
  /** The applied index at the last tick, and for how many ticks a flush has blocked applying at that index. */
  #applyStall = { index: 0, ticks: 0 };

  constructor(dependencies: HealthMonitorDependencies) {
    this.#dependencies = dependencies;
    this.#startedAtMs = dependencies.clock.monotonicMs();
    this.#electionTimeoutMs = getElectionTimeoutMs(dependencies.settings);
  }

  get uptimeMs(): number {
    return this.#dependencies.clock.monotonicMs() - this.#startedAtMs;
  }

  /**
   * Whether a linearizable read has succeeded recently. A heartbeat proves less: the leader may not receive this node's
   * messages, or this node may lag far behind.
   */
  get hasQuorumContact(): boolean {
    return this.#getMsSinceLastRead() < QUORUM_CONTACT_IN_ELECTION_TIMEOUTS * this.#electionTimeoutMs;
  }

  get msSinceQuorumContact(): number {
    return Math.min(this.#getMsSinceLastRead(), this.uptimeMs);
  }

  /** Unlike `!hasQuorumContact`, this is false for a node that has only just started. */
  get hasLostQuorumContact(): boolean {
    return this.msSinceQuorumContact >= QUORUM_CONTACT_IN_ELECTION_TIMEOUTS * this.#electionTimeoutMs;
  }

  get isDiskStalled(): boolean {
    return this.isLogStalled || this.isStateStalled;
  }

  get isLogStalled(): boolean {
    return this.#dependencies.logWriter.busyMs > LOG_STALL_IN_ELECTION_TIMEOUTS * this.#electionTimeoutMs;
  }

  /** A stalled flush is harmless until the unflushed changes reach `flushBytes`. Then the node stops applying. */
  get isStateStalled(): boolean {
    const stalledMs = this.#applyStall.ticks * this.#dependencies.settings.heartbeatMs;
    return stalledMs > STATE_STALL_IN_ELECTION_TIMEOUTS * this.#electionTimeoutMs;
  }

  tick(): void {
    const { raft, readBarrier, appliedState } = this.#dependencies;
    const isProbeDue =
      this.#getMsSinceLastRead() >= PROBE_READ_IN_ELECTION_TIMEOUTS * this.#electionTimeoutMs;
    if (readBarrier.size === 0 && isProbeDue) readBarrier.ensureLinearizable().catch(() => undefined);
    const { index } = appliedState.position.applied;
    const isBlocked = appliedState.isFlushing && index === this.#applyStall.index && index < raft.log.commit;
    this.#applyStall = { index, ticks: isBlocked ? this.#applyStall.ticks + 1 : 0 };
  }

  #getMsSinceLastRead(): number {
    const { clock, readBarrier } = this.#dependencies;
    return clock.monotonicMs() - readBarrier.confirmedAtMs;
  }
}
