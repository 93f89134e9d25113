import { hasCode, type MetaError } from "../../common/errors.ts";
import type { StoredLog } from "../../node/interfaces/disk.ts";
import type { LogId } from "../../raft/entry.ts";
import { logIdCodec } from "../../raft/membership-codec.ts";
import type { Membership } from "../../raft/membership.ts";
import { corruptionError } from "../errors.ts";
import { toReadError, scanInBatches, type Database } from "../leveldb/database.ts";
import { LogMetadata } from "./log-metadata.ts";
import { ABOVE_LOG_KEYS, decodeLogRecord, decodeLogKey, encodeLogKey, PURGED_KEY } from "./log-records.ts";
import type { LogRecord } from "./log-records.ts";
import { decodeAndVerify } from "../checksummed-json.ts";

export interface ScannedLog {
  readonly metadata: LogMetadata;
  readonly stored: StoredLog;
}

export function readPurged(database: Database): LogId {
  try {
    return decodeAndVerify(logIdCodec, database.getSync(PURGED_KEY), "the purged log id record");
  } catch (error) {
    throw toReadError(database.location, error);
  }
}

/** Yields the intact records from index `from`, in batches. Reports and skips each gap and corrupt record. */
export async function* readLogRecords(
  database: Database,
  from: number,
  onCorruption: (error: MetaError) => void,
): AsyncGenerator<LogRecord[], void> {
  let expectedIndex = from;
  for await (const batch of scanInBatches(database, { gte: encodeLogKey(from), lt: ABOVE_LOG_KEYS })) {
    const records: LogRecord[] = [];
    for (const [key, value] of batch) {
      try {
        const record = decodeLogRecord(key, value);
        const index = decodeLogKey(key);
        if (index > expectedIndex)
          onCorruption(corruptionError(`log entries ${expectedIndex} to ${index - 1} are missing`));
        expectedIndex = record.entry ? index + 1 : index;
        records.push(record);
      } catch (error) {
        if (!hasCode(error, "DATA_DAMAGED")) throw error;
        onCorruption(error);
        expectedIndex++;
      }
    }
    yield records;
  }
}

/** Reads and checks every entry. Throws DATA_DAMAGED. */
export async function scanLog(database: Database): Promise<ScannedLog> {
  const purged = readPurged(database);
  const metadata = new LogMetadata(purged);
  const memberships: Membership[] = [];
  let commit = purged.index;
  const throwError = (error: MetaError) => {
    throw error;
  };
  for await (const records of readLogRecords(database, purged.index + 1, throwError)) {
    for (const record of records) {
      commit = Math.max(commit, record.commit);
      if (record.entry) metadata.add(record.entry);
      if (record.entry?.membership) memberships.push(record.entry.membership);
    }
  }
  const { lastIndex } = metadata;
  if (commit > lastIndex)
    throw corruptionError(`the log ends at entry ${lastIndex}, but ${commit} was committed`);
  return {
    metadata,
    stored: { purged, lastIndex, termStarts: [...metadata.termStarts], memberships, commit },
  };
}
