import * as fc from "fast-check";
import { expect, test } from "vitest";
import { readKeyPage } from "../../src/admin-api/key-page.ts";
import { keyFromText } from "../../src/protocol/key.ts";

/** A fake `StateView` that yields batches of at most five records, and counts the records in `yieldedCount`. */
function createFakeView(names: string[], value = Buffer.of(1)) {
  const keys = names.map(keyFromText).sort();
  return {
    index: 1,
    yieldedCount: 0,
    async *list({ start, end }, limit) {
      const matchingKeys = keys.filter((key) => key >= start && key < end).slice(0, limit);
      for (let index = 0; index < matchingKeys.length; index += 5) {
        const batch = matchingKeys.slice(index, index + 5);
        this.yieldedCount += batch.length;
        yield batch.map((key) => ({ key, record: { seq: 1, value } }));
      }
    },
  };
}

const FIRST_PAGE = { prefix: "", from: "", limit: 100, groupByCommonPrefix: false, includeValues: false };

test("following `next` returns every key or common prefix under the prefix once", async () => {
  const createKeyArbitrary = (maxLength) =>
    fc.string({ unit: fc.constantFrom("a", "/", "0", ".", "é", "\0", "😀"), maxLength });
  const names = fc.uniqueArray(createKeyArbitrary(4), { maxLength: 60, size: "max" });
  const property = fc.property(
    names,
    createKeyArbitrary(2),
    fc.integer({ min: 1, max: 9 }),
    fc.boolean(),
    async (allKeys, prefix, limit, groupByCommonPrefix) => {
      const listedEntries = [];
      for (let from = ""; from !== null;) {
        const request = {
          prefix: keyFromText(prefix),
          from: keyFromText(from),
          limit,
          groupByCommonPrefix,
          includeValues: false,
        };
        const page = await readKeyPage(createFakeView(allKeys), request);
        expect(page.folders.length + page.keys.length).toBeLessThanOrEqual(limit);
        listedEntries.push(...page.folders, ...page.keys.map(({ key }) => key));
        from = page.next;
      }
      const toExpectedEntry = (key) =>
        groupByCommonPrefix ? prefix + key.slice(prefix.length).replace(/\/.*/s, "/") : key;
      expect(listedEntries.sort()).toEqual(
        [...new Set(allKeys.filter((key) => key.startsWith(prefix)).map(toExpectedEntry))].sort(),
      );
    },
  );
  await fc.assert(property, { seed: 8, numRuns: 300 });
});

test("a common prefix requires one seek, regardless of its key count", async () => {
  const view = createFakeView(Array.from({ length: 30_000 }, (_, index) => `group-${index % 3}/${index}`));
  const page = await readKeyPage(view, { ...FIRST_PAGE, groupByCommonPrefix: true });
  expect(page.folders).toEqual(["group-0/", "group-1/", "group-2/"]);
  // The fake view yields five records per batch, and each common prefix reads one batch.
  expect(view.yieldedCount).toBe(3 * 5);
});

test("large values reduce the number of entries in a page", async () => {
  const page = await readKeyPage(createFakeView([..."abcdef"], Buffer.alloc(2 ** 20)), {
    ...FIRST_PAGE,
    includeValues: true,
  });
  expect([page.keys.length, page.next]).toEqual([2, "c"]);
});
