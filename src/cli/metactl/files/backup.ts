import { MetaError } from "../../../common/errors.ts";
import { loadService } from "../../../grpc/proto-files.ts";
import { writeBackup } from "../../../backup/backup-file.ts";
import { type VerifiedSnapshot, verifySnapshot } from "../../../offline/verify-snapshot.ts";
import { receiveBackup } from "../../../backup/receive-backup.ts";
import {
  BACKUP_PROTO,
  BACKUP_SERVICE,
  type BackupPart,
  type BackupRequest,
} from "../../../protocol/backup.ts";
import { withMetaConnection } from "../connect.ts";
import type { ClientPortFlags } from "../flags.ts";
import { NO_QUORUM_WARNING, print } from "../output.ts";
import type { JobReporter } from "./job-reporter.ts";
import {
  describeState,
  readFileOrDirectory,
  readDirectoryState,
  reportUncommitted,
  type SourceFlags,
} from "./sources.ts";

interface BackupFlags extends SourceFlags, ClientPortFlags {
  readonly file: string;
  readonly salvage?: boolean;
}

export async function runBackup(flags: BackupFlags, job: JobReporter): Promise<void> {
  const written = await (flags.raftDir === undefined
    ? backUpMember(flags, job)
    : readDirectoryState(flags, flags.salvage ? "salvage" : "strict", job, (snapshot) =>
        writeBackup(flags.file, snapshot, job.reportProgress),
      ));
  if (job.corruptionCount > 0)
    job.printMessage("warning: the backup is valid, but lacks the writes from the damaged data onward.");
  job.clearProgress();
  await print(`wrote ${flags.file}: ${describeState(written)}`);
}

export async function runVerify(flags: SourceFlags, job: JobReporter): Promise<void> {
  const verified = await readFileOrDirectory(flags, "salvage", job, (state) =>
    verifySnapshot(state, job.reportProgress),
  );
  job.throwIfCorrupt();
  job.clearProgress();
  await print(`${flags.file ?? flags.raftDir ?? ""} is intact: ${describeState(verified)}`);
}

async function backUpMember(flags: BackupFlags, job: JobReporter): Promise<VerifiedSnapshot> {
  if (flags.salvage) throw new MetaError("INVALID_ARGUMENT", "--salvage reads a directory. Give --raft-dir.");
  const request: BackupRequest = { includeUncommitted: flags.includeUncommitted ?? false };
  const service = loadService(BACKUP_PROTO, BACKUP_SERVICE, { longs: Number, defaults: true });
  const received = await withMetaConnection(flags, (meta) =>
    receiveBackup(meta.stream<BackupPart>("Take", request, service), flags.file, job.reportProgress),
  );
  if (!received.confirmed) job.printMessage(`warning: ${NO_QUORUM_WARNING}`);
  reportUncommitted(received.uncommitted, flags, job);
  return received;
}
