import { beforeEach, expect, test } from "vitest";
import { MAX_UINT64 } from "../../src/protocol/limits.ts";
import { formatChanges, get, key, TestStateMachine, generateNumbered, put, START_MS } from "./harness.ts";

let machine: TestStateMachine;
beforeEach(async () => void (machine = await TestStateMachine.open()));

const getTimeAfterStart = (offsetMs) => BigInt(START_MS + offsetMs);

test("a record is live at its expiry time, and an empty entry after that time deletes it", async () => {
  await machine.runOperations(put("a", "v", { ttlMs: 10n, expireAt: 1n }));
  expect(machine.state.get(key("a")).expireAt).toBe(getTimeAfterStart(10));
  expect(machine.state.getNextExpiry()).toEqual({ timeMs: START_MS + 11, leaseClockMs: Infinity });
  machine.advanceClocks(10);
  await machine.applyEntry();
  expect(machine.getText("a")).toBe("v");
  machine.advanceClocks(1);
  await machine.applyEntry();
  expect([formatChanges(machine.changes), machine.state.getNextExpiry().timeMs]).toEqual([["-a"], Infinity]);
});

test("expireAt is stored as sent, is in seconds up to 1e11, and saturates", async () => {
  await machine.runOperations(
    put("seconds", "v", { expireAt: 1_800_000_002n }),
    put("far", "v", { expireAt: 100_000_000_000n }),
  );
  await machine.runOperations(
    put("past", "v", { expireAt: 100_000_000_001n }),
    put("max", "v", { ttlMs: MAX_UINT64 }),
  );
  await machine.reopen();
  expect(["seconds", "far", "past", "max"].map((name) => machine.state.get(key(name))?.expireAt)).toEqual([
    1_800_000_002n,
    100_000_000_000n,
    undefined,
    MAX_UINT64,
  ]);
  expect(machine.state.getNextExpiry().timeMs).toBe(START_MS + 2001);
});

test("a put that is already expired consumes a seq and deletes the old record", async () => {
  await machine.runOperations(put("a"));
  const results = await machine.runOperations(
    put("a", "v", { expireAt: getTimeAfterStart(-1) }),
    put("b", "v", { expireAt: getTimeAfterStart(-1) }),
  );
  expect(results.map(({ previous, current }) => [previous?.seq, current])).toEqual([
    [1, undefined],
    [undefined, undefined],
  ]);
  expect([formatChanges(machine.changes), machine.state.getSummary().lastSeq]).toEqual([["-a"], 3]);
});

test("records expire by time and then seq, before the entry's commands", async () => {
  await machine.runOperations(
    put("c", "v", { ttlMs: 2n }),
    put("b", "v", { ttlMs: 2n }),
    put("d", "v", { ttlMs: 1n }),
  );
  await machine.runOperations(put("kept", "v", { ttlMs: 1n }), put("kept"));
  machine.advanceClocks(5);
  await machine.runOperations(put("a"));
  expect(formatChanges(machine.changes)).toEqual(["-d", "-c", "-b", "+a"]);
});

test("many expired records are hidden immediately and deleted incrementally, identically with and without restarts", async () => {
  const names = generateNumbered(30_000, (number) => number);
  const restartingMachine = await TestStateMachine.open();
  const histories = [];
  for (const target of [machine, restartingMachine]) {
    await target.runOperations(
      ...names.map((name, n) => put(name, "v", { ttlMs: BigInt(names.length - n) })),
    );
    target.advanceClocks(names.length + 1);
    const [found, created] = await target.runOperations(get("000001"), put("000000", "new", { ifSeq: 0n }));
    expect([found.record, created.applied, created.previous]).toEqual([undefined, true, undefined]);
    expect(formatChanges(target.changes).slice(-2)).toEqual(["-000000", "+000000"]);
    expect([target.getText("000001"), await target.listKeys()]).toEqual([undefined, ["000000"]]);
    const history = [formatChanges(target.changes).slice(0, -2)];
    const digests = [];
    while (target.state.getNextExpiry().timeMs <= target.timestamps.timeMs) {
      if (target === restartingMachine && history.length % 5 === 1) await target.reopen();
      history.push(formatChanges((await target.applyEntry()).changes));
      digests.push(target.state.computeDigest());
    }
    expect(history.length).toBeGreaterThan(5);
    expect(history.flat()).toEqual(
      names
        .slice(1)
        .map((name) => `-${name}`)
        .reverse(),
    );
    expect(target.state.getSummary()).toMatchObject({ keyCount: 1, expiringKeyCount: 0 });
    histories.push(digests);
  }
  expect(histories[1]).toEqual(histories[0]);
});
