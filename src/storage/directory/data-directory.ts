import { existsSync } from "node:fs";
import { assert, assertDefined } from "../../common/assert.ts";
import { getErrorMessage } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import type {
  Disk,
  Identity,
  LogStore,
  StateStore,
  QuarantineReason,
  Vote,
} from "../../node/interfaces/disk.ts";
import type { NodeId } from "../../raft/membership.ts";
import { EMPTY_LOG, EMPTY_STATE, rejectWrite } from "./empty-stores.ts";
import { corruptionError, toWriteError } from "../errors.ts";
import { getDiskSpace } from "../files.ts";
import { lockForWriting } from "./directory-lock.ts";
import { getDistinctRoots, resolvePaths, rejectUnsupportedFormats, resolveRoots } from "./layout.ts";
import type { DirectoryLocation, Paths, Roots } from "./layout.ts";
import {
  createDirectory,
  createEmptySnapshot,
  finishDirectorySwitch,
  hasUnfinishedSwitch,
  generateIncarnation,
} from "./create-directory.ts";
import { openStores, type Stores } from "./open-stores.ts";
import { checkOwnership } from "./ownership.ts";
import { ignoreCorruption } from "../checksummed-json.ts";
import {
  toIdentityFile,
  readIdentity,
  readLocalMetadata,
  writeIdentity,
  writeLocalMetadata,
  writeQuarantineReason,
} from "./metadata-files.ts";
import { writeVersionMarker } from "./version-marker.ts";
import { WriteQueue } from "../write-queue.ts";

export interface DataDirectoryOptions extends DirectoryLocation {
  readonly id: NodeId;
  readonly logger: Logger;
}

export interface DataDirectory extends Disk {
  /** Waits for pending writes, saves the high-water mark and releases the directory lock. */
  close(): Promise<void>;
}

/**
 * Opens a node's data directory, and creates it on first boot. A corrupt directory opens as quarantined. If the
 * directory is in use, belongs to another node or has another format, throws a `MetaError` and changes nothing.
 */
export async function openDataDirectory(options: DataDirectoryOptions): Promise<DataDirectory> {
  const { id, logger } = options;
  const roots = resolveRoots(options);
  const paths = resolvePaths(roots);
  try {
    using lock = new DisposableStack();
    await rejectUnsupportedFormats(roots);
    // Check before locking too, because locking would create a file in another node's directory.
    if (!hasUnfinishedSwitch(roots)) await checkOwnership(roots, id);
    lock.use(await lockForWriting(roots));
    await finishDirectorySwitch(roots);
    await checkOwnership(roots, id);

    const newIdentity = { id, incarnation: generateIncarnation(), clusterId: "" };
    if (!existsSync(paths.versionDirectory)) {
      await createDirectory(
        roots,
        { identity: newIdentity, localMetadata: "", snapshot: createEmptySnapshot() },
        logger,
      );
    }
    const opened = await openStores(roots, logger);
    if ("log" in opened) return new LockedDataDirectory({ roots, lock: lock.move(), logger }, opened);
    const oldIdentity = (await ignoreCorruption(readIdentity(paths)))?.identity;
    // Keep the bootstrap source once the cluster has formed: a rebuilt node must still know about the restore.
    const identity = oldIdentity?.clusterId
      ? { ...oldIdentity, ...newIdentity, clusterId: oldIdentity.clusterId }
      : newIdentity;
    const localMetadata = (await ignoreCorruption(readLocalMetadata(paths))) ?? "";
    return new LockedDataDirectory(
      { roots, lock: lock.move(), logger },
      { identity, localMetadata, quarantineReason: opened },
    );
  } catch (error) {
    throw toWriteError(roots.root, error);
  }
}

interface DirectoryHandle {
  readonly roots: Roots;
  readonly lock: DisposableStack;
  readonly logger: Logger;
}

type SalvagedMetadata = Pick<Stores, "identity" | "localMetadata"> & {
  readonly quarantineReason: QuarantineReason;
};

class LockedDataDirectory implements DataDirectory {
  quarantineReason: QuarantineReason | undefined;
  identity: Identity;
  localMetadata: string;
  readonly #handle: DirectoryHandle;
  readonly #paths: Paths;
  readonly #writes: WriteQueue;
  #stores: Stores | undefined;
  #closing: Promise<void> | undefined;

  constructor(handle: DirectoryHandle, contents: Stores | SalvagedMetadata) {
    this.#handle = handle;
    this.#paths = resolvePaths(handle.roots);
    this.#writes = new WriteQueue(handle.roots.root);
    this.identity = contents.identity;
    this.localMetadata = contents.localMetadata;
    if ("quarantineReason" in contents) this.quarantineReason = contents.quarantineReason;
    else this.#stores = contents;
  }

  get vote(): Vote {
    return this.#stores?.votes.vote ?? { term: 0, votedFor: undefined };
  }

  get log(): LogStore {
    return this.#stores?.log ?? EMPTY_LOG;
  }

  get state(): StateStore {
    return this.#stores?.state ?? EMPTY_STATE;
  }

  saveClusterId(clusterId: string): Promise<void> {
    this.#requireWritableStores();
    return this.#writes.run(async () => {
      const identity = { ...this.identity, clusterId };
      await writeIdentity(this.#paths, toIdentityFile(identity, this.#handle.roots));
      this.identity = identity;
    });
  }

  saveVote(vote: Vote): Promise<void> {
    return this.#requireWritableStores().votes.saveVote(vote);
  }

  saveLocalMetadata(json: string): Promise<void> {
    this.#requireWritableStores();
    return this.#writes.run(async () => {
      await writeLocalMetadata(this.#paths, json);
      this.localMetadata = json;
    });
  }

  saveClusterVersion(version: number): Promise<void> {
    this.#requireWritableStores();
    return this.#writes.run(() => writeVersionMarker(this.#handle.roots.root, version));
  }

  saveHighWaterMark(): Promise<void> {
    const { votes, log } = this.#requireWritableStores();
    return votes.saveHighWaterMark(log.last);
  }

  markQuarantined(reason: QuarantineReason): Promise<void> {
    return this.#writes.run(() => writeQuarantineReason(this.#paths, reason));
  }

  async reinitialize(): Promise<string> {
    assert(this.quarantineReason, () => "only a quarantined data directory can be reinitialized");
    const { roots, logger } = this.#handle;
    const contents = {
      identity: this.identity,
      localMetadata: this.localMetadata,
      snapshot: createEmptySnapshot(),
    };
    let quarantineDirectory: string | undefined;
    await this.#writes.run(async () => {
      [quarantineDirectory] = await createDirectory(roots, contents, logger);
      const opened = await openStores(roots, logger);
      if (!("log" in opened))
        throw corruptionError(
          `${roots.root} is corrupt immediately after reinitialization: ${opened.reason}`,
        );
      this.#stores = opened;
      this.quarantineReason = undefined;
    });
    return assertDefined(quarantineDirectory, "the quarantine directory");
  }

  async getDiskSpace(): Promise<{ freeBytes: number; totalBytes: number }> {
    const disks = await Promise.all(getDistinctRoots(this.#handle.roots).map(getDiskSpace));
    return disks.reduce((fullest, disk) => (disk.freeBytes < fullest.freeBytes ? disk : fullest));
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#closeStores().finally(() => this.#handle.lock.dispose()));
  }

  async #closeStores(): Promise<void> {
    await this.#writes.waitUntilDrained();
    if (!this.#stores) return;
    const { log, state, votes } = this.#stores;
    await Promise.all([log.close(), state.close()]);
    await votes.saveHighWaterMark(log.last).catch((error: unknown) => {
      this.#handle.logger.warn(
        { reason: getErrorMessage(error) },
        "could not save the log's high-water mark",
      );
    });
  }

  #requireWritableStores(): Stores {
    assert(!this.#closing, () => "a closed data directory was written to");
    return this.#stores ?? rejectWrite();
  }
}
