import type { BoundedList } from "./console/wire.ts";

/** The maximum number of rows in an admin listing. */
export const MAX_ROWS = 1000;

const MAX_TEXT_LENGTH = 512;

/** Maps `source` to at most `MAX_ROWS` items, then stops iterating. Skips items that `mapItem` maps to undefined. */
export function collectBoundedList<Source, Item>(
  source: Iterable<Source>,
  mapItem: (item: Source) => Item | undefined,
): BoundedList<Item> {
  const items: Item[] = [];
  for (const item of source) {
    const mapped = mapItem(item);
    if (mapped === undefined) continue;
    if (items.length === MAX_ROWS) return { items, truncated: true };
    items.push(mapped);
  }
  return { items, truncated: false };
}

export function truncateText(text: string): string {
  return text.length > MAX_TEXT_LENGTH ? `${text.slice(0, MAX_TEXT_LENGTH).toWellFormed()}...` : text;
}
