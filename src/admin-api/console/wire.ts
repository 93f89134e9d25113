// The JSON that the admin port sends and the console reads. Both sides compile against this file.

export interface MemberView {
  readonly id: number;
  readonly role: "voter" | "joining" | "learner";
  readonly leader: boolean;
  readonly weight: number;
  readonly group: string;
  /** The watchdog has temporarily demoted this voter. */
  readonly suspended: boolean;
  readonly raft_address: string;
  readonly client_address: string | null;
  readonly admin_address: string | null;
  readonly alive: boolean;
  /** The member's software version. Null while the member is unreachable. */
  readonly release: string | null;
  /** The time since the last contact. Null if there has been no contact since this node started. */
  readonly silent_ms: number | null;
  readonly applied_index: number | null;
  /** The number of committed entries that the member lacks. Exact on the leader, and an estimate elsewhere. */
  readonly lag: number | null;
}

export interface ClusterView {
  readonly cluster_id: string;
  readonly cluster_version: number;
  readonly epoch: number;
  readonly phase: string;
  readonly role: "leader" | "follower" | "candidate" | "learner";
  readonly term: number;
  readonly leader_id: number | null;
  readonly commit_index: number;
  readonly applied_index: number;
  readonly membership_version: number;
  readonly members: readonly MemberView[];
  readonly failures_tolerated: number;
  readonly watchdog: { readonly mode: string; readonly paused: boolean };
  readonly alarms: readonly { readonly kind: string; readonly message: string }[];
  readonly keys: number;
  readonly data_bytes: number;
  readonly log_bytes: number;
  readonly leases: number;
  readonly locks: number;
  readonly watches: number;
  readonly pending_writes: number;
  readonly disk: { readonly free_bytes: number; readonly total_bytes: number } | null;
}

export interface NodeView {
  readonly id: number;
  readonly version: string;
  readonly uptime_ms: number;
  /** The reason that the node cannot serve requests, or null if it is ready. */
  readonly not_ready: string | null;
  readonly has_users: boolean;
  readonly connections: number;
  readonly log_level: string;
  readonly tracing: readonly string[];
  /** Null while the node starts. */
  readonly cluster: ClusterView | null;
}

/** Covers about one second. Rates are per second; a latency is null if the interval has no observations. */
export interface ActivitySample {
  readonly time_ms: number;
  readonly writes: number;
  readonly reads: number;
  readonly errors: number;
  /** Sequence numbers allocated per second in the whole cluster, through any member. */
  readonly cluster_writes: number | null;
  readonly write_p50_ms: number | null;
  readonly write_p99_ms: number | null;
  readonly read_p99_ms: number | null;
  readonly log_sync_p99_ms: number | null;
  readonly event_loop_delay_p99_ms: number | null;
}

export interface KeyView {
  readonly key: string;
  readonly seq: number;
  readonly size: number;
  readonly expires_at_ms?: number | undefined;
  readonly lease?: number | undefined;
  /** Set only with `values=true`: `value` for UTF-8 text, otherwise `value_base64`. */
  readonly value?: string;
  readonly value_base64?: string;
}

export interface KeyPage {
  /** The log index at which the page was read. */
  readonly index: number;
  /** With `folders=true`, the common prefixes, each ending in `/`. */
  readonly folders: readonly string[];
  readonly keys: readonly KeyView[];
  /** The `from` parameter for the next page; null on the last page. */
  readonly next: string | null;
}

export interface LeaseView {
  readonly lease: number;
  readonly user: string;
  readonly ttl_ms: number;
  /** An estimate, which does not decrease while there is no leader. */
  readonly remaining_ms: number;
}

export interface LockView {
  readonly name: string;
  readonly permits: number;
  readonly held: number;
  /** At most the first 20 holders; `held` is the total. */
  readonly holders: readonly { readonly lease: number; readonly token: number }[];
  readonly waiters: number;
}

export interface BoundedList<Item> {
  readonly items: readonly Item[];
  /** Whether `items` omits further items. */
  readonly truncated: boolean;
}
