import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import {
  createCheckpoint,
  listFilesRecursively,
  openDirectory,
  openWithLog,
  createRows,
  readAllRows,
} from "./fixtures.ts";
import { createSnapshot, createTemporaryDirectory } from "./fixtures.ts";

test("rows with any key are kept in byte order, and the store's internal records are not visible", async () => {
  const directory = createTemporaryDirectory();
  const disk = await openWithLog(directory);
  const keys = ["", "\0", "h", "m\x01", "r".repeat(255), "r".repeat(256), "\x80", "\xff\xff"];
  await disk.state.write(
    createRows(Object.fromEntries([...keys, "gone"].map((key) => [key, "v"]))),
    createCheckpoint(1),
  );
  await disk.state.write([["gone", undefined]], createCheckpoint(2));
  await disk.close();

  const { state } = await openDirectory(directory);
  expect(state.checkpoint).toEqual(createCheckpoint(2));
  expect(Object.keys(await readAllRows(state.snapshot()))).toEqual(keys);
  expect([...keys, "gone"].map((key) => state.get(key)?.toString())).toEqual([
    ...keys.map(() => "v"),
    undefined,
  ]);
});

test("views and snapshots are point-in-time consistent, also when taken during a write", async () => {
  const { state } = await openWithLog();
  await state.write(createRows({ a: "old", b: "old", c: "old" }), createCheckpoint(1));
  let view, snapshot;
  function* generateChanges() {
    yield* createRows({ a: "new", b: undefined });
    [view, snapshot] = [state.openView(), state.snapshot()];
  }
  await state.write(generateChanges(), createCheckpoint(2));

  expect(view.get("a").toString()).toBe("old");
  expect((await Array.fromAsync(view.scan("b", "c"))).flat()).toEqual(createRows({ b: "old" }));
  expect(snapshot.checkpoint).toEqual(createCheckpoint(1));
  expect(await readAllRows(snapshot)).toEqual({ a: "old", b: "old", c: "old" });
  expect(await readAllRows(state.snapshot())).toEqual({ a: "new", c: "old" });
});

test("closing a view, even twice, leaves views of the same snapshot open, and a new view sees later writes", async () => {
  const { state } = await openWithLog();
  await state.write(createRows({ a: "old" }), createCheckpoint(1));
  const [first, second] = [state.openView(), state.openView()];
  await state.write(createRows({ a: "new" }), createCheckpoint(2));

  await first.close();
  await first.close();

  expect([second, state.openView()].map((view) => view.get("a").toString())).toEqual(["old", "new"]);
});

test("a large write yields to the event loop", async () => {
  const { state } = await openWithLog();
  let hasYielded = false;
  function* generateChanges() {
    setImmediate(() => (hasYielded = true));
    for (let n = 0; n < 10_000; n++) yield [`key ${n}`, Buffer.from(String(hasYielded))];
  }
  await state.write(generateChanges(), createCheckpoint(1));
  expect(state.get("key 9999").toString()).toBe("true");
});

test("an install switches all reads atomically, and views of the old state become unavailable", async () => {
  const { state } = await openWithLog();
  await state.write(createRows({ old: "1" }), createCheckpoint(1));
  const view = state.openView();
  const stagedSnapshot = await state.stage(createSnapshot(createCheckpoint(20), createRows({ new: "2" })));
  expect(await readAllRows(state.snapshot())).toEqual({ old: "1" });

  await stagedSnapshot.install();
  expect([state.checkpoint, await readAllRows(state.snapshot())]).toEqual([
    createCheckpoint(20),
    { new: "2" },
  ]);
  expect(() => view.get("old")).toThrow(expect.objectContaining({ code: "UNAVAILABLE" }));
  await expect(Array.fromAsync(view.scan("a", "z"))).rejects.toMatchObject({ code: "UNAVAILABLE" });
  await view.close();
});

test("a staged snapshot that fails or is discarded leaves no files", async () => {
  const directory = createTemporaryDirectory();
  const { state } = await openWithLog(directory);
  async function* generateFailingRows() {
    yield createRows({ a: "1" });
    throw new Error("connection lost");
  }
  await expect(
    state.stage({ checkpoint: createCheckpoint(20), rows: generateFailingRows() }),
  ).rejects.toThrow(/^connection/);
  await (await state.stage(createSnapshot(createCheckpoint(20), createRows({ a: "1" })))).discard();
  expect(readdirSync(join(directory, "v1/state"))).toEqual(["1", "generation"]);
  await state.write(createRows({ b: "2" }), createCheckpoint(1));
});

/** Opens a state with 20 MB in its tables. */
async function openPopulatedState() {
  const directory = createTemporaryDirectory();
  const { state } = await openWithLog(directory);
  const keys = Array.from({ length: 200 }, (_, n) => `key ${n}`);
  const writeAllKeys = (value, index) =>
    state.write(
      keys.map((key) => [key, value]),
      createCheckpoint(index),
    );
  await writeAllKeys(Buffer.alloc(100_000), 1);
  const getUsedBytes = (suffix = "") =>
    listFilesRecursively(join(directory, "v1/state"))
      .filter((path) => path.endsWith(suffix))
      .reduce((sum, path) => sum + statSync(path).size, 0);
  await vi.waitFor(() => expect(getUsedBytes(".log")).toBeLessThan(1e6), { timeout: 60_000 });
  return {
    state,
    deleteAll: () => writeAllKeys(undefined, 2),
    waitUntilSpaceReclaimed: () =>
      vi.waitFor(() => expect(getUsedBytes()).toBeLessThan(1e6), { timeout: 60_000 }),
  };
}

test("the disk space of deleted rows is reclaimed without a further write", async () => {
  const { deleteAll, waitUntilSpaceReclaimed } = await openPopulatedState();
  await deleteAll();
  await waitUntilSpaceReclaimed();
});

test.each(["openView", "snapshot"])(
  "the disk space of deleted rows that %s() pins is reclaimed once its result is closed",
  async (kind) => {
    const { state, deleteAll, waitUntilSpaceReclaimed } = await openPopulatedState();
    const olderReader = state[kind]();
    await deleteAll();
    const newerReader = state[kind]();
    // Gives a premature compaction time to start.
    await setTimeout(500);
    await olderReader.close();
    await waitUntilSpaceReclaimed();
    await newerReader.close();
  },
);

test("a reader that pins only a few deleted rows does not delay compaction", async () => {
  const { state, deleteAll, waitUntilSpaceReclaimed } = await openPopulatedState();
  const olderReader = state.openView();
  await deleteAll();
  await state.write(createRows({ small: "1" }), createCheckpoint(3));
  const newerReader = state.openView();
  await state.write([["small", undefined]], createCheckpoint(4));
  await olderReader.close();
  await waitUntilSpaceReclaimed();
  await newerReader.close();
});

test("tables that a scan pinned during a compaction are deleted when the scan ends", async () => {
  const { state, deleteAll, waitUntilSpaceReclaimed } = await openPopulatedState();
  const olderReader = state.openView();
  await deleteAll();
  await state.write(createRows({ kept: "1" }), createCheckpoint(3));
  const newerReader = state.snapshot();
  const batches = newerReader.rows[Symbol.asyncIterator]();
  await batches.next();
  await olderReader.close();
  // Gives the compaction time to finish before the scan ends.
  await setTimeout(1000);
  await batches.return();
  await newerReader.close();
  await waitUntilSpaceReclaimed();
});
