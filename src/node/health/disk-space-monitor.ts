import { MetaError } from "../../common/errors.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { NodeStatus } from "../interfaces/status.ts";

export interface DiskSpaceMonitorDependencies {
  readonly raft: RaftStatus;
  readonly disk: Pick<Disk, "getDiskSpace">;
  readonly settings: Pick<NodeSettings, "minFreeBytes">;
  readonly prober: Pick<PeerProber, "getRecentResults">;
}

/** Tracks the free disk space of this node and of the voters. Writes that add data are rejected while any is low. */
export class DiskSpaceMonitor {
  /** The last measurement of this node's disk. */
  space: NodeStatus["diskSpace"];
  /** The ids of the voters, and of this node, that have less free space than their `minFreeBytes`. */
  lowSpaceNodeIds: readonly number[] = [];
  readonly #dependencies: DiskSpaceMonitorDependencies;

  constructor(dependencies: DiskSpaceMonitorDependencies) {
    this.#dependencies = dependencies;
  }

  get isLowOnSpace(): boolean {
    return this.space !== undefined && this.space.freeBytes < this.#dependencies.settings.minFreeBytes;
  }

  async measure(): Promise<void> {
    const { disk, raft, prober } = this.#dependencies;
    this.space = await disk.getDiskSpace();
    const results = prober.getRecentResults().filter(({ report }) => report.lowOnSpace);
    const ids = results.map(({ report }) => report.id);
    const voters = raft.log.membership.members.filter(({ id, role }) => role === "voter" && ids.includes(id));
    this.lowSpaceNodeIds = [...(this.isLowOnSpace ? [raft.self] : []), ...voters].map(({ id }) => id);
  }
}

export function createDiskFullError(nodeIds: readonly number[]): MetaError {
  return new MetaError("DISK_FULL", formatDiskFullMessage(nodeIds));
}

export function formatDiskFullMessage(nodeIds: readonly number[]): string {
  return `node ${nodeIds.join(", ")} is low on disk space, so writes that add data are rejected. Free space, or delete keys.`;
}
