import { closest } from "fastest-levenshtein";
import { parse, TomlError } from "smol-toml";
import { configError } from "../common/errors.ts";
import { readTextFile } from "../common/text-file.ts";
import { IGNORED_KEYS } from "./ignored.ts";
import { getKeyName, SETTINGS, getTableName } from "./schema.ts";
import { parseSettingValue, quoteValue, type ConfigValues } from "./values.ts";

const KEYS = [...SETTINGS.keys(), ...IGNORED_KEYS];
const TABLES = ["log", ...new Set(KEYS.map(getTableName).filter((table) => table !== ""))];

function parseToml(path: string): object {
  try {
    return parse(readTextFile(path, "the config file"), { integersAsBigInt: "asNeeded" });
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // Keep only the first line: the rest quotes nearby lines of the file, which may contain a password.
    throw configError(`${path}:${error.line}:${error.column}: ${error.message.split("\n", 1).join("")}`);
  }
}

function isTable(value: unknown): value is object {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Date);
}

function describeKeyLocation(key: string): string {
  return getTableName(key) === ""
    ? "at the top of the file, above every [table]"
    : `under [${getTableName(key)}]`;
}

function suggestKey(key: string, value: unknown): string {
  if (isTable(value) || (Array.isArray(value) && value.some(isTable))) {
    const nearest = closest(key, [...TABLES, "users"]);
    return `Did you mean ${nearest === "users" ? "[[users]]" : `[${nearest}]`}?`;
  }
  const name = closest(getKeyName(key), KEYS.map(getKeyName));
  const candidateKeys = KEYS.filter((knownKey) => getKeyName(knownKey) === name);
  if (candidateKeys.some((candidate) => getTableName(candidate) === getTableName(key)))
    return `Did you mean ${name}?`;
  return `Did you mean ${name}, ${describeKeyLocation(closest(key, candidateKeys))}?`;
}

export function readConfigFile(path: string): ConfigValues {
  const values: ConfigValues = new Map();
  const readTable = (table: object, prefix: string): void => {
    for (const [name, value] of Object.entries(table) as [string, unknown][]) {
      const key = prefix + name.toLowerCase();
      const setting = SETTINGS.get(key);
      if (values.has(key)) throw configError(`${path}: ${key} is set twice. Keep one.`);
      if (setting) values.set(key, parseSettingValue(setting, value, `${path}: ${key}`));
      else if (IGNORED_KEYS.has(key)) values.set(key, undefined);
      else if (!TABLES.includes(key)) {
        throw configError(`${path}: unknown key ${quoteValue(key)}. ${suggestKey(key.slice(0, 100), value)}`);
      } else if (isTable(value)) readTable(value, `${key}.`);
      else throw configError(`${path}: ${key} must be a table, written as [${key}].`);
    }
  };
  readTable(parseToml(path), "");
  return values;
}
