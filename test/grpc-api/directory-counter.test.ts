import * as fc from "fast-check";
import { expect, test } from "vitest";
import { DirectoryCounter } from "../../src/grpc-api/meta-service/directory-counter.ts";

function countDirectories(keys, depth?) {
  const counter = new DirectoryCounter(depth);
  return [...keys.flatMap((key) => counter.add(key)), ...counter.finish()].map(({ prefix, count }) => [
    prefix,
    count,
  ]);
}

test("child directories are listed before their parents, and the total is listed last", () => {
  expect(countDirectories(["a/b/1", "a/b/2", "a/c", "z"])).toEqual([
    ["a/b", 2],
    ["a", 3],
    ["", 4],
  ]);
});

test("each directory within the depth appears once, with the number of keys beneath it", async () => {
  const keySets = fc.uniqueArray(fc.string({ unit: fc.constantFrom("a", "-", "0", "/"), maxLength: 6 }));
  await fc.assert(
    fc.property(keySets, fc.nat(4), (keys, depth) => {
      const counts = new Map();
      for (const parts of keys.map((key) => key.split("/"))) {
        for (let length = 1; length < parts.length && length <= depth; length++) {
          const directory = parts.slice(0, length).join("/");
          counts.set(directory, (counts.get(directory) ?? 0) + 1);
        }
      }
      const lines = countDirectories(keys.toSorted(), depth);
      expect(lines.pop()).toEqual(["", keys.length]);
      expect(lines.toSorted()).toEqual([...counts].toSorted());
    }),
    { seed: 1, numRuns: 500 },
  );
});
