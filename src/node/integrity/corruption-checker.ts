import type { Clock } from "../../common/clock.ts";
import { hasCode } from "../../common/errors.ts";
import { verifyRows } from "../../kv/verify-rows.ts";
import { isSameNode } from "../../raft/membership.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { AppliedState } from "../apply/applied-state.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Disk, QuarantineReason } from "../interfaces/disk.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { EntryTimestamper } from "../proposals/entry-timestamper.ts";
import type { Scheduler } from "../scheduler.ts";

/** The scan sleeps this many times as long as it works, which limits it to a tenth of a core. */
const SLEEP_RATIO = 9;
const MIN_SLEEP_MS = 5;
/** The pause between scans is proportional to the size of the state. One KiB of data counts as one key. */
const PAUSE_MS_PER_KEY = 1;
const MAX_PAUSE_MS = 600_000;

export interface CorruptionCheckerDependencies {
  readonly raft: RaftHandle<"propose">;
  readonly scheduler: Pick<Scheduler, "sleep">;
  readonly disk: Pick<Disk, "state" | "quarantineReason">;
  readonly clock: Clock;
  readonly settings: Pick<NodeSettings, "release">;
  readonly timestamper: Pick<EntryTimestamper, "createCommandPayload">;
  readonly appliedState: Pick<AppliedState, "flushedSummary" | "isReplacing" | "machine">;
  readonly prober: Pick<PeerProber, "getRecentResults">;
  readonly quarantineDataDirectory: (reason: QuarantineReason) => void;
}

/** Detects silent corruption by checking the state against its own digest and against the other members' digests. */
export class CorruptionChecker {
  readonly #dependencies: CorruptionCheckerDependencies;
  #lastCheckpointIndex = 0;
  #scannedAtMs = -Infinity;

  constructor(dependencies: CorruptionCheckerDependencies) {
    this.#dependencies = dependencies;
  }

  /** Makes every member checkpoint its digest at the same index, unless nothing was appended since the last request. */
  requestDigests(): void {
    const { raft, timestamper } = this.#dependencies;
    if (!raft.leaderStatus?.canPropose || raft.log.lastIndex === this.#lastCheckpointIndex) return;
    this.#lastCheckpointIndex = raft.propose(timestamper.createCommandPayload({ kind: "noteDigest" }));
  }

  /**
   * Returns the peers whose digest differs from the local digest at the same index. Other indexes are not comparable.
   */
  getMismatchedPeers(): PeerStatusReport[] {
    const own = this.#dependencies.appliedState.machine.digestCheckpoint;
    const { epoch } = this.#dependencies.raft.log.membership;
    return this.#dependencies.prober
      .getRecentResults()
      .map(({ report }) => report)
      .filter((peer) => own && peer.epoch === epoch && peer.digest?.index === own.index)
      .filter((peer) => peer.digest?.digest !== own?.digest);
  }

  /**
   * Counts only peers of this release: a mismatch between releases may be a bug in either, which a rebuild would
   * repeat.
   */
  checkAgainstPeers(): void {
    const mismatchedPeers = this.getMismatchedPeers().filter(
      ({ release }) => release === this.#dependencies.settings.release,
    );
    for (const { digest } of mismatchedPeers) {
      const agreeingPeers = mismatchedPeers.filter((peer) => peer.digest?.digest === digest?.digest);
      if (
        !this.#dependencies.raft.log.quorum.isReachedBy((voter) =>
          agreeingPeers.some((peer) => isSameNode(peer, voter)),
        )
      )
        continue;
      const reason = `its state differs from a quorum's at log index ${digest?.index ?? 0}`;
      return this.#dependencies.quarantineDataDirectory({ kind: "damaged", reason });
    }
  }

  /**
   * Reads every stored row if a scan is due, which is the only way to detect a missing row. Rejects with DATA_DAMAGED.
   */
  async scanStoredState(): Promise<void> {
    const { disk, clock, scheduler } = this.#dependencies;
    if (disk.quarantineReason || this.#dependencies.appliedState.isReplacing || !this.#isScanDue()) return;
    const snapshot = disk.state.snapshot();
    try {
      let resumedAtMs = clock.monotonicMs();
      const chunks = verifyRows(snapshot.rows)[Symbol.asyncIterator]();
      while (!(await chunks.next()).done) {
        const sleepMs = (clock.monotonicMs() - resumedAtMs) * SLEEP_RATIO;
        if (sleepMs < MIN_SLEEP_MS) continue;
        await scheduler.sleep(Math.min(sleepMs, 100));
        resumedAtMs = clock.monotonicMs();
      }
    } catch (error) {
      // UNAVAILABLE means that a snapshot installation has replaced the state, and has verified the new state.
      if (!hasCode(error, "UNAVAILABLE")) throw error;
    } finally {
      this.#scannedAtMs = clock.monotonicMs();
      await snapshot.close();
    }
  }

  #isScanDue(): boolean {
    const { keyCount, dataBytes } = this.#dependencies.appliedState.flushedSummary;
    const pauseMs = Math.min((keyCount + dataBytes / 1024) * PAUSE_MS_PER_KEY, MAX_PAUSE_MS);
    return this.#dependencies.clock.monotonicMs() - this.#scannedAtMs >= pauseMs;
  }
}
