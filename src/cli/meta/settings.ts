import type { AccessSettings } from "../../access/access-control.ts";
import { formatAddress, parseAddress } from "../../common/address.ts";
import { isWildcardHost } from "../../config/check.ts";
import type { Config } from "../../config/schema.ts";
import type { NodeSettings } from "../../node/interfaces/environment.ts";
import { MAX_CLUSTER_VERSION } from "../../protocol/cluster-version.ts";
import type { Addresses } from "../../raft/membership.ts";
import type { DirectoryLocation } from "../../storage/directory/layout.ts";
import { TlsMaterial } from "../../transport/tls-material.ts";
import { VERSION } from "../version.ts";

function getAddresses(config: Config): Addresses {
  const { raft_advertise_host: raftHost, raft_api_port: raftPort } = config.raft_config;
  const toDialableAddress = (listenAddress: string) => {
    const { host, port } = parseAddress(listenAddress);
    return formatAddress({ host: isWildcardHost(host) ? raftHost : host, port });
  };
  const advertised = config.grpc_api_advertise_host
    ? formatAddress({ ...parseAddress(config.grpc_api_address), host: config.grpc_api_advertise_host })
    : undefined;
  return {
    raft: formatAddress({ host: raftHost, port: raftPort }),
    client: advertised ?? toDialableAddress(config.grpc_api_address),
    advertised,
    admin: toDialableAddress(config.admin_api_address),
  };
}

export function getNodeSettings(config: Config): NodeSettings {
  const { raft_config: raft, watchdog } = config;
  const addresses = getAddresses(config);
  const ownAddresses = [
    addresses.raft,
    formatAddress({ host: raft.raft_listen_host, port: raft.raft_api_port }),
  ];
  return {
    release: VERSION,
    maxClusterVersion: MAX_CLUSTER_VERSION,
    autoUpgrade: raft.auto_upgrade,
    addresses,
    single: raft.single,
    // Remove this node's own addresses, so that every node can be configured with the same list.
    join: [...new Set(raft.join)].filter((address) => !ownAddresses.includes(address)),
    learner: raft.learner,
    heartbeatMs: raft.heartbeat_interval,
    readMode: raft.read_mode,
    flushBytes: raft.flush_size,
    flushAgeMs: raft.flush_interval,
    cacheBytes: raft.cache_size,
    keepLogBytes: raft.keep_log_size,
    catchUpLogBytes: raft.catch_up_log_size,
    minFreeBytes: raft.min_free_space,
    watchdog: {
      mode: watchdog.mode,
      deadVoterTimeoutMs: watchdog.dead_voter_timeout,
      minVoters: watchdog.min_voters,
      maxQuorumLossMs: watchdog.max_quorum_loss_tolerance,
      recoveryDelayMs: watchdog.ensemble_recovery_delay,
      canFence: Boolean(watchdog.fence_command[0]),
    },
  };
}

export function getAccessSettings(config: Config): AccessSettings {
  return {
    allowUnauthenticated: config.allow_unauthenticated,
    users: config.users.map(({ name, password, password_hash: passwordHash, admin, read, write }) => {
      return { name, password, passwordHash, admin, read, write };
    }),
  };
}

export function getPeerSettings({ raft_config: raft, allow_unauthenticated }: Config) {
  return {
    secret: raft.raft_secret || undefined,
    acceptedSecrets: raft.raft_accepted_secrets,
    strict: raft.raft_secret_strict,
    allowUnauthenticated: allow_unauthenticated,
  };
}

export function loadApiTls(config: Config, port: "grpc" | "admin"): TlsMaterial | undefined {
  const getFileSetting = (setting: `${typeof port}_tls_server_${"cert" | "key"}`) => ({
    setting,
    path: config[setting],
  });
  return TlsMaterial.load({
    cert: getFileSetting(`${port}_tls_server_cert`),
    key: getFileSetting(`${port}_tls_server_key`),
  });
}

export function loadRaftTls({ raft_config: raft }: Config): TlsMaterial | undefined {
  const getFileSetting = (setting: `raft_tls_${"server_cert" | "server_key" | "ca"}`) => ({
    setting,
    path: raft[setting],
  });
  return TlsMaterial.load({
    cert: getFileSetting("raft_tls_server_cert"),
    key: getFileSetting("raft_tls_server_key"),
    ca: getFileSetting("raft_tls_ca"),
  });
}

export function getDirectoryLocation({ raft_config: raft }: Config): DirectoryLocation {
  return { raftDir: raft.raft_dir, raftLogDir: raft.raft_log_dir };
}
