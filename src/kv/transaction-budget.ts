import { LIMITS } from "../protocol/limits.ts";
import type { KvRecord } from "../protocol/results.ts";
import { checkStateLimit } from "./command-errors.ts";
import type { RecordLookup } from "./tables/records.ts";

/** The cost of starting a scan, expressed as the number of bytes that take equally long to process. */
const SCAN_COST_BYTES = 16 * 1024;
/** Divides the cost of a record that is only counted, because such a record is not retained in memory. */
const COUNT_COST_DIVISOR = 16;

/**
 * One transaction's usage of the limits that depend on stored data. Usage is a function of the state only, never of the
 * cache contents, so every member rejects the same transactions.
 */
export class TransactionBudget {
  accessedBytes = 0;
  resultBytes = 0;

  chargeRecord(lookup: RecordLookup): RecordLookup {
    if (lookup.row !== undefined) this.#chargeAccessedBytes(computeRecordCost(lookup));
    return lookup;
  }

  chargeScan(): void {
    this.#chargeAccessedBytes(SCAN_COST_BYTES);
  }

  chargeCountedRecord(lookup: RecordLookup): void {
    this.#chargeAccessedBytes(computeRecordCost(lookup) / COUNT_COST_DIVISOR);
  }

  chargeReturnedRecord(record: KvRecord | undefined): KvRecord | undefined {
    if (record !== undefined) this.chargeResultBytes(record.value.length);
    return record;
  }

  chargeResultBytes(bytes: number): void {
    checkStateLimit((this.resultBytes += bytes), "resultBytes");
  }

  #chargeAccessedBytes(bytes: number): void {
    checkStateLimit(Math.ceil((this.accessedBytes += bytes)), "accessedBytes");
  }
}

export function computeRecordCost({ key, stored }: RecordLookup): number {
  return key.length + (stored?.value.length ?? 0) + LIMITS.recordOverheadBytes;
}
