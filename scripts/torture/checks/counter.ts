import type { Counter, IncrementCall } from "../history.ts";

/**
 * `receipts` identifies the applied increments, so `total` can be checked exactly even if some outcomes are unknown.
 */
export function checkCounter(increments: readonly IncrementCall[], { total, receipts }: Counter): string[] {
  const violations: string[] = [];
  if (total !== receipts.length) violations.push(`${receipts.length} increments made the counter ${total}`);

  const storedReceipts = new Set(receipts);
  const completedCalls: (IncrementCall & { value: number })[] = [];
  for (const call of increments) {
    const { request, outcome } = call;
    if (outcome.kind === "rejected" && storedReceipts.has(request))
      violations.push(`the rejected increment ${request} was applied: ${outcome.error}`);
    if (outcome.kind !== "completed") continue;
    if (!storedReceipts.has(request)) violations.push(`the acknowledged increment ${request} is lost`);
    completedCalls.push({ ...call, value: outcome.result });
  }

  let previousValue = 0;
  let latestStartMs = -Infinity;
  for (const { request, value, startMs, endMs } of completedCalls.sort((a, b) => a.value - b.value)) {
    if (value === previousValue || value > total)
      violations.push(`the increment ${request} cannot have given ${value}`);
    if (endMs < latestStartMs) violations.push(`an increment that began after ${request} got a lower value`);
    previousValue = value;
    latestStartMs = Math.max(latestStartMs, startMs);
  }
  return violations;
}
