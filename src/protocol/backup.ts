// The messages of proto/raftmeta/v1/backup.proto, with 64-bit fields as numbers.

export const BACKUP_PROTO = "raftmeta/v1/backup.proto";
export const BACKUP_SERVICE = "raftmeta.v1.Backup";

export interface BackupRequest {
  includeUncommitted: boolean;
}

/** `BackupStanding` in the proto. */
export interface BackupStatus {
  /** A quorum confirmed that the snapshot has every write acknowledged before the call. */
  confirmed: boolean;
  /** If not `confirmed`, the number of log entries that the member has after the snapshot. */
  uncommitted: number;
}

export interface BackupPart {
  standing?: BackupStatus;
  entry?: { term: number; index: number; payload: Buffer };
  snapshotChunk?: Buffer;
}
