import { resolve } from "node:path";
import { getNotReadyReason } from "../../admin-api/context.ts";
import { formatAddress } from "../../common/address.ts";
import type { Config } from "../../config/schema.ts";
import type { NodeApi } from "../../node/interfaces/api.ts";
import { VERSION } from "../version.ts";

const STARTUP_POLL_INTERVAL_MS = 20;
const IDLE_POLL_INTERVAL_MS = 1000;
/**
 * A normal start finishes within this time, so no "Not ready" line is printed earlier. Also the minimum interval
 * between two such lines.
 */
const NOT_READY_REPORT_DELAY_MS = 3000;

export function formatStartupSummary(config: Config): string {
  const { raft_config: raft, log } = config;
  const formatEndpoint = (address: string, certificate: string) =>
    certificate ? `${address} (TLS)` : address;
  const raftAddress = formatAddress({ host: raft.raft_listen_host, port: raft.raft_api_port });
  const advertisesListenHost = raft.raft_advertise_host === raft.raft_listen_host;
  const rows = {
    gRPC: formatEndpoint(config.grpc_api_address, config.grpc_tls_server_cert),
    admin: `${config.admin_tls_server_cert ? "https" : "http"}://${config.admin_api_address}/`,
    Raft:
      formatEndpoint(raftAddress, raft.raft_tls_server_cert) +
      (advertisesListenHost ? "" : `, as ${raft.raft_advertise_host}`),
    "four-letter": config.four_letter.address,
    data: resolve(raft.raft_dir),
    "Raft log": raft.raft_log_dir && resolve(raft.raft_log_dir),
    backups: config.backup.dir && resolve(config.backup.dir),
    logs: log.file.on ? resolve(log.file.dir) : "",
  };
  const lines = Object.entries(rows)
    .filter(([, value]) => value !== "")
    .map(([label, value]) => `  ${label.padEnd(12)} ${value}`);
  return [`raft-meta ${VERSION}, node ${raft.id}`, ...lines].join("\n");
}

export function getConfigWarnings(config: Config, ignoredSettings: readonly string[]): string[] {
  const { raft_secret, raft_secret_strict, raft_tls_ca } = config.raft_config;
  const warnings: string[] = [];
  if (ignoredSettings.length > 0)
    warnings.push(`These settings have no effect: ${ignoredSettings.join(", ")}.`);
  if (config.users.length > 0 && !raft_secret && !raft_tls_ca) {
    warnings.push(
      "[[users]] do not apply to the Raft port, through which all data can be read. Set raft_secret too.",
    );
  }
  if (raft_secret && !raft_secret_strict && !raft_tls_ca) {
    warnings.push(
      "raft_secret_strict = false accepts unauthenticated peers on the Raft port. Remove it once every node has the secret.",
    );
  }
  return warnings;
}

/**
 * Prints when the node first becomes ready, why it is not ready during a slow start, and when it is removed from the
 * cluster. Returns a function that stops the polling.
 */
export function reportProgress(getCurrentNode: () => NodeApi | undefined): () => void {
  const startedAtMs = performance.now();
  let hasStarted = false;
  let wasRemoved = false;
  let lastReport = { reason: "", atMs: startedAtMs };

  function pollStatus(): void {
    const status = getCurrentNode()?.getStatus();
    const now = performance.now();
    const reason = getNotReadyReason(status);
    const isRemoved = status?.phase === "removed";
    if (reason === undefined) {
      // Scripts written for Databend wait for this line.
      if (!hasStarted) console.log("Databend Metasrv started");
      hasStarted = true;
    } else if (
      isRemoved
        ? !wasRemoved
        : !hasStarted && reason !== lastReport.reason && now - lastReport.atMs > NOT_READY_REPORT_DELAY_MS
    ) {
      console.error(`Not ready: ${reason}`);
      lastReport = { reason, atMs: now };
    }
    wasRemoved = isRemoved;
    timer = setTimeout(pollStatus, hasStarted ? IDLE_POLL_INTERVAL_MS : STARTUP_POLL_INTERVAL_MS);
  }
  let timer = setTimeout(pollStatus);
  return () => clearTimeout(timer);
}
