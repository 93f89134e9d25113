import { parseAddress } from "../common/address.ts";
import { type Config, getKeyName, SETTINGS } from "./schema.ts";

const REDACTED = "***";

const SECRET_NAMES = new Set([
  ...[...SETTINGS]
    .filter(([key, { traits }]) => traits.secret && key !== "users")
    .map(([key]) => getKeyName(key)),
  "password",
  "password_hash",
]);

function redactSecret(name: string, value: unknown): unknown {
  if (!SECRET_NAMES.has(name)) return value ?? null;
  if (Array.isArray(value)) return value.map(() => REDACTED);
  return value ? REDACTED : null;
}

/**
 * Formats the effective settings as indented JSON, in the layout of Databend's `show-config`, with secrets redacted.
 */
export function formatEffectiveConfig(config: Config): string {
  const { host, port } = parseAddress(config.grpc_api_address);
  const { cmd, config_file, log, raft_config, allow_unauthenticated, users, four_letter, backup, watchdog } =
    config;
  const admin = {
    api_address: config.admin_api_address,
    api_hosts: config.admin_api_hosts,
    tls: { cert: config.admin_tls_server_cert, key: config.admin_tls_server_key },
  };
  const grpc = {
    listen_host: host,
    listen_port: port,
    advertise_host: config.grpc_api_advertise_host || null,
    tls: { cert: config.grpc_tls_server_cert, key: config.grpc_tls_server_key },
    max_message_size: config.grpc_api_max_message_size,
  };
  const databendFields = { cmd, config_file, log, admin, service: { grpc, raft_config } };
  return JSON.stringify(
    { ...databendFields, allow_unauthenticated, users, four_letter, backup, watchdog },
    redactSecret,
    2,
  );
}
