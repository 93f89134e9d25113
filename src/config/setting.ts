import { isIP } from "node:net";
import { z } from "zod";
import { parseAddress } from "../common/address.ts";
import { MAX_DELAY_MS } from "../common/clock.ts";

/** The type of a setting's value: how it is validated, and how it is parsed from the command line. */
export interface SettingKind<T> {
  readonly schema: z.ZodType<T>;
  /** Completes the sentence "it must be ...". */
  readonly expected: string;
  /** The flag's argument placeholder and parser. If undefined, the setting can be set only in the config file. */
  readonly flag?: { readonly argument: string; readonly parse: (text: string) => unknown };
}

interface SettingTraits {
  /** The value is never printed, not even in a validation error. */
  readonly secret?: boolean;
  /** Describes a default that depends on other settings. */
  readonly defaultText?: string;
}

export class Setting<T = unknown> {
  readonly kind: SettingKind<T>;
  readonly defaultValue: T;
  readonly help: string;
  readonly traits: SettingTraits;

  constructor(kind: SettingKind<T>, defaultValue: T, help: string, traits: SettingTraits = {}) {
    this.kind = kind;
    this.defaultValue = defaultValue;
    this.help = help;
    this.traits = traits;
  }
}

export interface SettingTable {
  readonly [key: string]: Setting | SettingTable;
}

export type SettingValues<T extends SettingTable> = {
  readonly [Key in keyof T]: T[Key] extends Setting<infer Value>
    ? Value
    : T[Key] extends SettingTable
      ? SettingValues<T[Key]>
      : never;
};

export function defineSetting<T>(
  kind: SettingKind<T>,
  defaultValue: NoInfer<T>,
  help: string,
  traits?: SettingTraits,
): Setting<T> {
  return new Setting(kind, defaultValue, help, traits);
}

export function defineOptionalSetting<T>(
  kind: SettingKind<T>,
  help: string,
  traits?: SettingTraits,
): Setting<T | undefined> {
  return new Setting<T | undefined>(kind, undefined, help, traits);
}

function createStringKind<T>(name: string, expected: string, schema: z.ZodType<T>): SettingKind<T> {
  return { schema, expected, flag: { argument: `<${name}>`, parse: (text) => text } };
}

export const text = (name: string): SettingKind<string> =>
  createStringKind(name, "a quoted string", z.string());

export function integer(name: string, min: number, max = Number.MAX_SAFE_INTEGER): SettingKind<number> {
  return {
    schema: z.int().min(min).max(max),
    expected: `an integer from ${min} to ${max}`,
    flag: { argument: `<${name}>`, parse: (digits) => (/^\d{1,16}$/.test(digits) ? Number(digits) : digits) },
  };
}

export const milliseconds = (min: number): SettingKind<number> => integer("ms", min, MAX_DELAY_MS);

export const bytes = (min: number, max?: number): SettingKind<number> => integer("bytes", min, max);

export const bool: SettingKind<boolean> = {
  schema: z.boolean(),
  expected: "true or false",
  flag: {
    argument: "[true|false]",
    parse: (rawValue) => z.stringbool().safeParse(rawValue).data ?? rawValue,
  },
};

export function oneOf<const Choice extends string>(...choices: Choice[]): SettingKind<Choice> {
  const schema = z.string().trim().toLowerCase().pipe(z.enum(choices));
  return createStringKind(choices.join("|"), `one of ${choices.join(", ")}`, schema);
}

export function listOf<T>(item: SettingKind<T>): SettingKind<readonly T[]> {
  return {
    schema: z.array(item.schema),
    expected: `a list in [brackets], each item ${item.expected}`,
    flag: item.flag && { ...item.flag, argument: item.flag.argument.replace(">", "...>") },
  };
}

function tryParseAddress(address: string) {
  try {
    return parseAddress(address);
  } catch {
    return undefined;
  }
}

const trimmedString = z.string().trim();

function isListenAddress(address: string): boolean {
  const parsed = tryParseAddress(address);
  return parsed !== undefined && parsed.port > 0 && isIP(parsed.host) !== 0;
}

export const listenAddress = createStringKind(
  "ip:port",
  'an IP address and a port, such as "127.0.0.1:9191" or "[::]:9191"',
  trimmedString.refine(isListenAddress),
);

export const peerAddress = createStringKind(
  "host:port",
  'a host and a port, such as "localhost:28103"',
  trimmedString.refine((address) => (tryParseAddress(address)?.port ?? 0) > 0),
);

export const host = createStringKind(
  "host",
  "a host name or an IP address, without a port",
  trimmedString.refine((name) => isIP(name) !== 0 || /^[\w.-]{1,253}$/.test(name)),
);

export const directory = createStringKind(
  "directory",
  "the path of a directory, in quotes",
  z.string().min(1),
);

/** Also accepts "", which means "not set" in Databend's config files. */
export function orEmpty(kind: SettingKind<string>): SettingKind<string> {
  return { ...kind, schema: z.union([z.literal(""), kind.schema]) };
}

export const LOG_LEVELS = ["trace", "debug", "info", "warn", "error", "off"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

/** Returns the level that a filter such as `warn,databend_=info,h2=off` selects for Databend's own modules. */
function extractDatabendLevel(filter: string): string {
  const items = filter.split(",").map((item) => item.trim());
  const databendDirective = items.findLast((item) => /^databend\w*=/.test(item));
  const defaultDirective = items.findLast((item) => item !== "" && !item.includes("="));
  return databendDirective?.split("=")[1] ?? defaultDirective ?? "info";
}

export const logLevel: SettingKind<LogLevel> = createStringKind(
  "level",
  `one of ${LOG_LEVELS.join(", ")}`,
  z.string().toLowerCase().transform(extractDatabendLevel).pipe(z.enum(LOG_LEVELS)),
);
