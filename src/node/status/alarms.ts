import type { Clock } from "../../common/clock.ts";
import type { Logger } from "../../common/logger.ts";
import { type Member, getVoters } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { LocalMembershipState } from "../cluster/local-membership-state.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { Peers } from "../cluster/peers.ts";
import type { Watchdog } from "../confchange/watchdog.ts";
import { type DiskSpaceMonitor, formatDiskFullMessage } from "../health/disk-space-monitor.ts";
import type { HealthMonitor } from "../health/health-monitor.ts";
import type { CorruptionChecker } from "../integrity/corruption-checker.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { Alarm, AlarmKind } from "../interfaces/status.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";

const MAX_SKEW_MS = 1000;
const OTHER_CLUSTER_IN_ELECTION_TIMEOUTS = 10;

export interface AlarmsDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "isReachable">;
  readonly disk: Pick<Disk, "quarantineReason">;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly settings: Pick<NodeSettings, "addresses" | "heartbeatMs">;
  readonly prober: Pick<PeerProber, "getRecentResults">;
  readonly membershipState: Pick<LocalMembershipState, "isInMembership">;
  readonly watchdog: Pick<Watchdog, "getDowntimeMs">;
  readonly healthMonitor: Pick<HealthMonitor, "hasLostQuorumContact" | "isDiskStalled" | "isLogStalled">;
  readonly diskSpaceMonitor: Pick<DiskSpaceMonitor, "lowSpaceNodeIds">;
  readonly corruptionChecker: Pick<CorruptionChecker, "getMismatchedPeers">;
}

/** Derives the alarms from the current state on every call, so an alarm clears when its cause ends. */
export class Alarms {
  readonly #dependencies: AlarmsDependencies;
  #otherClusterCaller: { readonly address: string; readonly untilMs: number } | undefined;
  #quarantineDirectory: string | undefined;
  #loggedKinds: AlarmKind[] = [];

  constructor(dependencies: AlarmsDependencies) {
    this.#dependencies = dependencies;
  }

  onCallFromOtherCluster(address: string): void {
    const { clock, settings } = this.#dependencies;
    this.#otherClusterCaller = {
      address,
      untilMs: clock.monotonicMs() + OTHER_CLUSTER_IN_ELECTION_TIMEOUTS * getElectionTimeoutMs(settings),
    };
  }

  /** The alarm stays raised until the process exits. */
  onWritesQuarantined(directory: string): void {
    this.#quarantineDirectory = directory;
  }

  getActiveAlarms(): Alarm[] {
    const messages: Record<AlarmKind, string | undefined> = {
      quorumLost: this.describeQuorumLoss(),
      deadVoter: this.#describeDeadVoters(),
      diskSpace: this.describeDiskSpace(),
      diskStalled: this.describeDiskStall(),
      clockSkew: this.#describeClockSkew(),
      digestMismatch: this.#describeDigestMismatch(),
      damaged: this.describeQuarantine(),
      otherCluster: this.#describeOtherCluster(),
      writesSetAside:
        this.#quarantineDirectory &&
        "this node stored writes that a forced recovery discarded. " +
          `Read them with: metactl dump-log --raft-dir ${this.#quarantineDirectory}`,
    };
    return (Object.keys(messages) as AlarmKind[]).flatMap((kind) => {
      const message = messages[kind];
      return message === undefined ? [] : [{ kind, message }];
    });
  }

  logChanges(): void {
    const { logger } = this.#dependencies;
    const alarms = this.getActiveAlarms();
    const kinds = alarms.map(({ kind }) => kind);
    for (const { kind, message } of alarms) {
      if (!this.#loggedKinds.includes(kind)) logger.warn({ alarm: kind, detail: message }, "alarm raised");
    }
    for (const kind of this.#loggedKinds)
      if (!kinds.includes(kind)) logger.info({ alarm: kind }, "alarm cleared");
    this.#loggedKinds = kinds;
  }

  describeQuorumLoss(): string | undefined {
    const { raft, peers, settings } = this.#dependencies;
    if (
      !this.#dependencies.membershipState.isInMembership ||
      raft.leader ||
      !this.#dependencies.healthMonitor.hasLostQuorumContact
    )
      return undefined;
    const { members } = raft.log.membership;
    const unreachable = getVoters(members).filter((voter) => !peers.isReachable(voter));
    if (unreachable.length === 0)
      return "no leader has been elected, although every voter is reachable. See the members' logs.";
    const keep = members.filter(peers.isReachable).map(({ id }) => id);
    return (
      `no quorum: node ${joinIds(unreachable)} is unreachable or has lost its data. Restart it on its original raft_dir. ` +
      "If it has stopped permanently, run: " +
      `metactl recover --admin-api-address ${settings.addresses.admin ?? "HOST:PORT"} --keep ${keep.join(",")} --dry-run`
    );
  }

  describeDiskSpace(): string | undefined {
    const ids = this.#dependencies.diskSpaceMonitor.lowSpaceNodeIds;
    return ids.length === 0 ? undefined : formatDiskFullMessage(ids);
  }

  describeDiskStall(): string | undefined {
    const { isDiskStalled, isLogStalled } = this.#dependencies.healthMonitor;
    if (!isDiskStalled) return undefined;
    return `a write to the ${isLogStalled ? "log" : "state"} has stalled. Check the disk.`;
  }

  describeQuarantine(): string | undefined {
    const { quarantineReason } = this.#dependencies.disk;
    return (
      quarantineReason &&
      `this node's data cannot be used: ${quarantineReason.reason}. It rebuilds once a quorum admits it again. ` +
        "If the intact voters do not form a quorum, run `metactl recover` on one of them."
    );
  }

  #describeDeadVoters(): string | undefined {
    const { raft, peers, settings } = this.#dependencies;
    const { membershipState, watchdog } = this.#dependencies;
    const dead = raft.log.committedMembership.members
      .filter((member) => member.role === "voter" || member.suspended)
      .filter(
        (member) =>
          !peers.isReachable(member) && watchdog.getDowntimeMs(member) >= 3 * getElectionTimeoutMs(settings),
      );
    if (dead.length === 0 || !membershipState.isInMembership) return undefined;
    // Removing a voter needs a quorum. The `quorumLost` alarm gives the remedy when there is none.
    if (!raft.leader) return `node ${joinIds(dead)} is unreachable. Start it.`;
    const removals = dead.map(({ id }) => `--remove ${id}`).join(" ");
    return (
      `node ${joinIds(dead)} is unreachable. Start it, or if it has stopped permanently, run: ` +
      `metactl reconfig --admin-api-address ${settings.addresses.admin ?? "HOST:PORT"} ${removals}`
    );
  }

  #describeClockSkew(): string | undefined {
    const skewed = this.#dependencies.prober.getRecentResults().filter(({ skewMs }) => skewMs > MAX_SKEW_MS);
    if (skewed.length === 0) return undefined;
    const ids = joinIds(skewed.map(({ report }) => report));
    return `the clock of node ${ids} differs from this node's by over ${MAX_SKEW_MS} ms, which shifts TTLs. Set up NTP.`;
  }

  #describeDigestMismatch(): string | undefined {
    const mismatchedPeers = this.#dependencies.corruptionChecker.getMismatchedPeers();
    if (mismatchedPeers.length === 0) return undefined;
    return (
      `node ${joinIds(mismatchedPeers)} has a different state digest at the same log index. A member that differs from a quorum of its own ` +
      "release rebuilds automatically; if this alarm persists, back up each member and compare."
    );
  }

  #describeOtherCluster(): string | undefined {
    if (
      !this.#otherClusterCaller ||
      this.#dependencies.clock.monotonicMs() > this.#otherClusterCaller.untilMs
    )
      return undefined;
    return (
      `another cluster sends requests to this node from ${this.#otherClusterCaller.address}. If this node belongs there, stop it, empty ` +
      "its raft_dir and start it with `join`; if not, remove it from that cluster."
    );
  }
}

function joinIds(nodes: readonly Pick<Member, "id">[]): string {
  return nodes.map(({ id }) => id).join(", ");
}
