import type { LoadedConfig } from "../../config/load.ts";
import type { Config } from "../../config/schema.ts";
import { VERSION } from "../version.ts";
import { Credentials } from "./credentials.ts";
import { openLogger } from "./logging.ts";
import { Server } from "./server.ts";
import { reportProgress, formatStartupSummary, getConfigWarnings } from "./terminal.ts";

/** Only a hung disk or peer makes a shutdown take this long. Acknowledged writes do not need a clean shutdown. */
const STOP_TIMEOUT_MS = 30_000;

/** Runs one node until a signal stops it. Throws the error if the node fails. */
export async function serve(
  { config, ignoredSettings }: LoadedConfig,
  readConfig: () => Config,
): Promise<void> {
  const logger = await openLogger(config.log, config.raft_config.id);
  const logFatal = (error: unknown) => logger.fatal({ error }, "the node cannot go on");
  process.on("uncaughtExceptionMonitor", logFatal);

  const credentials = new Credentials(config, logger);
  process.on("SIGHUP", () => {
    for (const problem of credentials.reload(readConfig)) console.error(`Not reloaded: ${problem}`);
  });

  const server = new Server(config, credentials, logger);
  // The terminal and a parent process may both forward one Ctrl-C, so a second signal does not force an exit.
  for (const signal of ["SIGTERM", "SIGINT"]) {
    process.on(signal, () => {
      logger.info({ signal }, "stopping");
      server.stop();
    });
  }
  server.stopSignal.addEventListener("abort", () => {
    setTimeout(() => {
      console.error(`meta: the shutdown timed out after ${STOP_TIMEOUT_MS} ms. Check the disk.`);
      process.exit(1);
    }, STOP_TIMEOUT_MS).unref();
  });

  const { id, cluster_name: cluster } = config.raft_config;
  logger.info({ version: VERSION, id, cluster, pid: process.pid }, "starting");
  for (const warning of getConfigWarnings(config, ignoredSettings)) {
    logger.warn({}, warning);
    if (!config.log.stderr.on) console.error(warning);
  }
  server.stopSignal.addEventListener(
    "abort",
    reportProgress(() => server.node),
  );
  try {
    await server.run(() => console.log(formatStartupSummary(config)));
    logger.info({}, "stopped");
  } catch (error) {
    logFatal(error);
    throw error;
  }
}
