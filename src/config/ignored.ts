import { getKeyName, SETTINGS } from "./schema.ts";

const qualifyRaftKeys = (...keys: string[]) => keys.map((key) => `raft_config.${key}`);

interface IgnoredKeyGroup {
  readonly reason: string;
  readonly keys: readonly string[];
}

/** Databend's keys that are accepted but have no effect, so that its config files work unmodified. */
export const IGNORED_GROUPS: readonly IgnoredKeyGroup[] = [
  {
    reason: "They tune Databend's storage engine. See `cache_size` and `flush_size`.",
    keys: qualifyRaftKeys(
      "log_cache_max_items",
      "log_cache_capacity",
      "log_wal_chunk_max_records",
      "log_wal_chunk_max_size",
      "snapshot_db_debug_check",
      "snapshot_db_block_keys",
      "snapshot_db_block_cache_size",
      "compact_immutables_ms",
    ),
  },
  {
    reason:
      "They count entries, and an entry here holds a whole batch. See `flush_size` and `keep_log_size`.",
    keys: qualifyRaftKeys("snapshot_logs_since_last", "max_applied_log_to_keep"),
  },
  {
    reason:
      "Peer messages are sized automatically, and a snapshot transfer times out only when it stops making progress.",
    keys: qualifyRaftKeys("snapshot_chunk_size", "raft_grpc_max_message_size", "install_snapshot_timeout"),
  },
  {
    reason: "A node waits for a leader without a timeout; `/v1/ready` reports why it is not ready.",
    keys: qualifyRaftKeys("wait_leader_timeout"),
  },
  {
    reason: "Logs are not shipped to object storage.",
    keys: ["on", "interval", "stage_name", "level", "params"].map((key) => `log.storage.${key}`),
  },
  {
    reason:
      "Databend has deprecated them. `username` and `password` create no user, and every write is synced.",
    keys: [
      ...["metric_api_address", "username", "password", "key", "value", "prefix", "expire_after"],
      ...qualifyRaftKeys("config_id", "raft_api_host", "no_sync", "sled_tree_prefix"),
      ...qualifyRaftKeys("sled_max_cache_size_mb", "snapshot_db_block_cache_item"),
      "log.file.prefix_filter",
    ],
  },
];

export const IGNORED_KEYS: ReadonlySet<string> = new Set(IGNORED_GROUPS.flatMap((group) => group.keys));

/** Older Databend releases read an environment variable for each setting, and some manifests still set them. */
export function findIgnoredVariables(environment: NodeJS.ProcessEnv): string[] {
  const names = [...SETTINGS].filter(([, { traits }]) => !traits.secret).map(([key]) => getKeyName(key));
  return Object.keys(environment).filter((variable) =>
    names.includes(/^(?:METASRV|KVSRV)_(.+)/.exec(variable)?.[1]?.toLowerCase() ?? ""),
  );
}
