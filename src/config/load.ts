import { configError } from "../common/errors.ts";
import { readConfigFile } from "./file.ts";
import type { Flags } from "./flags.ts";
import { IGNORED_KEYS, findIgnoredVariables } from "./ignored.ts";
import { type Config, SCHEMA, SETTINGS } from "./schema.ts";
import { Setting, type SettingTable } from "./setting.ts";
import { quoteValue, type ConfigValues } from "./values.ts";

/** The inputs of `loadConfig`, apart from the files that they refer to. */
export interface ConfigSources {
  readonly flags: Flags;
  readonly environment: NodeJS.ProcessEnv;
  readonly hostname: string;
}

export interface LoadedConfig {
  readonly config: Config;
  /** The keys and environment variables that are set but have no effect. */
  readonly ignoredSettings: readonly string[];
}

const KEY_ALIASES = [
  ["log_level", "log.file.level"],
  ["log_dir", "log.file.dir"],
] as const;

/** Applied to each source separately, so that a flag overrides the file whether either uses an alias or not. */
function resolveAliases(source: ConfigValues): ConfigValues {
  const values = new Map(source);
  for (const [alias, canonicalKey] of KEY_ALIASES) {
    const value = values.get(alias);
    // As in Databend, an alias that is set to the default value does not override the canonical key.
    const keepsCanonicalValue =
      values.has(canonicalKey) && value === SETTINGS.get(canonicalKey)?.defaultValue;
    if (value !== undefined && !keepsCanonicalValue) values.set(canonicalKey, value);
    values.delete(alias);
  }
  return values;
}

const SECRET_VARIABLES = [
  ["raft_config.raft_secret", "METASRV_RAFT_SECRET", (secret: string) => secret.trim()],
  ["raft_config.raft_accepted_secrets", "METASRV_RAFT_ACCEPTED_SECRETS", splitNonEmptyLines],
] as const;

export function splitNonEmptyLines(content: string): string[] {
  return content
    .split("\n")
    .map((line) => line.trim())
    .filter((line) => line !== "");
}

function readEnvironment(environment: NodeJS.ProcessEnv): ConfigValues {
  const values: ConfigValues = new Map();
  for (const [key, variable, parse] of SECRET_VARIABLES) {
    const rawValue = environment[variable];
    if (rawValue) values.set(key, parse(rawValue));
  }
  return values;
}

/** Mutually exclusive keys. Setting either key of a pair clears both keys from sources of lower precedence. */
const EXCLUSIVE_KEY_PAIRS = [
  ["raft_config.id", "raft_config.id_from_hostname"],
  ["raft_config.raft_secret", "raft_config.raft_secret_file"],
  ["raft_config.raft_accepted_secrets", "raft_config.raft_accepted_secrets_file"],
] as const;

function mergeSources(sourcesByRisingPrecedence: readonly ConfigValues[]): ConfigValues {
  const merged: ConfigValues = new Map();
  for (const source of sourcesByRisingPrecedence) {
    for (const pair of EXCLUSIVE_KEY_PAIRS) {
      const definedKeys = pair.filter(
        (key) => source.has(key) && !["", "false"].includes(String(source.get(key))),
      );
      if (definedKeys.length === 2) throw configError(`${pair.join(" and ")} are both set. Keep one.`);
      if (definedKeys.length === 1) for (const key of pair) merged.delete(key);
    }
    for (const [key, value] of resolveAliases(source)) merged.set(key, value);
  }
  return merged;
}

function parseIdFromHostname(hostname: string): number {
  const digits = /^[^.]*?(\d{1,15})(?:\.|$)/.exec(hostname)?.[1];
  if (digits !== undefined) return Number(digits);
  throw configError(
    `id_from_hostname is set, but the host name ${quoteValue(hostname)} does not end in a number. Set id instead.`,
  );
}

function addDependentDefaults(values: ConfigValues, configFile: string, hostname: string): void {
  const qualifyRaftKey = (key: string) => `raft_config.${key}`;
  if (values.get(qualifyRaftKey("id_from_hostname")) === true)
    values.set(qualifyRaftKey("id"), parseIdFromHostname(hostname));

  // Default to `single` only if no config file and no cluster setting is given. Otherwise a node that is meant for an
  // existing cluster would bootstrap a second cluster when `join` is omitted by mistake.
  const defaultsToSingle =
    configFile === "" && !["id", "single", "join", "learner"].some((key) => values.has(qualifyRaftKey(key)));
  if (defaultsToSingle) values.set(qualifyRaftKey("single"), true);

  if (!values.has(qualifyRaftKey("raft_advertise_host"))) {
    const listenHost =
      (values.get(qualifyRaftKey("raft_listen_host")) as string | undefined) ??
      SCHEMA.raft_config.raft_listen_host.defaultValue;
    const isLoopback = /^(127\.[\d.]+|::1|localhost)$/i.test(listenHost);
    values.set(qualifyRaftKey("raft_advertise_host"), isLoopback ? listenHost : hostname);
  }
}

function buildConfigTable(table: SettingTable, prefix: string, values: ConfigValues): object {
  const entries = Object.entries(table).map(([name, entry]): [string, unknown] => [
    name,
    entry instanceof Setting
      ? (values.get(prefix + name) ?? entry.defaultValue)
      : buildConfigTable(entry, `${prefix}${name}.`, values),
  ]);
  return Object.fromEntries(entries);
}

/** Precedence, highest first: flags, environment variables, the config file, defaults. */
export function loadConfig({ flags, environment, hostname }: ConfigSources): LoadedConfig {
  const configFile = flags.configFile ?? environment.METASRV_CONFIG_FILE ?? "";
  const fileSources = configFile === "" ? [] : [readConfigFile(configFile)];
  const values = mergeSources([...fileSources, readEnvironment(environment), flags.values]);
  addDependentDefaults(values, configFile, hostname);
  return {
    config: { ...buildConfigTable(SCHEMA, "", values), config_file: configFile } as Config,
    ignoredSettings: [
      ...[...values.keys()].filter((key) => IGNORED_KEYS.has(key)),
      ...findIgnoredVariables(environment),
    ],
  };
}
