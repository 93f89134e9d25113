import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import { afterAll, expect, test } from "vitest";
import { renderConfigReference } from "../../scripts/config-reference.ts";
import { checkConfig } from "../../src/config/check.ts";
import { addConfigFlags, readFlags } from "../../src/config/flags.ts";
import { loadConfig } from "../../src/config/load.ts";
import { resolveSecrets } from "../../src/config/secrets.ts";
import { formatEffectiveConfig } from "../../src/config/show.ts";

const directory = mkdtempSync(join(tmpdir(), "meta-config-"));
afterAll(() => rmSync(directory, { recursive: true }));

let fileCount = 0;
function writeTempFile(content) {
  const path = join(directory, `${++fileCount}.toml`);
  writeFileSync(path, content);
  return path;
}

function loadTestConfig({ toml = undefined, args = [], environment = {}, hostname = "box" } = {}) {
  const command = addConfigFlags(new Command().exitOverride());
  command.parse([...(toml === undefined ? [] : ["-c", writeTempFile(toml)]), ...args], { from: "user" });
  const { config, ignoredSettings } = loadConfig({ flags: readFlags(command), environment, hostname });
  checkConfig(config);
  return { ...resolveSecrets(config, environment), ignoredSettings };
}

test("the reference page equals the page generated from the schema", async () => {
  await expect(await renderConfigReference()).toMatchFileSnapshot("../../docs/configuration.md");
});

test("with no arguments, a node bootstraps a cluster on loopback", () => {
  expect(loadTestConfig()).toMatchObject({
    grpc_api_address: "127.0.0.1:9191",
    admin_api_address: "127.0.0.1:28002",
    raft_config: { id: 0, single: true, raft_listen_host: "127.0.0.1", raft_advertise_host: "127.0.0.1" },
  });
});

test.each([{ toml: "" }, { args: ["--id", "0"] }, { args: ["--join", "a:1"] }, { args: ["--single=false"] }])(
  "a node given %j does not default to single",
  (sources) => expect(loadTestConfig(sources).raft_config.single).toBe(false),
);

test("a node that listens beyond loopback advertises its host name", () => {
  expect(loadTestConfig({ args: ["--raft-listen-host", "0.0.0.0"] }).raft_config.raft_advertise_host).toBe(
    "box",
  );
});

test("a flag overrides the file even when it repeats the default, and an absent flag never does", () => {
  const toml = "[raft_config]\nid = 5\nheartbeat_interval = 700\nsingle = true";
  expect(loadTestConfig({ toml, args: ["--id", "0", "--single=false"] }).raft_config).toMatchObject({
    id: 0,
    heartbeat_interval: 700,
    single: false,
  });
});

test("METASRV_CONFIG_FILE selects the config file unless -c is given", () => {
  const environment = { METASRV_CONFIG_FILE: writeTempFile("[raft_config]\nid = 4") };
  expect(loadTestConfig({ environment }).raft_config.id).toBe(4);
  expect(loadTestConfig({ environment, toml: "[raft_config]\nid = 5" }).raft_config.id).toBe(5);
});

test("a list flag takes several values and may be repeated, and single may be combined with join", () => {
  const { raft_config } = loadTestConfig({ args: ["--join", "a:1", "b:2", "--single", "--join", "[::1]:3"] });
  expect(raft_config).toMatchObject({ single: true, join: ["a:1", "b:2", "[::1]:3"] });
});

test("log_dir overrides log.file.dir in the same source, and a flag overrides both", () => {
  const toml = 'log_dir = "short"\n[log.file]\ndir = "long"';
  expect(loadTestConfig({ toml }).log.file.dir).toBe("short");
  expect(loadTestConfig({ toml, args: ["--log-file-dir", "flag"] }).log.file.dir).toBe("flag");
  expect(loadTestConfig({ toml: 'log_level = "INFO"\n[log.file]\nlevel = "DEBUG"' }).log.file.level).toBe(
    "debug",
  );
});

test.each([
  ["WARN", "warn"],
  ["Warn,databend_=Info,openraft=Info", "info"],
  ["h2=off, debug", "debug"],
])("the log filter %s is parsed as %s", (filter, level) => {
  expect(loadTestConfig({ args: ["--log-file-level", filter] }).log.file.level).toBe(level);
});

test("a byte order mark, CRLF and letter case do not affect the parsed config", () => {
  const config = loadTestConfig({
    toml: '\uFEFF[Raft_Config]\r\n\r\nID = 3\r\n[watchdog]\r\nmode = "Shrink"\r\n',
  });
  expect([config.raft_config.id, config.watchdog.mode]).toEqual([3, "shrink"]);
});

test("Databend's tuning keys, deprecated keys and old variables are accepted and reported as ignored", () => {
  const { ignoredSettings } = loadTestConfig({
    toml: 'username = "root"\n[raft_config]\nno_sync = true\n[log.storage.params]\ntype = "s3"',
    args: ["--log-cache-capacity", "5"],
    environment: { KVSRV_ID: "3", METASRV_SERVICE_HOST: "10.0.0.1", METASRV_RAFT_SECRET: "s" },
  });
  expect(ignoredSettings).toEqual([
    "username",
    "raft_config.no_sync",
    "log.storage.params",
    "raft_config.log_cache_capacity",
    "KVSRV_ID",
  ]);
});

test("the id can be derived from the host name, and a flag still overrides it", () => {
  const toml = "[raft_config]\nid_from_hostname = true";
  expect(loadTestConfig({ toml, hostname: "db2-meta-10.meta.ns1.svc" }).raft_config.id).toBe(10);
  expect(loadTestConfig({ toml, args: ["--id", "4"] }).raft_config.id).toBe(4);
  expect(() => loadTestConfig({ toml, hostname: "box.dc1" })).toThrow(/"box.dc1" does not end in a number/);
});

test.each([
  ['[raft_config]\nraft_dri = "x"', /\d\.toml: unknown key "raft_config.raft_dri". Did you mean raft_dir\?/],
  ['raft_dir = "x"', /Did you mean raft_dir, under \[raft_config\]\?/],
  ['[raft_config]\nlog_dir = "x"', /Did you mean log_dir, at the top of the file/],
  ["[raft_confg]\nid = 1", /Did you mean \[raft_config\]\?/],
  ['[[user]]\nname = "a"', /Did you mean \[\[users\]\]\?/],
  [
    '[[users]]\nname = "a"\npasword = "x"',
    /users: entry 1 has the unknown key "pasword". Did you mean password\?/,
  ],
  ['[[users]]\nname = "a"\nread = "x"', /users: entry 1, key read: .*expected array/],
  ['[[users]]\nname = "a"', /user "a" needs exactly one of password/],
  ['[[users]]\nname = "a"\npassword_env = "NOPE"', /"NOPE", which is not set/],
  ["[raft_config]\nid = -1", /\.toml: raft_config.id must be an integer from 0 to \d+, not -1/],
  ["[raft_config]\nid = 9007199254740993", /not 9007199254740993/],
  ["[raft_config]\nid = 1\nID = 2", /id is set twice/],
  ["[raft_config]\nid = 1\nid_from_hostname = true", /both set/],
  ['[raft_config]\njoin = "a:1"', /join must be a list/],
  ['[raft_config]\njoin = ["a"]', /each item a host and a port/],
  ["[raft_config]\nsingle = true\nlearner = true", /cannot bootstrap a cluster/],
  ['[raft_config]\nraft_advertise_host = "0.0.0.0"', /other members cannot dial/],
  ["[raft_config]\nleave_id = 1", /leave_id needs leave_via/],
  ["raft_config = 1", /must be a table/],
  ['grpc_api_address = "localhost:1"', /must be an IP address and a port/],
  ['[watchdog]\nmode = "recover"', /needs watchdog.fence_command/],
  ['[watchdog]\nmode = "panic"', /one of alert, shrink, recover, not "panic"/],
  [Buffer.from("\uFEFFcmd = ''", "utf16le"), /Save it as UTF-8/],
])("%j is rejected with its cause", (toml, message) =>
  expect(() => loadTestConfig({ toml })).toThrow(message),
);

test("a bad flag value is rejected with an error that names the flag", () => {
  expect(() => loadTestConfig({ args: ["--id", "1e3"] })).toThrow(/^--id must be an integer .* not "1e3"/);
});

test("secrets are read from files and the environment, and the source with higher precedence overrides the other", () => {
  const toml = `
    [raft_config]
    raft_secret_file = '${writeTempFile("\uFEFFfrom file\r\n")}'
    raft_accepted_secrets_file = '${writeTempFile("old\r\n\r\nolder\r\n")}'
    [[users]]
    name = "a"
    password_file = '${writeTempFile("first\n")}'
    [[users]]
    name = "b"
    password_env = "B"`;
  const config = loadTestConfig({ toml, environment: { B: "second" } });
  expect(config.raft_config).toMatchObject({
    raft_secret: "from file",
    raft_accepted_secrets: ["old", "older"],
  });
  expect(config.users.map((user) => user.password)).toEqual(["first", "second"]);
  expect(
    loadTestConfig({ toml, environment: { B: "x", METASRV_RAFT_SECRET: "env" } }).raft_config.raft_secret,
  ).toBe("env");
  expect(() => loadTestConfig({ args: ["--raft-secret-file", writeTempFile("\n")] })).toThrow(/is empty/);
});

test("show-config has Databend's layout and redacts every secret", () => {
  const toml = `
    [raft_config]
    raft_secret = "s3cret1"
    raft_accepted_secrets = ["s3cret2"]
    [[users]]
    name = "a"
    password = "s3cret3"
    [[users]]
    name = "b"
    password_hash = "s3cret4"`;
  const output = formatEffectiveConfig(loadTestConfig({ toml }));
  expect(output).not.toContain("s3cret");
  expect(JSON.parse(output)).toMatchObject({
    admin: { api_address: "127.0.0.1:28002", tls: { cert: "", key: "" } },
    service: {
      grpc: { listen_host: "127.0.0.1", listen_port: 9191, advertise_host: null },
      raft_config: { raft_secret: "***", raft_accepted_secrets: ["***"], leave_id: null },
    },
  });
});

test.each([
  '[raft_config]\nraft_secret = "s3cret"\nid = = 1',
  '[raft_config]\nraft_accepted_secrets = "s3cret"',
  '[users]\nname = "a"\npassword = "s3cret"',
  '[[users]]\nname = "a"\npassword = ["s3cret"]',
])("the error for %j does not contain the secret", (toml) => {
  expect(() => loadTestConfig({ toml })).toThrow(/^(?![^]*s3cret)[^]*\.toml/);
});

test.each([1, 2, 3, 7])("sample config %i is valid and uses its own ports", (id) => {
  expect(loadTestConfig({ args: ["-c", `configs/databend-meta-${id}.toml`] })).toMatchObject({
    admin_api_address: `127.0.0.1:28${id}01`,
    grpc_api_address: `127.0.0.1:28${id}02`,
    raft_config: { id, raft_api_port: 28003 + id * 100 },
    ignoredSettings: [],
  });
});
