import { spawnSync } from "node:child_process";
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import {
  compactAll,
  createDatabase,
  flushMemtable,
  scanInBatches,
  SYNC,
} from "../../src/storage/leveldb/database.ts";
import { RollbackOpener } from "../../src/storage/leveldb/rollback-opener.ts";
import { ReadOnlyOpener } from "../../src/offline/salvage/read-only-opener.ts";
import { STATE_TUNING } from "../../src/storage/state/state-records.ts";
import { WriteQueue } from "../../src/storage/write-queue.ts";
import { copyDirectory, editFile, findNewestFile, createTemporaryDirectory } from "./fixtures.ts";

const toBytes = (text) => Buffer.from(text);

/** Writes one table per object. The key ranges overlap, so each table is one level above the previous table. */
async function createDatabaseWithTables(...tables) {
  const database = await createDatabase(createTemporaryDirectory(), STATE_TUNING);
  onTestFinished(() => database.close());
  for (const table of tables) {
    for (const [key, value] of Object.entries(table)) await database.put(toBytes(key), toBytes(value), SYNC);
    await flushMemtable(database);
  }
  return database;
}

function openSalvaged(directory) {
  const opener = new ReadOnlyOpener({
    scratchDirectory: createTemporaryDirectory(),
    isLive: false,
    onCorruption() {},
  });
  onTestFinished(() => opener.close());
  return opener.open(directory, STATE_TUNING);
}

test("a salvaged store returns a key's latest value, also when an older one is in a later table", async () => {
  const database = await createDatabaseWithTables({ a: "1", m: "1" }, { a: "2", m: "2" }, { m: "3" });
  await database.compactRange(toBytes("a"), toBytes("a"));
  await database.close();
  rmSync(join(database.location, "CURRENT"));
  expect((await openSalvaged(database.location)).getSync(toBytes("m")).toString()).toBe("3");
});

test("salvage tolerates a corrupt byte at any offset of a block and keeps the other blocks", async () => {
  const blockSizedValue = "x".repeat(STATE_TUNING.blockSize);
  const database = await createDatabaseWithTables(
    { a: "1", z: "1" },
    { b: blockSizedValue, k1: "1", k2: "1", m: blockSizedValue, y: "1" },
  );
  await database.close();
  const table = findNewestFile(database.location, /\.ldb$/);
  const startOffset = readFileSync(table).indexOf("k1") - 3;
  for (let offset = startOffset; offset < startOffset + 40; offset++) {
    const copy = copyDirectory(database.location);
    editFile(findNewestFile(copy, /\.ldb$/), (content) => void (content[offset] ^= 0x14));
    const store = await openSalvaged(copy);
    expect(
      ["a", "b", "y", "z"].map((key) => store.getSync(toBytes(key))?.length),
      `byte ${offset}`,
    ).toEqual([1, blockSizedValue.length, 1, 1]);
    await store.close();
  }
});

test("after a compaction aborts the process on a corrupt key, the next open checks every table", async () => {
  const database = await createDatabaseWithTables({ aaa: "1", ccc: "1" }, { aaa: "2", bbb: "2", ccc: "2" });
  await database.close();
  editFile(
    findNewestFile(database.location, /\.ldb$/),
    (table) => void table.write("z", table.indexOf("bbb")),
  );
  const openerWithoutDataCheck = new RollbackOpener(0);
  await openerWithoutDataCheck.open(database.location, STATE_TUNING);
  await openerWithoutDataCheck.discardOriginalFiles();
  await openerWithoutDataCheck.close();

  const compactionScript = `const store = new (require("classic-level").ClassicLevel)(process.argv[1]);
    store.open().then(() => store.compactRange("a", "z"));`;
  const result = spawnSync("sh", [
    "-c",
    'ulimit -c 0; exec "$@"',
    "sh",
    process.execPath,
    "-e",
    compactionScript,
    database.location,
  ]);
  expect(result.signal).toBe("SIGABRT");
  await expect(new RollbackOpener(0).open(database.location, STATE_TUNING)).rejects.toThrow(
    /damaged in the block/,
  );
});

test("a write that fails because a compaction read a corrupt table reports DATA_DAMAGED", async () => {
  const database = await createDatabaseWithTables({ a: "first" }, { a: "second" });
  editFile(findNewestFile(database.location, /\.ldb$/), (table) => table.fill(0xff, 0, 30));
  await compactAll(database);
  const pendingWrite = new WriteQueue(database.location).run(() =>
    database.put(toBytes("b"), toBytes("1"), SYNC),
  );
  await expect(pendingWrite).rejects.toMatchObject({ code: "DATA_DAMAGED" });
});

test("concurrent scans leave most of the thread pool available for log writes", async () => {
  let [activeCount, maxActiveCount] = [0, 0];
  async function nextv() {
    maxActiveCount = Math.max(maxActiveCount, ++activeCount);
    await setImmediate();
    activeCount--;
    return [];
  }
  const database = { iterator: () => ({ nextv, close: async () => {} }) };
  await Promise.all(Array.from({ length: 100 }, () => Array.fromAsync(scanInBatches(database, {}))));
  expect(maxActiveCount).toBe(4);
});
