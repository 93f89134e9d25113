import { hostname } from "node:os";
import { Command } from "commander";
import { MetaError } from "../../common/errors.ts";
import { checkConfig } from "../../config/check.ts";
import { addConfigFlags, readFlags } from "../../config/flags.ts";
import { loadConfig } from "../../config/load.ts";
import type { Config } from "../../config/schema.ts";
import { resolveSecrets } from "../../config/secrets.ts";
import { formatEffectiveConfig } from "../../config/show.ts";
import { DATABEND_VERSION, MIN_CLIENT_VERSION } from "../../databend/version.ts";
import { VERSION } from "../version.ts";

const EXAMPLES = `
Examples:
  meta                                              One node on loopback, with its data in ./.databend
  meta -c configs/databend-meta-1.toml              Start a node from a config file
  meta -c meta.toml --cmd show-config               Print the effective settings
  meta --leave-id 7 --leave-via localhost:28103     Remove node 7 from its cluster

SIGTERM or Ctrl-C transfers leadership and stops the node, which stays a member.
SIGHUP reloads users, Raft secrets and certificates.`;

const VERSIONS = `version: ${DATABEND_VERSION}
min-compatible-client-version: ${MIN_CLIENT_VERSION}
data-version: V004(the dump format of raft-meta ${VERSION})`;

/** Validates `config` and resolves its secrets. `--cmd show-config` needs neither step. */
function prepareConfig(config: Config): Config {
  checkConfig(config);
  return resolveSecrets(config, process.env);
}

async function runCommand(command: Command): Promise<void> {
  const sources = { flags: readFlags(command), environment: process.env, hostname: hostname() };
  const { config, ignoredSettings } = loadConfig(sources);
  if (config.cmd !== "") {
    console.log(config.cmd === "ver" ? VERSIONS : `config:\n${formatEffectiveConfig(config)}`);
  } else if (config.raft_config.leave_id !== undefined) {
    const { runLeaveCommand } = await import("./leave.ts");
    await runLeaveCommand(prepareConfig(config), config.raft_config.leave_id);
  } else {
    const loaded = { config: prepareConfig(config), ignoredSettings };
    const { serve } = await import("./serve.ts");
    await serve(loaded, () => prepareConfig(loadConfig(sources).config));
  }
}

// Ignore write errors such as EPIPE: the node must keep running after the reader of its output has exited.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => undefined);

const command = new Command("meta")
  .description("Runs one node of a raft-meta cluster. Each flag overrides its key in the config file.")
  .version(VERSION)
  .addHelpText("after", EXAMPLES);
try {
  await runCommand(addConfigFlags(command).parse());
} catch (error) {
  // Any error other than a MetaError is a bug, so print its stack trace.
  console.error("meta:", error instanceof MetaError ? error.message : error);
  process.exitCode = 1;
}
// Exit explicitly, because a connection to an unresponsive peer would keep the process alive. Flush the output first.
process.stdout.write("", () => process.stderr.write("", () => process.exit()));
setTimeout(() => process.exit(), 5000).unref();
