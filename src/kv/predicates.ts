import { assertDefined } from "../common/assert.ts";
import type { Branch, Comparison, Predicate } from "../protocol/commands.ts";
import type { TransactionBudget } from "./transaction-budget.ts";
import type { Tables } from "./tables/tables.ts";

type NumberCondition = Extract<Predicate, { given: bigint }>;

/**
 * The key count for each `keysWithPrefix` condition. Counting needs an asynchronous scan, so it precedes evaluation.
 */
export type PrefixCounts = ReadonlyMap<Predicate, number>;

export function evaluatePredicate(
  predicate: Predicate,
  tables: Tables,
  budget: TransactionBudget,
  counts: PrefixCounts,
): boolean {
  switch (predicate.kind) {
    case "all":
      return predicate.children.every((child) => evaluatePredicate(child, tables, budget, counts));
    case "any":
      return (
        predicate.children.length === 0 ||
        predicate.children.some((child) => evaluatePredicate(child, tables, budget, counts))
      );
    case "seq":
      return compareNumber(budget.chargeRecord(tables.records.find(predicate.key)).live?.seq ?? 0, predicate);
    case "keysWithPrefix":
      return compareNumber(
        assertDefined(counts.get(predicate), "the key count of a keysWithPrefix condition"),
        predicate,
      );
    case "value": {
      const { live } = budget.chargeRecord(tables.records.find(predicate.key));
      return (
        live !== undefined && matchesComparison(live.value.compare(predicate.given), predicate.comparison)
      );
    }
    case "holdsLock":
      return tables.locks.isHeld(predicate.key, predicate.token);
  }
}

export function findPrefixConditions(branches: readonly Branch[]): NumberCondition[] {
  const conditions: NumberCondition[] = [];
  for (const { predicate } of branches)
    if (predicate !== undefined) collectPrefixConditions(predicate, conditions);
  return conditions;
}

function collectPrefixConditions(predicate: Predicate, conditions: NumberCondition[]): void {
  if (predicate.kind === "keysWithPrefix") conditions.push(predicate);
  else if ("children" in predicate)
    for (const child of predicate.children) collectPrefixConditions(child, conditions);
}

/** Stops counting at `given + 1`, which determines the result of every comparison operator. */
export async function countKeys(
  { key, given }: NumberCondition,
  tables: Tables,
  budget: TransactionBudget,
): Promise<number> {
  budget.chargeScan();
  let count = 0;
  for await (const lookups of tables.records.scanPrefix(key)) {
    for (const lookup of lookups) {
      budget.chargeCountedRecord(lookup);
      if (lookup.live !== undefined && ++count > given) return count;
    }
  }
  return count;
}

function compareNumber(stored: number, { comparison, given }: NumberCondition): boolean {
  // `Number(given)` rounds above 2^53, but the result still exceeds every stored value.
  return matchesComparison(stored - Number(given), comparison);
}

function matchesComparison(difference: number, comparison: Comparison): boolean {
  switch (comparison) {
    case "eq":
      return difference === 0;
    case "ne":
      return difference !== 0;
    case "lt":
      return difference < 0;
    case "le":
      return difference <= 0;
    case "gt":
      return difference > 0;
    case "ge":
      return difference >= 0;
  }
}
