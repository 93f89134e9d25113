import * as os from "node:os";
import { getHeapStatistics } from "node:v8";
import { NO_MEMBERSHIP } from "../../raft/membership.ts";
import { defineCommand, type CommandContext } from "./command.ts";
import { formatLines, formatFields } from "./text.ts";
import { getLearnerType, formatVersion } from "./zookeeper-terms.ts";

/** An explicit allowlist. It excludes environment variables and arguments, which may contain secrets. */
function getSystemProperties() {
  return {
    "host.name": os.hostname(),
    "node.version": process.versions.node,
    "node.v8.version": process.versions.v8,
    "node.path": process.execPath,
    "os.name": os.type(),
    "os.arch": os.arch(),
    "os.version": os.release(),
    "os.cpus": String(os.availableParallelism()),
    "process.id": String(process.pid),
    "user.id": process.getuid?.().toString(),
    "user.dir": process.cwd(),
  };
}

function getEnvironment({ version }: CommandContext) {
  const { total_heap_size: total, used_heap_size: used, heap_size_limit: max } = getHeapStatistics();
  const formatMegabytes = (bytes: number) => `${Math.round(bytes / 2 ** 20)}MB`;
  return {
    "zookeeper.version": formatVersion(version),
    ...getSystemProperties(),
    // ZooKeeper also reports its heap, not the system's memory, under these names.
    "os.memory.free": formatMegabytes(total - used),
    "os.memory.max": formatMegabytes(max),
    "os.memory.total": formatMegabytes(total),
  };
}

function getConfiguration({ settings, status }: CommandContext) {
  const { members, version } = status?.membership ?? NO_MEMBERSHIP;
  return {
    client_port: settings.clientPort,
    data_dir: settings.stateDirectory,
    data_log_dir: settings.logDirectory,
    tick_time: settings.heartbeatMs,
    server_id: settings.id,
    membership: members.map((member) => {
      const { raft, client } = member.addresses;
      return `server.${member.id}=${raft}:${getLearnerType(member)}${client === undefined ? "" : `;${client}`}`;
    }),
    membership_version: version,
  };
}

export const environmentCommands = [
  defineCommand({
    name: "configuration",
    shortName: "conf",
    help: "Ports, directories and members",
    level: "admin",
    execute: getConfiguration,
    formatText: (result) =>
      formatLines(
        `clientPort=${result.client_port}`,
        `dataDir=${result.data_dir}`,
        `dataLogDir=${result.data_log_dir}`,
        `tickTime=${result.tick_time}`,
        `serverId=${result.server_id}`,
        "membership: ",
        ...result.membership,
        `version=${result.membership_version.toString(16)}`,
      ),
  }),
  defineCommand({
    name: "initial_configuration",
    shortName: "icfg",
    help: "The node's config, with its secrets masked",
    level: "admin",
    execute: (context) => ({ initial_configuration: context.getConfigText() }),
  }),
  defineCommand({
    name: "environment",
    shortName: "envi",
    help: "Versions, host and heap",
    level: "admin",
    execute: getEnvironment,
    formatText: (result) =>
      formatLines("Environment:") + formatFields(result, (name, value) => `${name}=${value}`),
  }),
  defineCommand({
    name: "system_properties",
    shortName: "sysp",
    help: "The runtime and the host",
    level: "admin",
    execute: getSystemProperties,
  }),
];
