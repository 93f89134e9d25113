import { beforeEach, expect, test } from "vitest";
import { createSingleOperationCommand } from "../../src/protocol/commands.ts";
import { LIMITS } from "../../src/protocol/limits.ts";
import { get, increment, TestStateMachine, put } from "./harness.ts";

let machine: TestStateMachine;
let session: number;
const openSession = async () => (await machine.runCommand({ kind: "openSession" })).session;
beforeEach(async () => {
  machine = await TestStateMachine.open();
  session = await openSession();
});

const INCREMENT = createSingleOperationCommand(increment("n"));
const sendIncrement = async (sequence, firstPendingSequence = 1, id = session) => {
  const [result] = await machine.applyBatch([INCREMENT], {
    session: id,
    number: sequence,
    firstPendingSequence,
  });
  return result.code ?? result.results[0].after;
};

test("a retry returns the original results and changes nothing, also after a restart", async () => {
  const retry = { session, number: 1, firstPendingSequence: 1 };
  const commands = [INCREMENT, { kind: "refuse", code: "PERMISSION_DENIED", message: "no" }];
  await machine.applyEntry([{ author: { user: "", address: "" }, retry, commands }]);
  await machine.reopen();
  const digest = machine.state.computeDigest();
  expect(await machine.applyBatch([INCREMENT, INCREMENT], retry)).toMatchObject([
    { results: [{ after: 1n }] },
    { code: "PERMISSION_DENIED" },
  ]);
  expect(machine.state.computeDigest()).toBe(digest);
});

test("batches are applied in sequence order regardless of their arrival order", async () => {
  expect([
    await sendIncrement(2),
    await sendIncrement(1),
    await sendIncrement(3),
    await sendIncrement(2),
    await sendIncrement(3),
    await sendIncrement(1),
  ]).toEqual(["UNAVAILABLE", 1n, "UNAVAILABLE", 2n, 3n, 1n]);
});

test("a batch that was acknowledged or abandoned is never applied later", async () => {
  expect([
    await sendIncrement(1),
    await sendIncrement(2 ** 50, 2 ** 50),
    await sendIncrement(1),
    await sendIncrement(2),
  ]).toEqual([1n, 2n, "OUTCOME_UNKNOWN", "OUTCOME_UNKNOWN"]);
  expect(machine.getText("n")).toBe("2");
});

test("every command of an unknown, closed or another user's session is rejected", async () => {
  const unknown = await machine.applyBatch([INCREMENT, INCREMENT], {
    session: 99,
    number: 1,
    firstPendingSequence: 1,
  });
  expect(unknown.map(({ code }) => code)).toEqual(["SESSION_EXPIRED", "SESSION_EXPIRED"]);
  await sendIncrement(1);
  machine.user = "other";
  expect(await sendIncrement(1)).toBe("SESSION_EXPIRED");
  expect((await machine.runCommand({ kind: "closeSession", session })).code).toBe("PERMISSION_DENIED");
  machine.user = "";
  await machine.applyBatch([{ kind: "closeSession", session }], {
    session,
    number: 2,
    firstPendingSequence: 1,
  });
  expect([await sendIncrement(1), machine.getText("n")]).toEqual(["SESSION_EXPIRED", "1"]);
});

test("at the session limit, the least recently used session is evicted", async () => {
  const idleSession = await openSession();
  await machine.applyBatch(Array(LIMITS.sessions - 2).fill({ kind: "openSession" }));
  await sendIncrement(1);
  await machine.reopen();
  await openSession();
  expect(machine.state.getSummary().sessionCount).toBe(LIMITS.sessions);
  expect([await sendIncrement(1, 1, idleSession), await sendIncrement(1)]).toEqual(["SESSION_EXPIRED", 1n]);
});

test("at the result size limit, the largest session is evicted, but not a session that acknowledges its results", async () => {
  const [acknowledging, retaining] = [await openSession(), await openSession()];
  await sendIncrement(1);
  await machine.runOperations(put("big", Buffer.alloc(LIMITS.sessionBytes / 8)));
  const codes = { [acknowledging]: [], [retaining]: [] };
  for (let sequence = 1; sequence <= 9; sequence++) {
    for (const id of [acknowledging, retaining]) {
      const retry = {
        session: id,
        number: sequence,
        firstPendingSequence: id === acknowledging ? sequence : 1,
      };
      codes[id].push((await machine.applyBatch([createSingleOperationCommand(get("big"))], retry))[0].code);
    }
  }
  expect(codes[acknowledging]).toEqual(Array(9).fill(undefined));
  expect([codes[retaining].at(-1), await sendIncrement(1)]).toEqual(["SESSION_EXPIRED", 1n]);
});
