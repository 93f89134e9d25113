import { existsSync } from "node:fs";
import { rm, stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { MAX_DELAY_MS } from "../common/clock.ts";
import { getErrorMessage } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";
import type { NodeApi } from "../node/interfaces/api.ts";
import { makePrivateDirectory, listDirectory } from "../storage/files.ts";
import { writeBackup } from "./backup-file.ts";
import { takeMemberSnapshot } from "./member-snapshot.ts";
import { PARTIAL_SUFFIX_PATTERN } from "../offline/atomic-write.ts";

/** How often the schedule checks whether a backup is due, and the delay after a failure. */
const POLL_INTERVAL_MS = 5_000;
const RETRY_DELAY_MS = 60_000;

export interface BackupSettings {
  readonly dir: string;
  readonly interval: number;
  readonly keep: number;
}

/**
 * Backs up a member periodically. The next due time comes from the files' modification times, so restarts do not delay
 * it. Deletes only files with this node id and cluster id: the backups of a lost cluster must be retained.
 */
export class BackupSchedule {
  readonly #node: NodeApi;
  readonly #settings: BackupSettings;
  readonly #logger: Logger;
  readonly #abortController = new AbortController();
  readonly #running: Promise<void>;

  constructor(node: NodeApi, settings: BackupSettings, logger: Logger) {
    this.#node = node;
    this.#settings = { ...settings, dir: resolve(settings.dir) };
    this.#logger = logger;
    this.#running = this.#run();
  }

  /** Aborts any backup in progress. */
  stop(): Promise<void> {
    this.#abortController.abort();
    return this.#running;
  }

  async #run(): Promise<void> {
    const { signal } = this.#abortController;
    const { interval, dir } = this.#settings;
    for (let waitMs = Math.min(POLL_INTERVAL_MS, interval); ;) {
      await sleep(Math.min(waitMs, MAX_DELAY_MS), undefined, { signal }).catch(() => undefined);
      try {
        signal.throwIfAborted();
        waitMs = await this.#backUpIfDue();
      } catch (error) {
        if (signal.aborted) return;
        this.#logger.error({ dir, reason: getErrorMessage(error) }, "the scheduled backup failed");
        waitMs = Math.min(RETRY_DELAY_MS, interval);
      }
    }
  }

  /** Returns the delay until the next check, in milliseconds. */
  async #backUpIfDue(): Promise<number> {
    const { dir, interval, keep } = this.#settings;
    const { clusterId } = this.#node.membership;
    if (clusterId === "") return Math.min(POLL_INTERVAL_MS, interval);
    const prefix = `backup-${clusterId}-node${this.#node.id}-`;
    const existingBackups = await this.#listBackupsNewestFirst(prefix);
    const ageMs = Date.now() - (existingBackups[0]?.writtenAtMs ?? 0);
    if (ageMs >= 0 && ageMs < interval) return interval - ageMs;

    const startedAtMs = performance.now();
    await makePrivateDirectory(dir);
    const file = await this.#backUp(prefix);
    for (const { path } of existingBackups.filter(({ path }) => path !== file).slice(keep - 1))
      await rm(path);
    this.#logger.info({ file, ms: Math.round(performance.now() - startedAtMs) }, "the backup is up to date");
    return interval;
  }

  async #backUp(prefix: string): Promise<string> {
    const { snapshot, confirmed } = await takeMemberSnapshot(this.#node);
    try {
      if (!confirmed) this.#logger.warn({}, "no quorum responded, so this backup may lack recent writes");
      const { term, index } = snapshot.checkpoint.applied;
      const file = join(this.#settings.dir, `${prefix}term${term}-index${index}.gz`);
      const throwIfStopped = () => this.#abortController.signal.throwIfAborted();
      if (!existsSync(file)) await writeBackup(file, snapshot, throwIfStopped);
      return file;
    } finally {
      await snapshot.close();
    }
  }

  /** Also removes partial files that a crash left behind. */
  async #listBackupsNewestFirst(prefix: string): Promise<{ path: string; writtenAtMs: number }[]> {
    const files = [];
    for (const name of (await listDirectory(this.#settings.dir)).filter((name) => name.startsWith(prefix))) {
      const path = join(this.#settings.dir, name);
      const index = /^term\d+-index(\d+)\.gz$/.exec(name.slice(prefix.length))?.[1];
      if (index !== undefined)
        files.push({ path, index: Number(index), writtenAtMs: (await stat(path)).mtimeMs });
      else if (PARTIAL_SUFFIX_PATTERN.test(name)) await rm(path);
    }
    return files.sort((a, b) => b.writtenAtMs - a.writtenAtMs || b.index - a.index);
  }
}
