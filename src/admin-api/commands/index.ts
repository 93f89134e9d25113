import type { AdminCommand } from "./command.ts";
import { connectionCommands } from "./connections.ts";
import { dataCommands } from "./data.ts";
import { ensembleCommands } from "./ensemble.ts";
import { environmentCommands } from "./environment.ts";
import { monitorCommand } from "./monitor.ts";
import { serverCommands } from "./server-stats.ts";
import { watchCommands } from "./watches.ts";

/** ZooKeeper's admin commands, for both the four-letter port and `/commands`. */
export const COMMANDS: readonly AdminCommand[] = [
  ...serverCommands,
  monitorCommand,
  ...connectionCommands,
  ...watchCommands,
  ...dataCommands,
  ...environmentCommands,
  ...ensembleCommands,
];
