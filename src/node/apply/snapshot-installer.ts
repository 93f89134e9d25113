import { hasCode, getErrorMessage } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import { verifyRows } from "../../kv/verify-rows.ts";
import { FIRST_CLUSTER_VERSION } from "../../protocol/cluster-version.ts";
import type { NodeIdentity } from "../../raft/membership.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import type { Peers } from "../cluster/peers.ts";
import type { Checkpoint, Disk, Snapshot, StagedState } from "../interfaces/disk.ts";
import type { Network } from "../interfaces/network.ts";
import type { LogWriter } from "../log/log-writer.ts";
import type { Scheduler } from "../scheduler.ts";
import type { AppliedState } from "./applied-state.ts";

export interface SnapshotInstallerDependencies {
  readonly raft: RaftHandle<"beginSnapshotInstall" | "finishSnapshotInstall">;
  readonly peers: Pick<Peers, "createHeader" | "getAddress">;
  readonly scheduler: Pick<Scheduler, "isHalted" | "onResolved" | "waitUntil">;
  readonly disk: Pick<Disk, "log" | "saveClusterVersion" | "state">;
  readonly network: Pick<Network, "pullSnapshot">;
  readonly logger: Logger;
  readonly logWriter: Pick<LogWriter, "runExclusively">;
  readonly appliedState: Pick<AppliedState, "replace">;
  readonly onInstalled: () => void;
}

/** Installs the leader's snapshot when the leader has purged the entries that this node needs. */
export class SnapshotInstaller {
  readonly #dependencies: SnapshotInstallerDependencies;
  #isBusy = false;

  constructor(dependencies: SnapshotInstallerDependencies) {
    this.#dependencies = dependencies;
  }

  get isBusy(): boolean {
    return this.#isBusy;
  }

  /** A failed transfer needs no retry here, because the leader repeats `NeedSnapshot`. */
  pullSnapshot(from: NodeIdentity, minIndex: number): void {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.#dependencies.scheduler.onResolved(
      this.#fetchAndInstall(from, minIndex),
      () => (this.#isBusy = false),
    );
  }

  async #fetchAndInstall(from: NodeIdentity, minIndex: number): Promise<void> {
    const { raft, disk, logger, scheduler } = this.#dependencies;
    const transfer = await this.#stageSnapshot(from, minIndex).catch((error: unknown) => {
      if (hasCode(error, "WRITE_FAILED")) throw error;
      logger.warn(
        { from: from.id, cause: getErrorMessage(error) },
        "a snapshot transfer failed and will be repeated",
      );
    });
    if (!transfer || scheduler.isHalted) return;
    const { staged, checkpoint } = transfer;
    const swap = async (): Promise<boolean> => {
      if (!raft.beginSnapshotInstall(checkpoint.applied)) {
        await staged.discard();
        return false;
      }
      // Wait for pending writes, so that entries of the old log are not written after the reset.
      await scheduler.waitUntil(() => raft.log.durable === raft.log.lastIndex);
      await this.#dependencies.logWriter.runExclusively(async () => {
        await staged.install();
        await disk.log.reset(checkpoint.applied);
      });
      return true;
    };
    await this.#dependencies.appliedState.replace(swap, () => {
      raft.finishSnapshotInstall(checkpoint.applied, checkpoint.membership);
      this.#dependencies.onInstalled();
      logger.info({ from: from.id, ...checkpoint.applied }, "caught up from a snapshot");
    });
  }

  async #stageSnapshot(
    from: NodeIdentity,
    minIndex: number,
  ): Promise<{ staged: StagedState; checkpoint: Checkpoint } | undefined> {
    const { network, peers, disk } = this.#dependencies;
    const address = peers.getAddress(from);
    if (address === undefined) return undefined;
    const snapshot = await network.pullSnapshot(address, peers.createHeader(from), minIndex);
    const { checkpoint } = snapshot;
    try {
      const rows = verifyAndSaveClusterVersion(snapshot.rows, disk);
      return {
        staged: await disk.state.stage({ checkpoint, rows, close: () => snapshot.close() }),
        checkpoint,
      };
    } finally {
      await snapshot.close();
    }
  }
}

/** Completes only once the version is durable, so an older release rejects the directory before the installation. */
async function* verifyAndSaveClusterVersion(
  rows: Snapshot["rows"],
  disk: Pick<Disk, "saveClusterVersion">,
): Snapshot["rows"] {
  const { clusterVersion } = yield* verifyRows(rows);
  if (clusterVersion > FIRST_CLUSTER_VERSION) await disk.saveClusterVersion(clusterVersion);
}
