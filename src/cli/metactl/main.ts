import { Command } from "commander";
import { hasCode, getErrorMessage } from "../../common/errors.ts";
import { escapeControlCharacters } from "../../common/printable.ts";
import { VERSION } from "../version.ts";
import { addControlCommands } from "./control.ts";
import { addFileCommands } from "./files/commands.ts";
import { addHashPasswordCommand } from "./hash-password.ts";
import { addInspectCommands } from "./inspect.ts";
import { addLockCommand } from "./lock.ts";
import { exitOnOutputError } from "./output.ts";
import { addReconfigCommand } from "./reconfig.ts";
import { addRecordCommands } from "./records.ts";
import { addRecoverCommand } from "./recover.ts";
import { addStatusCommand } from "./status.ts";
import { addWatchCommand } from "./watch.ts";

/** In the order of `--help`. Each module imports its heavy dependencies inside its actions, so metactl starts fast. */
const COMMANDS = [
  addStatusCommand,
  addRecordCommands,
  addWatchCommand,
  addLockCommand,
  addInspectCommands,
  addControlCommands,
  addReconfigCommand,
  addRecoverCommand,
  addFileCommands,
  addHashPasswordCommand,
];

const program = new Command("metactl")
  .description("Reads, writes, inspects and repairs a raft-meta cluster.")
  .version(VERSION)
  // `reconfig` has a --version of its own.
  .enablePositionalOptions()
  .showHelpAfterError("Add --help to see the commands and their flags.");
for (const addCommands of COMMANDS) addCommands(program);

exitOnOutputError();
try {
  await program.parseAsync();
} catch (error) {
  process.stderr.write(
    `error: ${getErrorMessage(error).trimEnd().split("\n").map(escapeControlCharacters).join("\n")}\n`,
  );
  if (hasCode(error, "UNAUTHENTICATED"))
    process.stderr.write("To log in, pass --user and --password-file.\n");
  process.exitCode = 1;
}
