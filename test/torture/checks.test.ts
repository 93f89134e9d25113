import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { checkCounter } from "../../scripts/torture/checks/counter.ts";
import { checkLinearizable } from "../../scripts/torture/checks/linearizability.ts";
import { checkLocks } from "../../scripts/torture/checks/locks.ts";
import { checkWatch } from "../../scripts/torture/checks/watch.ts";
import { Random } from "../simulation/fakes/random.ts";

const createCompletedOutcome = (result) => ({ kind: "completed", result });
const UNKNOWN = { kind: "unknown", error: "" };
const REJECTED = { kind: "rejected", error: "" };
const SUCCEEDED = createCompletedOutcome({ succeeded: true, values: {} });

const createCall = (startMs, endMs, request, outcome) => ({ client: "c", startMs, endMs, request, outcome });
const write = (startMs, endMs, writes, outcome = SUCCEEDED) =>
  createCall(startMs, endMs, { reads: [], expected: {}, writes }, outcome);
const read = (startMs, endMs, values) =>
  createCall(
    startMs,
    endMs,
    { reads: Object.keys(values), expected: {}, writes: {} },
    createCompletedOutcome({ succeeded: true, values }),
  );
const swap = (
  startMs,
  endMs,
  expected,
  writes,
  outcome = createCompletedOutcome({ succeeded: true, values: expected }),
) => createCall(startMs, endMs, { reads: Object.keys(expected), expected, writes }, outcome);

describe("linearizability", () => {
  const [firstWrite, secondWrite] = [write(0, 1, { a: "1" }), write(2, 3, { a: "2" })];

  test.each([
    ["a stale read", [firstWrite, secondWrite, read(4, 5, { a: "1" })]],
    ["a lost write", [firstWrite, read(2, 3, { a: null })]],
    ["a read of a later write", [read(-2, -1, { a: "1" }), firstWrite]],
    ["a value that no call wrote", [firstWrite, read(2, 3, { a: "9" })]],
    [
      "non-monotonic reads during a write",
      [firstWrite, write(2, 9, { a: "2" }), read(3, 4, { a: "2" }), read(5, 6, { a: "1" })],
    ],
    [
      "two successful swaps of one value",
      [firstWrite, swap(2, 5, { a: "1" }, { a: "2" }), swap(2, 5, { a: "1" }, { a: "3" })],
    ],
    [
      "a swap that fails although its condition holds",
      [
        firstWrite,
        swap(2, 3, { a: "1" }, { a: "2" }, createCompletedOutcome({ succeeded: false, values: { a: "1" } })),
      ],
    ],
    ["a partially applied transaction", [write(0, 9, { a: "1", b: "2" }), read(1, 2, { a: "1", b: null })]],
    ["write skew", [swap(0, 5, { a: null }, { b: "1" }), swap(0, 5, { b: null }, { a: "2" })]],
    ["a rejected write that took effect", [write(0, 1, { a: "1" }, REJECTED), read(2, 3, { a: "1" })]],
    ["a timed-out write seen before it began", [read(0, 1, { a: "1" }), write(2, 3, { a: "1" }, UNKNOWN)]],
    [
      "a timed-out write that is applied twice",
      [write(-2, -1, { a: "1" }, UNKNOWN), read(0, 1, { a: "1" }), secondWrite, read(4, 5, { a: "1" })],
    ],
  ])("rejects %s", (_, history) => {
    expect(checkLinearizable(history)).toEqual([expect.stringContaining("not linearizable")]);
  });

  test.each([
    [
      "either order of concurrent writes",
      [write(0, 3, { a: "1" }), write(1, 2, { a: "2" }), read(4, 5, { a: "1" })],
    ],
    [
      "a timed-out write that never takes effect",
      [write(0, 1, { a: "1" }, UNKNOWN), read(2, 3, { a: null })],
    ],
    [
      "a timed-out write that takes effect much later",
      [write(0, 1, { a: "1" }, UNKNOWN), secondWrite, read(4, 5, { a: "2" }), read(6, 7, { a: "1" })],
    ],
    ["a timed-out delete", [firstWrite, write(2, 3, { a: null }, UNKNOWN), read(4, 5, { a: null })]],
    [
      "a write that only a timed-out swap saw",
      [write(0, 1, { a: "1" }, UNKNOWN), swap(2, 3, { a: "1" }, { a: "2" }, UNKNOWN), read(4, 5, { a: "2" })],
    ],
  ])("accepts %s", (_, history) => {
    expect(checkLinearizable(history)).toEqual([]);
  });

  test("reports the stale read, not the write that it missed", () => {
    const staleRead = read(4, 5, { a: "1" });
    expect(checkLinearizable([firstWrite, secondWrite, staleRead])).toEqual([
      expect.stringContaining(JSON.stringify(staleRead)),
    ]);
  });

  test("terminates although an outage left many deletes with unknown outcomes", () => {
    const deletes = Array.from({ length: 60 }, (_, n) => write(-2, -1, { ["abc"[n % 3]]: null }, UNKNOWN));
    expect(checkLinearizable([...deletes, firstWrite, secondWrite, read(4, 5, { a: "2" })])).toEqual([]);
    expect(checkLinearizable([...deletes, firstWrite, secondWrite, read(4, 5, { a: "1" })])).toEqual([
      expect.stringContaining("not linearizable"),
    ]);
  });

  test("backtracks from a wrong first choice despite many deletes with unknown outcomes", () => {
    const deletes = Array.from({ length: 60 }, (_, n) =>
      write(-2, -1, { ["abc"[n % 3]]: null, ["abc"[(n + 1) % 3]]: `unseen ${n}` }, UNKNOWN),
    );
    const concurrentWrites = [write(0, 5, { a: "1", b: "2", c: "3" }), write(0, 9, { a: "4" })];
    const reads = [read(6, 7, { a: "1" }), read(10, 11, { a: "1", b: "2", c: "3" })];
    expect(checkLinearizable([...deletes, ...concurrentWrites, ...reads])).toEqual([]);
  });

  /** Tries every order, without pruning. */
  function isLinearizableByBruteForce(calls, state = {}): boolean {
    const isCompleted = ({ outcome }) => outcome.kind === "completed";
    const matchesState = (values) => Object.keys(values).every((key) => (state[key] ?? null) === values[key]);
    if (!calls.some(isCompleted)) return true;
    return calls.some((next) => {
      const { request, outcome, startMs } = next;
      const rest = calls.filter((other) => other !== next);
      const succeeds = matchesState(request.expected);
      if (outcome === REJECTED || rest.some((other) => isCompleted(other) && other.endMs < startMs))
        return false;
      if (
        isCompleted(next) &&
        (outcome.result.succeeded !== succeeds || !matchesState(outcome.result.values))
      )
        return false;
      return isLinearizableByBruteForce(rest, succeeds ? { ...state, ...request.writes } : state);
    });
  }

  function createRandomHistory(random: Random) {
    const pickKey = () => random.pick(["a", "b"]);
    const writtenValues = { a: [null], b: [null] };
    const pickWrittenValue = (name = pickKey()) => ({ [name]: random.pick(writtenValues[name]) });
    return Array.from({ length: 6 }, (_, index) => {
      const times = [index, index + random.integer(0, 4)];
      if (random.drawBoolean(0.4)) return read(...times, pickWrittenValue());
      const [expected, name, value] = [
        pickWrittenValue(),
        pickKey(),
        random.drawBoolean(0.2) ? null : String(index),
      ];
      writtenValues[name].push(value);
      const failedOutcome = createCompletedOutcome({
        succeeded: false,
        values: pickWrittenValue(Object.keys(expected)[0]),
      });
      return random.drawBoolean(0.5)
        ? write(...times, { [name]: value }, random.pick([SUCCEEDED, SUCCEEDED, UNKNOWN, UNKNOWN, REJECTED]))
        : swap(
            ...times,
            expected,
            { [name]: value },
            random.pick([
              createCompletedOutcome({ succeeded: true, values: expected }),
              failedOutcome,
              UNKNOWN,
            ]),
          );
    });
  }

  test("agrees with a brute-force search", async () => {
    const resultCounts = { true: 0, false: 0 };
    const property = fc.property(fc.noShrink(fc.noBias(fc.nat())), (seed) => {
      const history = createRandomHistory(new Random(seed));
      const isLinearizable = isLinearizableByBruteForce(history);
      resultCounts[isLinearizable]++;
      return (checkLinearizable(history).length === 0) === isLinearizable;
    });
    await fc.assert(property, { seed: 1, numRuns: 5000 });
    expect(Math.min(resultCounts.true, resultCounts.false)).toBeGreaterThan(1000);
  });
});

describe("the counter", () => {
  const increments = [
    createCall(0, 1, "a", createCompletedOutcome(1)),
    createCall(2, 3, "b", UNKNOWN),
    createCall(4, 5, "c", REJECTED),
  ];

  test("may or may not include an increment that timed out", () => {
    expect(checkCounter(increments, { total: 1, receipts: ["a"] })).toEqual([]);
    expect(checkCounter(increments, { total: 2, receipts: ["a", "b"] })).toEqual([]);
  });

  test.each([
    ["made the counter 2", [], 2, ["a"]],
    ["a is lost", [], 1, ["b"]],
    ["c was applied", [], 2, ["a", "c"]],
    ["cannot have given 1", [createCall(0, 1, "d", createCompletedOutcome(1))], 2, ["a", "d"]],
    ["got a lower value", [createCall(-2, -1, "d", createCompletedOutcome(2))], 2, ["a", "d"]],
  ])("is rejected with: %s", (violation, extraIncrements, total, receipts) => {
    expect(checkCounter([...increments, ...extraIncrements], { total, receipts })).toEqual([
      expect.stringContaining(violation),
    ]);
  });
});

describe("a watch", () => {
  const increments = ["a", "b", "c"].map((key, index) =>
    createCall(index, index, key, createCompletedOutcome(index + 1)),
  );
  const parseObservation = (token: string) => {
    if (token === "resync") return { kind: "resync" };
    return /\d/.test(token) ? { kind: "total", total: Number(token) } : { kind: "receipt", key: token };
  };
  const checkEvents = (tokens: string) => checkWatch(tokens.split(" ").map(parseObservation), increments, 3);

  test.each(["a 1 b 2 c 3", "resync a 1 b resync a b 2 c 3", "a 1 resync a resync a b c 3"])(
    "may observe %s",
    (tokens) => {
      expect(checkEvents(tokens)).toEqual([]);
    },
  );

  test.each([
    "a 1 c 3",
    "a 1 2 c 3",
    "a 1 b c 3",
    "a 1 a 1 b 2 c 3",
    "a 1 1 b 2 c 3",
    "a 1 c 2 b 3",
    "a 1 b 2 resync a 1 b 2 c 3",
    "resync a c 3",
    "a 1 b 2",
  ])("may not observe %s", (tokens) => {
    expect(checkEvents(tokens)).toHaveLength(1);
  });
});

test("lock intervals may not overlap, and fencing tokens must increase", () => {
  const createHold = (token, fromMs, untilMs) => ({ client: "c", token, fromMs, untilMs });
  expect(checkLocks([createHold(2, 3, 4), createHold(1, 0, 2)])).toEqual([]);
  expect(checkLocks([createHold(1, 0, 5), createHold(2, 3, 4)])).toEqual([
    expect.stringContaining("at once"),
  ]);
  expect(checkLocks([createHold(2, 0, 2), createHold(1, 3, 4)])).toEqual([
    expect.stringContaining("did not rise"),
  ]);
});
