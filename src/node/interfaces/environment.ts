import type { Clock } from "../../common/clock.ts";
import type { Logger } from "../../common/logger.ts";
import type { Addresses, WatchdogMode } from "../../raft/membership.ts";
import type { Disk } from "./disk.ts";
import type { Network } from "./network.ts";

export interface RandomSource {
  /** In [0, 1). */
  fraction(): number;
  /** 16 hex digits. */
  id(): string;
}

/** Receives the durations that a node measures, for metrics. */
export interface Timings {
  recordLogSync(durationMs: number): void;
  recordStateFlush(durationMs: number): void;
  /** The time from sending a proposal to receiving its results. */
  recordCommit(durationMs: number): void;
}

/** A node's external dependencies. The server provides real implementations, and the simulator provides fakes. */
export interface Environment {
  readonly disk: Disk;
  readonly network: Network;
  readonly clock: Clock;
  readonly random: RandomSource;
  readonly logger: Logger;
  readonly timings: Timings;
  /** Runs the fence command. Resolves to true only if the nodes with these ids have certainly stopped. */
  fence(ids: readonly number[]): Promise<boolean>;
  /** The node has halted and quarantined its data directory. Reopen the directory and start a new node. */
  restart(): void;
  /** The node has halted on a fatal error. The process exits with `error`. */
  fail(error: unknown): void;
}

export interface WatchdogSettings {
  /** The initial mode of a cluster that this node bootstraps. */
  readonly mode: WatchdogMode;
  readonly deadVoterTimeoutMs: number;
  readonly minVoters: number;
  readonly maxQuorumLossMs: number;
  readonly recoveryDelayMs: number;
  readonly canFence: boolean;
}

export interface NodeSettings {
  /** The version of the program, such as `0.2.0`. */
  readonly release: string;
  /** The highest cluster version that the program implements. */
  readonly maxClusterVersion: number;
  /** If false on any member, only an operator raises the cluster version. */
  readonly autoUpgrade: boolean;
  readonly addresses: Addresses;
  /** With neither `single` nor `join`, an empty node waits to be added. */
  readonly single: boolean;
  readonly join: readonly string[];
  readonly learner: boolean;
  readonly heartbeatMs: number;
  /** How this node confirms reads while it is the leader. */
  readonly readMode: "quorum" | "lease";
  /** The applied state is flushed when its changes reach `flushBytes`, or the oldest change reaches `flushAgeMs`. */
  readonly flushBytes: number;
  readonly flushAgeMs: number;
  readonly cacheBytes: number;
  /** The size of the event history for resumed watches. `WATCH_LIMITS` has the default. */
  readonly watchHistoryBytes?: number;
  /** The log retains `keepLogBytes` of flushed entries, and up to `catchUpLogBytes` for a lagging member. */
  readonly keepLogBytes: number;
  readonly catchUpLogBytes: number;
  /** With less free disk space than this, writes that add data are rejected. */
  readonly minFreeBytes: number;
  readonly watchdog: WatchdogSettings;
}
