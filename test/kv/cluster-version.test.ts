import { expect, test } from "vitest";
import { TABLE } from "../../src/kv/tables/row-keys.ts";
import { MAX_CLUSTER_VERSION } from "../../src/protocol/cluster-version.ts";
import { createSingleOperationCommand } from "../../src/protocol/commands.ts";
import { TestStateMachine, put } from "./harness.ts";

const raiseVersion = (machine: TestStateMachine, version = 2) =>
  machine.runCommand({ kind: "setClusterVersion", version });
const createRefuseCommand = (code: string, message: string) => ({ kind: "refuse", code, message });
const MISSING_LEASE = { kind: "renewLease", lease: 999 };

async function openSession(machine: TestStateMachine) {
  const { session } = await machine.runCommand({ kind: "openSession" });
  return { session, number: 1, firstPendingSequence: 1 };
}

async function readStoredResults(machine: TestStateMachine): Promise<string> {
  await machine.flush();
  const rows = (await Array.fromAsync(machine.store.rows())).flat();
  return rows
    .filter(([key]) => key.startsWith(TABLE.sessionResults))
    .map(([, row]) => row.toString("latin1"))
    .join();
}

test("the cluster version survives a restart and never decreases", async () => {
  const machine = await TestStateMachine.open();
  expect(machine.state.clusterVersion).toBe(1);
  await raiseVersion(machine);
  await machine.reopen();
  await raiseVersion(machine, 1);
  expect(machine.state.getSummary().clusterVersion).toBe(2);
});

test("an unsupported cluster version stops its entry before any command runs", async () => {
  const machine = await TestStateMachine.open();
  const commands = [
    createSingleOperationCommand(put("a")),
    { kind: "setClusterVersion", version: MAX_CLUSTER_VERSION + 1 },
  ];
  await expect(machine.applyBatch(commands)).rejects.toMatchObject({ code: "UNKNOWN_FORMAT" });
  expect(machine.state.unflushedBytes).toBe(0);
});

test("at version 2 a session stores no message, and a retry returns the original results", async () => {
  const machine = await TestStateMachine.open();
  await raiseVersion(machine);
  const retry = await openSession(machine);
  const commands = [MISSING_LEASE, createRefuseCommand("PERMISSION_DENIED", "the user may not write")];
  const firstResults = await machine.applyBatch(commands, retry);
  expect(firstResults[0]).toMatchObject({
    code: "LEASE_NOT_FOUND",
    reason: { id: "lease_not_found", arguments: [999] },
  });

  const storedResults = await readStoredResults(machine);
  expect(storedResults).toContain("lease_not_found");
  for (const { message } of firstResults) expect(storedResults).not.toContain(message);
  await machine.reopen();
  expect(await machine.applyBatch(commands, retry)).toEqual(firstResults);
});

test("a retry returns the first attempt's error after the user has gained the permission", async () => {
  const machine = await TestStateMachine.open();
  await raiseVersion(machine);
  const retry = await openSession(machine);
  await machine.applyBatch([createRefuseCommand("PERMISSION_DENIED", "the user may not write")], retry);
  expect(await machine.applyBatch([createSingleOperationCommand(put("a"))], retry)).toMatchObject([
    { code: "PERMISSION_DENIED", message: expect.stringContaining("PERMISSION_DENIED") },
  ]);
  expect(machine.getText("a")).toBeUndefined();
});

test("raising the version removes the stored messages, so states that differed only in wording become equal", async () => {
  const digests = { before: new Set(), after: new Set() };
  for (const message of ["the first wording", "a second and longer wording"]) {
    const machine = await TestStateMachine.open();
    const retry = await openSession(machine);
    const commands = [
      createSingleOperationCommand(put("a")),
      MISSING_LEASE,
      createRefuseCommand("PERMISSION_DENIED", message),
    ];
    const [putResult] = await machine.applyBatch(commands, retry);
    expect(await readStoredResults(machine)).toContain(message);
    digests.before.add(machine.state.computeDigest());

    await raiseVersion(machine);
    await machine.reopen();
    digests.after.add(machine.state.computeDigest());
    expect(await readStoredResults(machine)).not.toMatch(/wording|lease 999/);
    expect(await machine.applyBatch(commands, retry)).toMatchObject([
      putResult,
      { code: "LEASE_NOT_FOUND" },
      { message },
    ]);
  }
  expect([digests.before.size, digests.after.size]).toEqual([2, 1]);
});

test.each([
  [1, "UNKNOWN_FORMAT"],
  [2, "CODE_OF_A_LATER_RELEASE"],
])(
  "at version %i, an unknown error code is returned unchanged and stored as %s",
  async (version, storedCode) => {
    const machine = await TestStateMachine.open();
    await raiseVersion(machine, version);
    const retry = await openSession(machine);
    const commands = [createRefuseCommand("CODE_OF_A_LATER_RELEASE", "text")];
    expect(await machine.applyBatch(commands, retry)).toMatchObject([{ code: "CODE_OF_A_LATER_RELEASE" }]);
    expect(await machine.applyBatch(commands, retry)).toMatchObject([{ code: storedCode, message: "text" }]);
  },
);
