import { createInterface } from "node:readline";
import type { Command } from "commander";
import { MetaError } from "../../common/errors.ts";
import { escapeControlCharacters } from "../../common/printable.ts";
import type { RecoveryReport } from "../../node/interfaces/api.ts";
import { fetchAdminJson } from "./admin-connection.ts";
import {
  createJsonOption,
  parseIds,
  addAdminPortOptions,
  type AdminPortFlags,
  type JsonFlag,
} from "./flags.ts";
import { print, printJson, formatTable } from "./output.ts";

type Flags = AdminPortFlags & JsonFlag & { keep: number[]; dryRun?: boolean; yes?: boolean };

export function addRecoverCommand(program: Command): void {
  addAdminPortOptions(program.command("recover"))
    .description("after a lost quorum, force a new cluster of the surviving members; this can lose writes")
    .requiredOption("--keep <id[,id]>", "the members of the new cluster", parseIds)
    .option("--dry-run", "compare the survivors and report the possible data loss, and change nothing")
    .option("--yes", "do not ask for confirmation")
    .addOption(createJsonOption())
    .action(runRecover);
}

async function runRecover(flags: Flags): Promise<void> {
  const requestRecovery = (dryRun: boolean) =>
    fetchAdminJson<RecoveryReport>(flags, "/v1/cluster/recover", { keep: flags.keep, dryRun });

  const dryRun = flags.dryRun ?? false;
  if (!dryRun && !flags.yes) await confirmRecovery(await requestRecovery(true));
  const report = await requestRecovery(dryRun);
  if (flags.json) return printJson(report);
  const outcome = report.done ? "Recovered." : "Nothing was changed.";
  await print(...(dryRun || flags.yes ? formatReport(report) : []), outcome);
}

async function confirmRecovery(plan: RecoveryReport): Promise<void> {
  const question =
    'Continue only if the dropped members have certainly stopped. Type "yes" to force this step: ';
  process.stderr.write([...formatReport(plan).map(escapeControlCharacters), question].join("\n"));
  const input = createInterface({ input: process.stdin });
  const reply = await input[Symbol.asyncIterator]().next();
  input.close();
  if (!reply.done && reply.value.trim().toLowerCase() === "yes") return;
  if (reply.done) process.stderr.write("\n");
  throw new MetaError("CANCELLED", 'nothing was changed. Type "yes", or pass --yes in a script.');
}

function formatReport({ survivors, dropped, possibleLoss }: RecoveryReport): string[] {
  const rows = survivors.map(({ id, role, lastLog, commitIndex }) => [
    id,
    role,
    lastLog.term,
    lastLog.index,
    commitIndex,
  ]);
  return [
    "Survivors, the most complete log first:",
    ...formatTable([["ID", "ROLE", "LAST TERM", "LAST INDEX", "COMMITTED"], ...rows]),
    `Dropped: ${dropped.join(", ") || "none"}`,
    `Possible loss: ${possibleLoss}`,
  ];
}
