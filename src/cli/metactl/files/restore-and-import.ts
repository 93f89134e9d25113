import { createReadStream } from "node:fs";
import { MetaError, getErrorMessage } from "../../../common/errors.ts";
import { importDump as importLines } from "../../../offline/databend/import-dump.ts";
import { restoreBackup } from "../../../backup/restore.ts";
import type {
  InitialMember,
  CreatedDirectory,
  TargetDirectory,
} from "../../../offline/directory-from-snapshot.ts";
import type { JobReporter } from "./job-reporter.ts";

interface TargetFlags {
  readonly raftDir: string;
  readonly raftLogDir?: string;
  readonly force?: boolean;
  readonly id: number;
}

export async function runRestore(
  flags: TargetFlags & { file: string; initialCluster: InitialMember[] },
  job: JobReporter,
): Promise<void> {
  const cluster = { id: flags.id, nodes: flags.initialCluster };
  reportResult("restored", await restoreBackup(flags.file, createTarget(flags, job), cluster), flags, job);
}

export async function importDump(
  flags: TargetFlags & { db?: string; initialCluster?: InitialMember[] },
  job: JobReporter,
): Promise<void> {
  if (!flags.db && process.stdin.isTTY) {
    throw new MetaError("INVALID_ARGUMENT", "give the dump with --db, or pipe it in.");
  }
  const options = { ...createTarget(flags, job), id: flags.id, nodes: flags.initialCluster };
  const imported = await importLines(readDumpBytes(flags.db), options);
  if (imported.missingEntries !== undefined) {
    job.printMessage(
      `warning: the dump has no state-machine lines, and its log starts at entry ${imported.missingEntries}. ` +
        "The writes of earlier entries are missing: check that the export is complete.",
    );
  }
  reportResult("imported", imported, flags, job);
}

async function* readDumpBytes(file: string | undefined): AsyncGenerator<Buffer> {
  try {
    yield* (file ? createReadStream(file) : process.stdin) as AsyncIterable<Buffer>;
  } catch (cause) {
    throw new MetaError("INVALID_ARGUMENT", `cannot read the dump: ${getErrorMessage(cause)}`, { cause });
  }
}

function createTarget(
  { raftDir, raftLogDir, force = false }: TargetFlags,
  job: JobReporter,
): TargetDirectory {
  return { raftDir, raftLogDir, force, onProgress: job.reportProgress };
}

function reportResult(
  pastTenseVerb: string,
  { id, summary, checkpoint, quarantineDirectories }: CreatedDirectory,
  flags: TargetFlags,
  job: JobReporter,
): void {
  const { members } = checkpoint.membership;
  job.printMessage(
    `${pastTenseVerb} ${summary.keyCount} keys at seq ${summary.lastSeq} into ${flags.raftDir}, as node ${id}.`,
  );
  for (const directory of quarantineDirectories)
    job.printMessage(`The previous data is now in ${directory}.`);
  if (members.length === 1) return;
  const memberList = members.map((member) => `${member.id}=${member.addresses.raft}`).join(" ");
  job.printMessage(
    `The cluster forms once all its nodes run, each ${pastTenseVerb} from the same data: ${memberList}`,
  );
}
