// Databend's own query engine, with its own meta client, against three nodes.
import { join } from "node:path";
import { expect, test } from "vitest";
import { times } from "../support/client.ts";
import { type ProcessCluster, startCluster, waitUntil } from "../support/cluster.ts";
import { QueryEngine } from "../support/engine/query-engine.ts";

function startEngine({ endpoints, directory }: ProcessCluster): Promise<QueryEngine> {
  return QueryEngine.start({ endpoints, directory: join(directory, "engine") });
}

async function selectIds(engine: QueryEngine): Promise<number[]> {
  return (await engine.query("SELECT id FROM t ORDER BY id")).flat();
}

/** Inserts the ids `firstId`, `firstId + 1` and so on into `t`, with a SELECT after each, until `stop` is called. */
function startInsertLoop(engine: QueryEngine, firstId = 0) {
  const report = { insertedIds: [], failedIds: [], errors: [] };
  let isRunning = true;
  const insertLoop = (async () => {
    for (let id = firstId; isRunning; id++) {
      const outcomes = await engine.tryStatements([`INSERT INTO t VALUES (${id})`, "SELECT count(*) FROM t"]);
      (outcomes[0].error === undefined ? report.insertedIds : report.failedIds).push(id);
      report.errors.push(...outcomes.flatMap(({ error }) => error ?? []));
    }
    return report;
  })();
  return {
    waitForInserts(count: number) {
      const targetCount = report.insertedIds.length + count;
      return Promise.race([
        insertLoop,
        waitUntil(`${count} inserts`, () => report.insertedIds.length >= targetCount),
      ]);
    },
    stop() {
      isRunning = false;
      return insertLoop;
    },
  };
}

test("databases, tables and views are created, changed, dropped and restored", async () => {
  const cluster = await startCluster();
  await using engine = await startEngine(cluster);
  await using otherEngine = await startEngine(cluster);

  await engine.query(
    "CREATE DATABASE d",
    "CREATE TABLE d.t (a INT, b STRING)",
    "INSERT INTO d.t VALUES (1, 'x'), (2, 'y')",
    "RENAME TABLE d.t TO d.u",
    "ALTER TABLE d.u ADD COLUMN c INT",
    "UPDATE d.u SET c = 7 WHERE a = 1",
    "DELETE FROM d.u WHERE a = 2",
    "CREATE VIEW d.v AS SELECT b, c FROM d.u",
    `CREATE TABLE d.wide (${times(300, (index) => `column_${index} STRING`)})`,
  );
  expect(await otherEngine.query("SELECT * FROM d.v")).toEqual([["x", 7]]);
  expect(await otherEngine.query("DESC d.wide")).toHaveLength(300);

  await engine.query("DROP TABLE d.u");
  await expect(otherEngine.query("SELECT * FROM d.u")).rejects.toThrow(/UnknownTable/);
  expect(await otherEngine.query("UNDROP TABLE d.u", "SELECT * FROM d.u")).toEqual([[1, "x", 7]]);
  await expect(engine.query("CREATE TABLE d.u (a INT)")).rejects.toThrow(/TableAlreadyExists/);
  await engine.query("DROP DATABASE d");
  expect((await otherEngine.query("SHOW DATABASES")).flat()).not.toContain("d");
});

test("users, roles, sequences and transactions are shared between processes", async () => {
  const cluster = await startCluster();
  await using engine = await startEngine(cluster);
  await using otherEngine = await startEngine(cluster);

  await engine.query(
    "CREATE USER analyst IDENTIFIED BY 'secret'",
    "CREATE ROLE reader",
    "GRANT ROLE reader TO analyst",
  );
  expect(await otherEngine.query("SELECT name, roles FROM system.users")).toEqual([["analyst", "reader"]]);
  await otherEngine.query("DROP USER analyst");
  expect(await engine.query("SELECT name FROM system.users")).toEqual([]);

  await engine.query("CREATE SEQUENCE s");
  const takeSequenceValues = async (session) =>
    (await session.runStatements(times(20, () => "SELECT nextval(s)"))).map(({ rows }) => rows[0][0]);
  expect(
    new Set((await Promise.all([takeSequenceValues(engine), takeSequenceValues(otherEngine)])).flat()).size,
  ).toBe(40);

  await engine.query("CREATE TABLE t (id INT)", "BEGIN", "INSERT INTO t VALUES (1)", "ROLLBACK");
  await engine.query("BEGIN", "INSERT INTO t VALUES (2)", "INSERT INTO t VALUES (3)");
  expect(await selectIds(otherEngine)).toEqual([]);
  await engine.query("COMMIT");
  expect(await selectIds(otherEngine)).toEqual([2, 3]);
});

test("two processes insert into one table concurrently, and every row is stored exactly once", async () => {
  const cluster = await startCluster();
  await using engine = await startEngine(cluster);
  await using otherEngine = await startEngine(cluster);
  await engine.query("CREATE TABLE t (id INT)");

  await Promise.all(
    [engine, otherEngine].map((session, parity) =>
      session.runStatements(times(60, (index) => `INSERT INTO t VALUES (${2 * index + parity})`)),
    ),
  );

  expect(await selectIds(engine)).toEqual(times(120, (id) => id));
});

test("5,000 consecutive statements succeed", async () => {
  await using engine = await startEngine(await startCluster());
  const statements = times(1000, (index) => [
    `CREATE TABLE t${index} (id INT)`,
    `INSERT INTO t${index} VALUES (${index})`,
    `SELECT id FROM t${index}`,
    `RENAME TABLE t${index} TO u${index}`,
    `DROP TABLE u${index}`,
  ]).flat();

  const outcomes = await engine.runStatements(statements);

  expect(outcomes.filter((_, index) => index % 5 === 2).map(({ rows }) => rows[0][0])).toEqual(
    times(1000, (id) => id),
  );
});

test.each(["quorum", "lease"])("two rolling restarts in %s mode cause no SQL error", async (readMode) => {
  const cluster = await startCluster(3, { raft_config: { read_mode: readMode } });
  await using engine = await startEngine(cluster);
  await engine.query("CREATE TABLE t (id INT)");
  const load = startInsertLoop(engine);

  for (const node of [...cluster.nodes, ...cluster.nodes]) {
    await load.waitForInserts(10);
    await node.restart();
  }
  await load.waitForInserts(10);

  const { insertedIds, errors } = await load.stop();
  expect(errors).toEqual([]);
  expect(await selectIds(engine)).toEqual(insertedIds);
});

test("kill -9 of the leader loses and duplicates no row", async () => {
  const cluster = await startCluster();
  await using engine = await startEngine(cluster);
  await using otherEngine = await startEngine(cluster);
  await engine.query("CREATE TABLE t (id INT)");
  const loads = [startInsertLoop(engine), startInsertLoop(otherEngine, 1_000_000)];

  for (let round = 0; round < 5; round++) {
    const leader = await cluster.waitForLeader();
    await Promise.all(loads.map((load) => load.waitForInserts(5)));
    await leader.kill();
    await Promise.all(loads.map((load) => load.waitForInserts(5)));
    await leader.start().waitUntilReady();
  }

  const reports = await Promise.all(loads.map((load) => load.stop()));
  const storedIds = await selectIds(engine);
  // The engine does not retry on a broken connection, and an insert that failed that way may have been committed.
  const failedIds = reports.flatMap((report) => report.failedIds);
  expect(storedIds.filter((id) => !failedIds.includes(id))).toEqual(
    reports.flatMap((report) => report.insertedIds),
  );
  expect(new Set(storedIds).size).toBe(storedIds.length);
});
