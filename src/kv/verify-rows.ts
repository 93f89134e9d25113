import type { Row } from "./mvcc/row-store.ts";
import { verifyRowChecksum, createCorruptionError, RowDigest } from "./mvcc/row-format.ts";
import { TABLE } from "./tables/row-keys.ts";
import { EMPTY_SUMMARY, parseSummaryRow, type StoredSummary } from "./tables/summary.ts";

/**
 * Yields all rows of one state, and throws DATA_DAMAGED if a row fails its checksum or is out of order. A missing,
 * stale or extra row is detected only after the last row, so the caller must not trust any row before then.
 */
export async function* verifyRows(chunks: AsyncIterable<Row[]>): AsyncGenerator<Row[], StoredSummary> {
  const rowDigest = new RowDigest();
  let summary = EMPTY_SUMMARY;
  let lastKey = "";
  for await (const chunk of chunks) {
    for (const [key, row] of chunk) {
      verifyRowChecksum(key, row);
      if (key <= lastKey) throw createCorruptionError("the row keys are out of order");
      lastKey = key;
      if (key === TABLE.summary) summary = parseSummaryRow(row);
      else rowDigest.add(row);
    }
    yield chunk;
  }
  if (rowDigest.rowCount !== summary.rowCount) {
    throw createCorruptionError(
      `found ${rowDigest.rowCount} rows, but the summary's row count is ${summary.rowCount}`,
    );
  }
  if (rowDigest.checksumSum !== summary.checksumSum)
    throw createCorruptionError("the sum of the row checksums differs from the sum in the summary");
  return summary;
}

/** Verifies all rows of one state and returns its summary, which is the input of `computeStateDigest`. */
export async function verifyAllRows(chunks: AsyncIterable<Row[]>): Promise<StoredSummary> {
  const verifier = verifyRows(chunks);
  for (;;) {
    const step = await verifier.next();
    if (step.done) return step.value;
  }
}
