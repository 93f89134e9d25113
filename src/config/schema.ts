import { z } from "zod";
import {
  bytes,
  directory,
  host,
  integer,
  type SettingKind,
  listenAddress,
  listOf,
  logLevel,
  milliseconds,
  oneOf,
  bool,
  defineOptionalSetting,
  orEmpty,
  peerAddress,
  Setting,
  defineSetting,
  type SettingTable,
  text,
  type SettingValues,
} from "./setting.ts";

const MIB = 2 ** 20;
const GIB = 2 ** 30;

const file = text("file");
const nodeId = integer("id", 0);
const logFormat = oneOf("json", "text", "identical");

export const userSchema = z.strictObject({
  name: z.string().min(1).describe("The name to log in with."),
  password: z.string().min(1).optional().describe("The password in plain text."),
  password_hash: z.string().min(1).optional().describe("The output of `metactl hash-password`."),
  password_file: z.string().min(1).optional().describe("A file that holds the password."),
  password_env: z.string().min(1).optional().describe("An environment variable that holds the password."),
  admin: z.boolean().default(false).describe("May use every key and control the cluster."),
  read: z
    .array(z.string())
    .default([])
    .describe('Key prefixes that the user may read; `""` matches every key.'),
  write: z.array(z.string()).default([]).describe("Key prefixes that the user may write."),
});

export type UserConfig = z.output<typeof userSchema>;

const userList: SettingKind<readonly UserConfig[]> = {
  schema: z.array(userSchema),
  expected: "written as [[users]], once for each user",
};

/** Defines every setting. The file parser, flags, `--help`, `show-config` and docs/configuration.md derive from it. */
// prettier-ignore
export const SCHEMA = {
  grpc_api_address: defineSetting(listenAddress, "127.0.0.1:9191", "Listen address of the client port (gRPC)."),
  grpc_api_advertise_host: defineSetting(orEmpty(host), "", "Host advertised to Databend's clients.", { defaultText: "raft_advertise_host" }),
  grpc_api_max_message_size: defineSetting(integer("bytes", 1024, 32 * MIB), 32 * MIB, "Maximum size of a request to Databend's MetaService."),
  grpc_tls_server_cert: defineSetting(file, "", "PEM certificate of the client port."),
  grpc_tls_server_key: defineSetting(file, "", "Private key of grpc_tls_server_cert."),
  admin_api_address: defineSetting(listenAddress, "127.0.0.1:28002", "Listen address of the admin port (HTTP)."),
  admin_api_hosts: defineSetting(listOf(host), [], "Additional host names that the admin port accepts in the Host header."),
  admin_tls_server_cert: defineSetting(file, "", "PEM certificate of the admin port."),
  admin_tls_server_key: defineSetting(file, "", "Private key of admin_tls_server_cert."),
  allow_unauthenticated: defineSetting(bool, false, "Accept callers from other hosts without credentials. For trusted networks only."),
  log_level: defineOptionalSetting(logLevel, "Alias of log.file.level, and overrides it."),
  log_dir: defineOptionalSetting(directory, "Alias of log.file.dir, and overrides it."),
  cmd: defineSetting(orEmpty(oneOf("ver", "show-config")), "", "Print the version or the effective settings, and exit."),
  users: defineSetting(userList, [], "The users of the client and admin ports.", { secret: true }),

  raft_config: {
    id: defineSetting(nodeId, 0, "This node's id, unique in its cluster."),
    id_from_hostname: defineSetting(bool, false, "Take the id from the end of the host name: meta-2 is node 2."),
    raft_dir: defineSetting(directory, "./.databend/meta", "The data directory."),
    raft_log_dir: defineSetting(orEmpty(directory), "", "Separate directory for the Raft log, such as one on a dedicated disk."),
    raft_listen_host: defineSetting(host, "127.0.0.1", "Listen host of the Raft port."),
    raft_advertise_host: defineSetting(host, "", "Host that other members connect to.", { defaultText: "the host name, or raft_listen_host if that is loopback" }),
    raft_api_port: defineSetting(integer("port", 1, 65535), 28004, "The Raft port."),
    single: defineSetting(bool, false, "Bootstrap a cluster if this node belongs to none. With join, bootstrap only after every listed node reports that it belongs to none either.", { defaultText: "false; true if no file, id, join or learner is given" }),
    join: defineSetting(listOf(peerAddress), [], "Raft addresses of members to join through. With neither single nor join, a new node waits for `metactl reconfig --add`."),
    learner: defineSetting(bool, false, "Join as a non-voting member."),
    leave_id: defineOptionalSetting(nodeId, "Remove this member from its cluster, and exit."),
    leave_via: defineSetting(listOf(peerAddress), [], "Raft addresses of members to send the leave_id request to."),
    cluster_name: defineSetting(text("name"), "foo_cluster", "Display name of the cluster. Clusters are identified by a random id, not by this name."),
    heartbeat_interval: defineSetting(integer("ms", 10, 60_000), 100, "Time between heartbeats. An election starts after 5 to 10 are missed."),
    read_mode: defineSetting(oneOf("quorum", "lease"), "quorum", "How this node confirms linearizable reads as the leader. A lease saves a round trip, and assumes that clocks run at nearly the same rate."),
    auto_upgrade: defineSetting(bool, true, "Raise the cluster version once every member supports it. If false on any member, only metactl upgrade raises it."),
    cache_size: defineSetting(bytes(0), 80 * MIB, "Size of the record cache. The list cache uses up to 50% more. Keep it above twice flush_size."),
    flush_size: defineSetting(bytes(1024, GIB), 32 * MIB, "Flush applied changes to disk once they use about this much memory. They are already durable in the Raft log."),
    flush_interval: defineSetting(milliseconds(10), 5000, "Flush applied changes to disk once the oldest is about this old."),
    keep_log_size: defineSetting(bytes(0), 32 * MIB, "Minimum size of Raft log to retain. The log is purged at about three times this size."),
    catch_up_log_size: defineSetting(bytes(0), GIB, "Maximum size of Raft log to retain for a member that is catching up."),
    min_free_space: defineSetting(bytes(0), 256 * MIB, "Writes that add data are rejected while free disk space is below this size."),
    raft_secret: defineSetting(text("secret"), "", "Shared secret with which members authenticate each other. Also from METASRV_RAFT_SECRET.", { secret: true }),
    raft_secret_file: defineSetting(file, "", "A file that holds raft_secret."),
    raft_accepted_secrets: defineSetting(listOf(text("secret")), [], "Additional secrets to accept during a rotation. Also from METASRV_RAFT_ACCEPTED_SECRETS, one per line.", { secret: true }),
    raft_accepted_secrets_file: defineSetting(file, "", "A file that holds raft_accepted_secrets, one per line."),
    raft_secret_strict: defineSetting(bool, true, "Reject peers without a secret. Set it to false only while adding raft_secret to a running cluster."),
    raft_tls_server_cert: defineSetting(file, "", "PEM certificate that this node presents to its peers, as server and as client."),
    raft_tls_server_key: defineSetting(file, "", "Private key of raft_tls_server_cert."),
    raft_tls_ca: defineSetting(file, "", "CA certificate for mutual TLS. Any peer with a certificate signed by this CA is accepted."),
  },

  log: {
    file: {
      on: defineSetting(bool, true, "Log to files."),
      level: defineSetting(logLevel, "info", "Minimum level written to the log files."),
      dir: defineSetting(directory, "./.databend/logs", "The directory of the log files."),
      format: defineSetting(logFormat, "json", "Format of a log line; identical is the same as text."),
      limit: defineSetting(integer("files", 0), 48, "Number of rotated files to keep; 0 keeps all."),
      max_size: defineSetting(bytes(1024), 4 * GIB, "Rotate the log file at this size, and also daily."),
    },
    stderr: {
      on: defineSetting(bool, false, "Log to standard error."),
      level: defineSetting(logLevel, "info", "Minimum level written to standard error."),
      format: defineSetting(logFormat, "text", "Format of a log line."),
    },
  },

  four_letter: {
    address: defineSetting(orEmpty(listenAddress), "", "Listen address for ZooKeeper's four-letter commands. Disabled when unset."),
    whitelist: defineSetting(listOf(text("word")), ["ruok", "srvr", "isro", "mntr"], "The commands to serve; * for all."),
  },

  backup: {
    dir: defineSetting(orEmpty(directory), "", "Directory for scheduled backups. Disabled when unset."),
    interval: defineSetting(milliseconds(100), 3_600_000, "Time between backups."),
    keep: defineSetting(integer("files", 1), 24, "Number of backups to keep."),
  },

  watchdog: {
    mode: defineSetting(oneOf("alert", "shrink", "recover"), "alert", "How the watchdog handles dead voters. Sets the initial mode of a cluster that this node bootstraps."),
    dead_voter_timeout: defineSetting(milliseconds(1), 60_000, "A voter that is unreachable for this long counts as dead."),
    min_voters: defineSetting(integer("count", 1), 3, "Never demote a dead voter if fewer voters than this would remain."),
    max_quorum_loss_tolerance: defineSetting(milliseconds(1), 30_000, "How long recover mode waits for a lost quorum to return."),
    ensemble_recovery_delay: defineSetting(milliseconds(0), 10_000, "How long a returning member must be healthy before it votes again."),
    fence_command: defineSetting(listOf(text("word")), [], "A program and its arguments, run without a shell and with the lost members' ids appended. It must exit 0 only if those members have certainly stopped."),
    fence_timeout: defineSetting(milliseconds(1), 30_000, "Timeout of fence_command, after which it is killed and counts as failed."),
  },
} satisfies SettingTable;

export type Config = SettingValues<typeof SCHEMA> & {
  /** The path of the config file, or "" if none was read. */
  readonly config_file: string;
};

function flattenSchema(table: SettingTable, prefix: string): [string, Setting][] {
  return Object.entries(table).flatMap(([key, entry]) =>
    entry instanceof Setting ? [[prefix + key, entry] as const] : flattenSchema(entry, `${prefix}${key}.`),
  );
}

/** Keyed by dotted path, such as `raft_config.id`. */
export const SETTINGS: ReadonlyMap<string, Setting> = new Map(flattenSchema(SCHEMA, ""));

export function getFlagName(key: string): string {
  return `--${key.replace(/^raft_config\./, "").replaceAll(/[._]/g, "-")}`;
}

export const getKeyName = (key: string): string => key.slice(key.lastIndexOf(".") + 1);

export const getTableName = (key: string): string => key.slice(0, Math.max(0, key.lastIndexOf(".")));
