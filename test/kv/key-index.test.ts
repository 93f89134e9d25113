import { expect, test } from "vitest";
import { ABSENT, hashKey, KeyIndex } from "../../src/kv/mvcc/key-index.ts";
import { NO_ROW, VersionArena } from "../../src/kv/mvcc/version-arena.ts";

function createIndex() {
  const arena = new VersionArena();
  const index = new KeyIndex(arena);
  const addKey = (key: string, hash: number, rowLength = NO_ROW) => {
    const handle = arena.add(key, rowLength, -1);
    index.set(key, hash, handle);
    return handle;
  };
  return { arena, index, addKey };
}

const KEYS = ["", "\0", "\0\0", "\xff", ...Array.from({ length: 300 }, (_, number) => `k${number}`)];

test.each([
  ["differ", (key: string) => hashKey(key, 7)],
  ["are all zero, like an empty slot's", () => 0],
  ["all map to the last slot", () => -1],
])("every key keeps its latest version as the table grows, when the hashes %s", (_description, hash) => {
  const { index, addKey } = createIndex();
  const firstHandles = KEYS.map((key) => addKey(key, hash(key)));
  expect(KEYS.map((key) => index.get(key, hash(key)))).toEqual(firstHandles);

  const latestHandles = KEYS.map((key) => addKey(key, hash(key)));

  expect(KEYS.map((key) => index.get(key, hash(key)))).toEqual(latestHandles);
  expect([...index.iterateHandles("all")].sort((a, b) => a - b)).toEqual(latestHandles);
  expect(index.get("k", hash("k"))).toBe(ABSENT);
});

test("the index stores every handle up to the arena's maximum", () => {
  const index = new KeyIndex({ hasKey: () => true });

  for (const handle of [0, 2 ** 31 - 1, 2 ** 31, 2 ** 32 - 2]) {
    index.set("k", 1, handle);
    expect(index.get("k", 1)).toBe(handle);
  }
});

test("rows of any size do not overlap, and a new handle is never below an earlier endHandle", () => {
  const { arena, index, addKey } = createIndex();
  const chunk = 256 * 1024;
  const lengths = [0, 5000, 1, chunk - 18, 0, chunk, 3, 3 * chunk, 3 * chunk, 0];

  lengths.forEach((length, rowIndex) => {
    const endHandle = arena.endHandle;
    const handle = addKey(`k${rowIndex}`, rowIndex, length);
    arena.getRow(handle, length).fill(rowIndex);
    expect(handle).toBeGreaterThanOrEqual(endHandle);
    expect(handle).toBeLessThan(arena.endHandle);
  });

  lengths.forEach((length, rowIndex) => {
    expect(
      arena.getRow(index.get(`k${rowIndex}`, rowIndex), length).equals(Buffer.alloc(length, rowIndex)),
    ).toBe(true);
  });
});
