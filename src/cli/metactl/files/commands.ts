/** The commands that work on files and data directories. */
import { InvalidArgumentError, Option, type Command } from "commander";
import type { InitialMember } from "../../../offline/directory-from-snapshot.ts";
import { createJsonOption, parseNode, parseNonNegativeInteger, addClientPortOptions } from "../flags.ts";
import { runJob, type JobReporter } from "./job-reporter.ts";

export function addFileCommands(program: Command): void {
  addSourceOptions(program.command("backup"))
    .description(
      "write a verified, compressed copy of the data, from any member or from a stopped node's directory",
    )
    .requiredOption("--file <file>", "the output file")
    .addOption(createUncommittedOption())
    .addOption(
      new Option("--salvage", "with --raft-dir: skip corrupt data, and apply the log up to the first gap"),
    )
    .action(createLazyAction(async () => (await import("./backup.ts")).runBackup));

  addFileOrDirectoryOptions(program.command("verify"))
    .description("verify a backup or a stopped node's directory")
    .action(createLazyAction(async () => (await import("./backup.ts")).runVerify));

  addTargetOptions(program.command("restore"))
    .description("create one node's data directory for a new cluster from a backup")
    .requiredOption("--file <file>", "the backup")
    .requiredOption("--id <n>", "this node's id", parseNonNegativeInteger)
    .addOption(createInitialClusterOption().makeOptionMandatory())
    .action(createLazyAction(async () => (await import("./restore-and-import.ts")).runRestore));

  addSourceOptions(program.command("export"))
    .description(
      "write the data as a databend-meta V004 dump, from any member or from a stopped node's directory",
    )
    .option("--db <file>", "write to this file instead of standard output")
    .option("--chunk-size <lines>", "how many lines a member sends at a time", parseNonNegativeInteger)
    .addOption(createUncommittedOption())
    // Accepted and ignored, because Databend's scripts pass it. The id is read from the data directory.
    .addOption(new Option("--id <n>").hideHelp())
    .action(createLazyAction(async () => (await import("./export.ts")).exportDump));

  addTargetOptions(program.command("import"))
    .description("create one node's data directory for a new cluster from a databend-meta dump, V002 to V004")
    .option("--db <file>", "read this file instead of standard input")
    .option(
      "--id <n>",
      "this node's id; without --initial-cluster the dump's id takes precedence",
      parseNonNegativeInteger,
      0,
    )
    .addOption(createInitialClusterOption())
    .action(createLazyAction(async () => (await import("./restore-and-import.ts")).importDump));

  program
    .command("dump-log")
    .description("print a data directory's Raft log, with the author and time of each write")
    .addOption(createRaftDirOption().makeOptionMandatory())
    .addOption(createRaftLogDirOption())
    .option("--from <index>", "the first entry to print", parseNonNegativeInteger)
    .option("--to <index>", "the last entry to print", parseNonNegativeInteger)
    .option("--key <key>", "print only the entries that could have changed this key")
    .addOption(createJsonOption())
    .action(createLazyAction(async () => (await import("./dump-log.ts")).dumpLog));

  addFileOrDirectoryOptions(program.command("dump-snapshot"))
    .description("print the records in a backup or a data directory, and the largest prefixes")
    .option("--prefix <prefix>", "only the keys that start with this")
    .option("--values", "print the values too")
    .addOption(createUncommittedOption().conflicts("file"))
    .addOption(createJsonOption())
    .action(createLazyAction(async () => (await import("./dump-snapshot.ts")).dumpSnapshot));
}

/** LevelDB and the state machine are slow to load, and most commands need neither. */
function createLazyAction<Flags>(load: () => Promise<(flags: Flags, job: JobReporter) => Promise<void>>) {
  return async (flags: Flags) => {
    const action = await load();
    await runJob((job) => action(flags, job));
  };
}

function addSourceOptions(command: Command): Command {
  const raftDir = createRaftDirOption().conflicts("grpcApiAddress");
  return addClientPortOptions(command.addOption(raftDir).addOption(createRaftLogDirOption()));
}

function addFileOrDirectoryOptions(command: Command): Command {
  return command
    .addOption(new Option("--file <file>", "a backup").conflicts(["raftDir", "raftLogDir"]))
    .addOption(createRaftDirOption())
    .addOption(createRaftLogDirOption());
}

function addTargetOptions(command: Command): Command {
  return command
    .addOption(createRaftDirOption().makeOptionMandatory())
    .addOption(createRaftLogDirOption())
    .option("--force", "if the directory holds data, move the data to a set-aside-* subdirectory");
}

function createRaftDirOption(): Option {
  return new Option("--raft-dir <dir>", "the node's raft_dir").argParser((text) => {
    // An unset shell variable must not stand for the current directory.
    if (text === "") throw new InvalidArgumentError("The path must not be empty.");
    return text;
  });
}

function createRaftLogDirOption(): Option {
  return new Option("--raft-log-dir <dir>", "the node's raft_log_dir, if it has one");
}

function createUncommittedOption(): Option {
  return new Option("--include-uncommitted", "also apply the log entries not known to be committed");
}

function createInitialClusterOption(): Option {
  const description = "each voter of the new cluster, by its Raft address";
  return new Option("--initial-cluster <id=host:port...>", description).argParser(parseListedNodes);
}

/**
 * Commas may separate nodes. Databend's syntax puts a gRPC address after a comma, which is ignored, because each node
 * advertises its own.
 */
function parseListedNodes(text: string, previous: InitialMember[] = []): InitialMember[] {
  const items = text.split(",").filter((item, index) => index === 0 || item.includes("="));
  return [...previous, ...items.map(parseNode)];
}
