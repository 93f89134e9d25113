import type { Clock } from "../../common/clock.ts";
import type { Applier, EntryTimestamps } from "../../kv/interfaces.ts";
import { encodeWriteRequest } from "../../protocol/codec/encode-commands.ts";
import type { Command } from "../../protocol/commands.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { LeaderStatus } from "../../raft/status.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import { decodePayload, encodePayload, type Proposal } from "../log/payload.ts";
import type { Scheduler } from "../scheduler.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";
import { ClusterClock } from "./cluster-clock.ts";

export interface EntryTimestamperDependencies {
  readonly raft: RaftHandle<"propose">;
  readonly scheduler: Pick<Scheduler, "wake" | "wakeBy">;
  readonly clock: Clock;
  readonly settings: Pick<NodeSettings, "addresses" | "heartbeatMs">;
  readonly getStateMachine: () => Applier;
}

/**
 * Timestamps the entries that this node appends, and proposes an empty entry when a record or lease is due to expire.
 */
export class EntryTimestamper {
  readonly #dependencies: EntryTimestamperDependencies;
  #clock: { readonly term: number; readonly source: ClusterClock } | undefined;
  #lastTimestamps: EntryTimestamps = { timeMs: 0, leaseClockMs: 0 };

  constructor(dependencies: EntryTimestamperDependencies) {
    this.#dependencies = dependencies;
  }

  createPayload(proposals: readonly Proposal[] = []): Buffer {
    const { timeMs, leaseClockMs } = (this.#lastTimestamps = this.#readClocks());
    return encodePayload({ timeMs, leaseClockMs, proposals });
  }

  /** Creates the payload for an internal command, whose result has no waiting caller. */
  createCommandPayload(command: Command): Buffer {
    const author = { user: "", address: this.#dependencies.settings.addresses.raft };
    return this.createPayload([
      { bootId: "", number: 0, submissions: [encodeWriteRequest({ author, commands: [command] })] },
    ]);
  }

  /**
   * Returns the index that a read must wait for. Records expire only through log entries, so that no read depends on a
   * local clock. If a record is due to expire, an entry with a later timestamp is therefore proposed first.
   */
  getReadIndex(leader: LeaderStatus): number {
    const dueMs = this.#dependencies.getStateMachine().getNextExpiry().timeMs;
    if (dueMs === Infinity || dueMs > this.#readClocks().timeMs) return leader.readIndex;
    if (this.#lastTimestamps.timeMs < dueMs && leader.canPropose)
      this.#dependencies.raft.propose(this.createPayload());
    return this.#dependencies.raft.log.lastIndex;
  }

  /** Proposes an empty entry when an expiry is due, so that watchers are notified on an idle cluster too. */
  proposeTimestampIfDue(leader: LeaderStatus): void {
    const { raft, settings, clock, scheduler } = this.#dependencies;
    const machine = this.#dependencies.getStateMachine();
    if (machine.appliedIndex < raft.log.lastIndex || !leader.canPropose) return;
    const due = machine.getNextExpiry();
    if (due.timeMs === Infinity && due.leaseClockMs === Infinity) return;
    // The next leader continues from the last logged lease clock. Logging it regularly bounds how much a failover
    // extends a lease.
    const leaseDueMs =
      due.leaseClockMs === Infinity
        ? Infinity
        : Math.min(due.leaseClockMs, this.#lastTimestamps.leaseClockMs + getElectionTimeoutMs(settings));
    const now = this.#readClocks();
    const waitMs = Math.min(due.timeMs - now.timeMs, leaseDueMs - now.leaseClockMs);
    if (waitMs <= 0) {
      raft.propose(this.createPayload());
      return scheduler.wake();
    }
    // A longer wait needs no timer, because every tick runs an iteration.
    if (waitMs < settings.heartbeatMs) scheduler.wakeBy(clock.monotonicMs() + waitMs);
  }

  #readClocks(): EntryTimestamps {
    const { raft, clock } = this.#dependencies;
    // Unless this node has led since the last call, another leader may have appended entries with later timestamps.
    if (this.#clock?.term !== raft.term || !raft.leaderStatus) {
      const { log } = raft;
      const last =
        log.lastIndex > log.purged.index
          ? decodePayload(log.getEntry(log.lastIndex).payload)
          : this.#dependencies.getStateMachine().timestamps;
      this.#clock = { term: raft.term, source: new ClusterClock(clock, last) };
    }
    return this.#clock.source.now();
  }
}
