import { format, resolveConfig } from "prettier";
import { formatDefaultValue } from "../src/config/flags.ts";
import { IGNORED_GROUPS } from "../src/config/ignored.ts";
import { getFlagName, getKeyName, SETTINGS, getTableName, userSchema } from "../src/config/schema.ts";
import type { Setting } from "../src/config/setting.ts";

const INTRODUCTION = `<!-- Generated from src/config by \`npm run docs:config\`. -->

# Configuration

\`meta\` reads the TOML file named by \`-c\`, or else by \`METASRV_CONFIG_FILE\`. Flags beat environment variables, which
beat the file, which beats the defaults. \`meta -c FILE --cmd show-config\` prints the result, with secrets as \`***\`.

\`\`\`toml
grpc_api_address = "127.0.0.1:28202"
admin_api_address = "127.0.0.1:28201"

[raft_config]
id = 2
raft_dir = "metadata/data2"
raft_api_port = 28203
join = ["localhost:28103"]
\`\`\`

- Times are in milliseconds and sizes in bytes. Relative paths start at the working directory.
- An unknown key or a bad value stops the start, with the file, the key and the nearest valid name.
- A list flag takes several values, and may be repeated. \`--single\` is short for \`--single=true\`.
- Of a Databend log filter such as \`warn,databend_=info\`, the \`databend\` item counts, or else the bare level.
- SIGHUP reads users, Raft secrets and certificates again. Any other change needs a restart.
- Other users of a host can see a process's flags, so give secrets by file or environment variable.`;

const formatCode = (text: string) => `\`${text}\``;

function formatTable(headings: readonly string[], rows: readonly (readonly string[])[]): string {
  const formatRow = (cells: readonly string[]) =>
    `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
  return [headings, headings.map(() => "---"), ...rows].map(formatRow).join("\n");
}

function createSettingRow([key, setting]: [string, Setting]): string[] {
  const defaultValue = formatDefaultValue(setting);
  return [
    formatCode(getKeyName(key)),
    setting.kind.flag ? formatCode(`${getFlagName(key)} ${setting.kind.flag.argument}`) : "",
    setting.traits.defaultText ?? (defaultValue === undefined ? "" : formatCode(defaultValue)),
    setting.help,
  ];
}

function renderSection(name: string): string[] {
  const rows = [...SETTINGS].filter(([key]) => getTableName(key) === name).map(createSettingRow);
  return [
    `## ${name === "" ? "Top level" : formatCode(`[${name}]`)}`,
    formatTable(["Key", "Flag", "Default", "Meaning"], rows),
  ];
}

/** The text of docs/configuration.md. */
export async function renderConfigReference(): Promise<string> {
  const userRows = Object.entries(userSchema.shape).map(([key, type]) => [
    formatCode(key),
    type.description ?? "",
  ]);
  const ignoredRows = IGNORED_GROUPS.map(({ keys, reason }) => [keys.map(formatCode).join(", "), reason]);
  const parts = [
    INTRODUCTION,
    ...[...new Set([...SETTINGS.keys()].map(getTableName))].flatMap(renderSection),
    "## `[[users]]`",
    "One table for each user, with exactly one of the four password keys. See [security](security.md).",
    formatTable(["Key", "Meaning"], userRows),
    "## Databend's keys that have no effect",
    "These are accepted, in the file and as flags, and named in one line at start. " +
      "The same goes for the variables that older releases read, such as `KVSRV_ID` and `METASRV_LOG_DIR`.",
    formatTable(["Keys", "Why"], ignoredRows),
  ];
  return format(parts.join("\n\n"), { ...(await resolveConfig(import.meta.filename)), parser: "markdown" });
}
