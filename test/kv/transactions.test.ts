import { beforeEach, expect, test } from "vitest";
import { createSingleOperationCommand } from "../../src/protocol/commands.ts";
import { MAX_UINT64 } from "../../src/protocol/limits.ts";
import {
  formatChanges,
  get,
  increment,
  key,
  TestStateMachine,
  put,
  remove,
  deletePrefix,
  START_MS,
  transaction,
} from "./harness.ts";

let machine: TestStateMachine;
beforeEach(async () => void (machine = await TestStateMachine.open()));

const putSequential = (prefix, counter) => ({
  kind: "putSequential",
  key: key(prefix),
  counterKey: key(counter),
  value: Buffer.from("v"),
});

test("only puts consume a seq, and the first seq is 1", async () => {
  const lease = await machine.grantLease();
  await machine.runCommand({ kind: "openSession" });
  await machine.runCommand({
    kind: "acquire",
    key: key("lock"),
    lease,
    permits: 1,
    value: Buffer.alloc(0),
    wait: true,
  });
  const results = await machine.runOperations(
    put("a"),
    put("a"),
    get("a"),
    put("a", "x", { ifSeq: 9n }),
    remove("a"),
    put("b"),
  );
  expect(results.map(({ seq }) => seq)).toEqual([1, 2, undefined, 2, undefined, 3]);
  expect(formatChanges(machine.changes)).toEqual(["+a", "=a", "-a", "+b"]);
});

test("a failed ifSeq condition changes nothing and returns the existing record", async () => {
  const [{ current }] = await machine.runOperations(put("a", "1", { ifSeq: 0n }));
  expect(current).toEqual({ seq: 1, value: Buffer.from("1"), proposedAtMs: START_MS });
  expect(
    await machine.runOperations(
      put("a", "2", { ifSeq: 0n }),
      remove("a", { ifSeq: MAX_UINT64 }),
      remove("b"),
      increment("a", 1n, { ifSeq: 2n }),
    ),
  ).toEqual([
    { kind: "put", applied: false, seq: 1, previous: current, current },
    { kind: "delete", applied: false, previous: current },
    { kind: "delete", applied: false },
    { kind: "increment", beforeSeq: 1, before: 1n, afterSeq: 1, after: 1n },
  ]);
  expect(machine.changes).toEqual([]);
});

test("records are returned only if withRecords is set", async () => {
  await machine.runOperations(put("a"));
  expect((await machine.runCommand(createSingleOperationCommand(put("a")))).results).toEqual([
    { kind: "put", applied: true, seq: 2 },
  ]);
});

test("keys are ordered by their bytes, and the empty key and value are legal", async () => {
  await machine.runOperations(put("\u{1f600}"), put("\uffff"), put("", ""));
  await machine.flush();
  await machine.runOperations(put("é"), put("z"));
  expect(await machine.listKeys()).toEqual(["", "z", "é", "\uffff", "\u{1f600}"]);
  expect(await machine.listKeys("", 2)).toEqual(["", "z"]);
  expect(await machine.listKeys("", 0)).toEqual([]);
  expect(machine.getText("")).toBe("");
});

test("a prefix that ends in U+D7FF matches only its own keys, and each is deleted once", async () => {
  await machine.runOperations(put("a\ud7ff2"), put("a\ud7ff1"), put("a\ue000"), put("b"));
  expect(await machine.runOperations(deletePrefix("a\ud7ff"))).toEqual([{ kind: "deletePrefix", count: 2 }]);
  expect(formatChanges(machine.changes)).toEqual(["-a\ud7ff1", "-a\ud7ff2"]);
  expect(await machine.listKeys()).toEqual(["a\ue000", "b"]);
});

test("each operation sees the effects of the preceding operations", async () => {
  const results = await machine.runOperations(put("p/1"), deletePrefix("p/"), get("p/1"), put("p/2"));
  expect(results.slice(1, 3)).toEqual([{ kind: "deletePrefix", count: 1 }, { kind: "get" }]);
  expect(await machine.listKeys()).toEqual(["p/2"]);
});

test("conditions evaluate `stored <comparison> given`", async () => {
  await machine.runOperations(put("p/1"), put("p/2", "m"));
  const listTrueComparisons = async (kind, name, given) => {
    const trueComparisons = [];
    for (const comparison of ["eq", "ne", "lt", "le", "gt", "ge"]) {
      if (await machine.evaluatePredicate({ kind, key: key(name), comparison, given }))
        trueComparisons.push(comparison);
    }
    return trueComparisons.join(" ");
  };
  expect(await listTrueComparisons("seq", "p/2", 2n)).toBe("eq le ge");
  expect(await listTrueComparisons("seq", "p/2", MAX_UINT64)).toBe("ne lt le");
  expect(await listTrueComparisons("seq", "absent", 0n)).toBe("eq le ge");
  expect(await listTrueComparisons("value", "p/2", Buffer.from("a"))).toBe("ne gt ge");
  expect(await listTrueComparisons("value", "absent", Buffer.from("a"))).toBe("");
  expect(await listTrueComparisons("keysWithPrefix", "p/", 0n)).toBe("ne gt ge");
  expect(await listTrueComparisons("keysWithPrefix", "", 2n)).toBe("eq le ge");
});

test("only the first branch with a true predicate runs, and a predicate with no children is true", async () => {
  const alwaysFalse = {
    kind: "any",
    children: [{ kind: "seq", key: key("a"), comparison: "gt", given: 0n }],
  };
  const branches = [
    { predicate: alwaysFalse, operations: [put("first")] },
    { predicate: { kind: "any", children: [] }, operations: [put("second")] },
    { operations: [put("third")] },
  ];
  expect((await machine.runCommand({ kind: "transaction", branches, withRecords: false })).branch).toBe(1);
  expect(await machine.runCommand(transaction([put("fourth")], alwaysFalse))).toEqual({
    kind: "transaction",
    results: [],
  });
  expect(await machine.listKeys()).toEqual(["second"]);
});

test.each([
  ["41", 1n, 0n, 41n, 42n],
  [" 7\n", 0n, 0n, 7n, 7n],
  ["007", 1n, 0n, 0n, 1n],
  ["1.0", 1n, 0n, 0n, 1n],
  ["18446744073709551616", 1n, 0n, 0n, 1n],
  ["18446744073709551614", 5n, 0n, MAX_UINT64 - 1n, MAX_UINT64],
  ["3", -5n, 0n, 3n, 0n],
  ["3", 1n, 10n, 3n, 11n],
])(
  "incrementing the value %j by %s with floor %s changes it from %s to %s",
  async (text, delta, floor, before, after) => {
    await machine.runOperations(put("n", text, { ttlMs: 1000n }));
    expect(await machine.runOperations(increment("n", delta, { floor }))).toEqual([
      { kind: "increment", beforeSeq: 1, before, afterSeq: 2, after },
    ]);
    expect(machine.state.get(key("n"))).toEqual({
      seq: 2,
      value: Buffer.from(`${after}`),
      proposedAtMs: START_MS,
    });
  },
);

test("a sequential put builds its key from the counter's previous value and consumes two seqs", async () => {
  await machine.runOperations(put("n", "1042"));
  const [result] = await machine.runOperations(putSequential("q/", "n"));
  expect(result).toMatchObject({ kind: "put", key: "q/000_000_000_000_000_001_042", seq: 3 });
  expect(formatChanges(machine.changes)).toEqual(["=n", "+q/000_000_000_000_000_001_042"]);
});

test.each([
  ["uses a missing lease", () => [put("b", "v", { lease: 99 })], "LEASE_NOT_FOUND", "lease_not_found"],
  ["exceeds keyBytes", () => [putSequential("k".repeat(65_536), "n")], "LIMIT_EXCEEDED", "key_bytes_limit"],
  ["exceeds resultBytes", () => Array(99_000).fill(get("big")), "LIMIT_EXCEEDED", "result_bytes_limit"],
  [
    "exceeds accessedBytes",
    () => Array(99_000).fill(increment("big", 1n, { ifSeq: 0n })),
    "LIMIT_EXCEEDED",
    "touched_bytes_limit",
  ],
])(
  "a transaction that %s is rejected and changes nothing",
  async (_, createFailingOperations, code, reasonId) => {
    await machine.runOperations(
      put("a", "old"),
      put("p/1", "v", { ttlMs: 5n }),
      put("big", Buffer.alloc(4 << 20)),
    );
    const stateBefore = [
      machine.state.computeDigest(),
      machine.state.getSummary(),
      machine.state.getNextExpiry(),
    ];
    const result = await machine.runCommand(
      transaction([
        put("a", "new", { ttlMs: 1n }),
        deletePrefix("p/"),
        put("c"),
        ...createFailingOperations(),
      ]),
    );
    expect(result).toMatchObject({ kind: "refused", code, reason: { id: reasonId } });
    expect(machine.changes).toEqual([]);
    await machine.reopen();
    expect([
      machine.state.computeDigest(),
      machine.state.getSummary(),
      machine.state.getNextExpiry(),
    ]).toEqual(stateBefore);
    expect([machine.getText("a"), await machine.listKeys()]).toEqual(["old", ["a", "big", "p/1"]]);
  },
);

test("a batch's results are bounded, and a command rejected for exceeding the bound can be sent again", async () => {
  await machine.runOperations(put("big", Buffer.alloc(5 << 20)));
  const results = await machine.applyBatch(
    [get("big"), get("big"), put("a")].map(createSingleOperationCommand),
  );
  expect(results.map(({ kind, code }) => code ?? kind)).toEqual(["transaction", "transaction", "OVERLOADED"]);
  expect(machine.getText("a")).toBeUndefined();
  expect((await machine.runOperations(put("a")))[0].applied).toBe(true);
});
