import { hasCode, type MetaError } from "../../common/errors.ts";
import { readRecords } from "../../kv/offline-rows.ts";
import type { Row } from "../../kv/mvcc/row-store.ts";
import { verifyRowChecksum } from "../../kv/mvcc/row-format.ts";
import { parseRecordRowKey, TABLE } from "../../kv/tables/row-keys.ts";
import type { Snapshot } from "../../node/interfaces/disk.ts";
import { quoteKey } from "../../protocol/key.ts";
import type { KeyedRecord } from "../../protocol/results.ts";
import { corruptionError } from "../../storage/errors.ts";

/** Yields the live records in key order. Reports and skips a corrupt row; reports a corrupt stream and stops. */
export async function* salvageRecords(
  snapshot: Snapshot,
  onCorruption: (error: MetaError) => void,
): AsyncGenerator<KeyedRecord[], void> {
  function isIntact([key, row]: Row): boolean {
    try {
      verifyRowChecksum(key, row);
      return true;
    } catch {
      const name = quoteKey(parseRecordRowKey(key));
      const description = key.startsWith(TABLE.records) ? `the record at or near ${name}` : "an internal row";
      onCorruption(corruptionError(`${description} fails its checksum`));
      return false;
    }
  }

  async function* readIntactRows(): AsyncGenerator<Row[]> {
    for await (const rows of snapshot.rows) yield rows.filter(isIntact);
  }

  try {
    yield* (await readRecords(readIntactRows())).records;
  } catch (error) {
    if (!hasCode(error, "DATA_DAMAGED")) throw error;
    onCorruption(error);
  }
}
