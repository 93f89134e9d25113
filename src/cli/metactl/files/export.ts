import { MetaError } from "../../../common/errors.ts";
import { escapeControlCharacters } from "../../../common/printable.ts";
import { exportLines } from "../../../offline/databend/export-lines.ts";
import { writeFileAtomically } from "../../../offline/atomic-write.ts";
import { withMetaConnection } from "../connect.ts";
import type { ClientPortFlags } from "../flags.ts";
import type { MetaConnection } from "../meta-connection.ts";
import { writeOutput } from "../output.ts";
import type { JobReporter } from "./job-reporter.ts";
import { readDirectoryState, type SourceFlags } from "./sources.ts";

const CHUNK_LINES = 1000;

interface ExportFlags extends SourceFlags, ClientPortFlags {
  readonly db?: string;
  readonly chunkSize?: number;
}

export async function exportDump(flags: ExportFlags, job: JobReporter): Promise<void> {
  if (flags.raftDir !== undefined) {
    return readDirectoryState(flags, "strict", job, (snapshot, { identity }) =>
      writeDump(exportLines(snapshot, identity?.id ?? 0), flags, job),
    );
  }
  if (flags.includeUncommitted) {
    throw new MetaError("INVALID_ARGUMENT", "an export takes --include-uncommitted only with --raft-dir.");
  }
  await withMetaConnection(flags, (meta) =>
    writeDump(streamExportLines(meta, flags.chunkSize ?? CHUNK_LINES), flags, job),
  );
}

async function* streamExportLines(meta: MetaConnection, chunkLines: number): AsyncGenerator<string[]> {
  for await (const { data } of meta.stream<{ data: string[] }>("ExportV1", { chunk_size: chunkLines }))
    yield data;
}

async function writeDump(
  batches: AsyncIterable<string[]>,
  { db }: ExportFlags,
  job: JobReporter,
): Promise<void> {
  const isTerminalOutput = !db && process.stdout.isTTY;
  async function* generateChunks(): AsyncGenerator<string> {
    let lineCount = 0;
    for await (const lines of batches) {
      job.reportProgress("lines written", (lineCount += lines.length));
      yield lines.map((line) => `${isTerminalOutput ? escapeControlCharacters(line) : line}\n`).join("");
    }
  }
  if (db) return writeFileAtomically(db, generateChunks(), () => Promise.resolve());
  job.disableProgressOnTerminal();
  for await (const text of generateChunks()) await writeOutput(text);
}
