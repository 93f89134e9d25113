import { type Command, Option } from "commander";
import { IGNORED_KEYS } from "./ignored.ts";
import { getFlagName, SETTINGS, getTableName } from "./schema.ts";
import type { Setting } from "./setting.ts";
import { parseSettingValue, type ConfigValues } from "./values.ts";

const HELP_GROUP_HEADINGS: Record<string, string> = {
  "": "Ports and access:",
  raft_config: "The node and its cluster ([raft_config]):",
  "log.file": "Log files ([log.file]):",
  "log.stderr": "Log on standard error ([log.stderr]):",
  four_letter: "Four-letter commands ([four_letter]):",
  backup: "Scheduled backups ([backup]):",
  watchdog: "Watchdog ([watchdog]):",
};

/** Formats the default value for help text. Returns undefined if the setting is unset by default. */
export function formatDefaultValue(setting: Setting): string | undefined {
  const { traits } = setting;
  if (traits.defaultText !== undefined) return traits.defaultText;
  const json = setting.defaultValue === undefined ? '""' : JSON.stringify(setting.defaultValue);
  return json === '""' || json === "[]" ? undefined : json;
}

/** Registers the flags without default values, so that a flag overrides the file only when it is passed. */
export function addConfigFlags(command: Command): Command {
  command.option("-c, --config-file <file>", "The TOML file to read. Also from METASRV_CONFIG_FILE.");
  for (const [key, setting] of SETTINGS) {
    if (!setting.kind.flag) continue;
    const defaultText = formatDefaultValue(setting);
    const help = defaultText === undefined ? setting.help : `${setting.help} (default: ${defaultText})`;
    const option = new Option(`${getFlagName(key)} ${setting.kind.flag.argument}`, help);
    command.addOption(option.helpGroup(HELP_GROUP_HEADINGS[getTableName(key)] ?? ""));
  }
  for (const key of IGNORED_KEYS) {
    const option = new Option(`${getFlagName(key)} [value]`).hideHelp();
    // Otherwise Commander treats --no-sync as the negation of a --sync flag that defaults to true.
    option.negate = false;
    command.addOption(option);
  }
  return command;
}

export interface Flags {
  readonly configFile: string | undefined;
  readonly values: ConfigValues;
}

/** `command` must have been set up by `addConfigFlags` and must have parsed its arguments. */
export function readFlags(command: Command): Flags {
  const options = command.opts<Record<string, string | string[] | true | undefined>>();
  const attributes = new Map(command.options.map((option) => [option.long, option.attributeName()]));
  const values: ConfigValues = new Map();
  for (const key of [...SETTINGS.keys(), ...IGNORED_KEYS]) {
    const rawValue = options[attributes.get(getFlagName(key)) ?? ""];
    if (rawValue === undefined) continue;
    const setting = SETTINGS.get(key);
    const parse = setting?.kind.flag?.parse ?? String;
    const value = Array.isArray(rawValue) ? rawValue.map((item) => parse(item)) : parse(String(rawValue));
    values.set(key, setting && parseSettingValue(setting, value, getFlagName(key)));
  }
  return { configFile: command.opts<{ configFile?: string }>().configFile, values };
}
