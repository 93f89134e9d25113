import type { IncrementCall, WatchObservation } from "../history.ts";

/**
 * Each increment must appear as its receipt followed by the next total. A resync is followed by all receipts so far and
 * then their total, which is key order. Returns the first violation.
 */
export function checkWatch(
  observations: readonly WatchObservation[],
  increments: readonly IncrementCall[],
  finalTotal: number,
): string[] {
  const totalsByReceipt = new Map(
    increments.flatMap(({ request, outcome }) =>
      outcome.kind === "completed" ? [[request, outcome.result]] : [],
    ),
  );
  const receipts = new Set<string>();
  let total = 0;
  let isResyncing = false;

  for (const observation of observations) {
    if (observation.kind === "resync") {
      receipts.clear();
      isResyncing = true;
    } else if (observation.kind === "receipt") {
      const { key } = observation;
      if (receipts.has(key)) return [`${key} was received twice`];
      receipts.add(key);
      const expectedTotal = totalsByReceipt.get(key) ?? total + 1;
      if (!isResyncing && expectedTotal !== total + 1)
        return [`increment ${expectedTotal} was received after increment ${total}`];
    } else {
      const isInOrder = isResyncing ? observation.total >= total : observation.total === total + 1;
      if (!isInOrder) return [`the total ${observation.total} was received after ${total}`];
      total = observation.total;
      if (total !== receipts.size) return [`the total ${total} was received after ${receipts.size} receipts`];
      isResyncing = false;
    }
  }
  return total < finalTotal ? [`the events stopped at ${total} of ${finalTotal}`] : [];
}
