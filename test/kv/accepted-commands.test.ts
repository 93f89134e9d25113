import * as fc from "fast-check";
import { expect, test } from "vitest";
import { computeStateDigest } from "../../src/kv/tables/summary.ts";
import { verifyAllRows } from "../../src/kv/verify-rows.ts";
import { decodeWriteBatch } from "../../src/protocol/codec/decode-commands.ts";
import {
  encodeAuthor,
  encodeWriteBatch,
  assembleWriteRequest,
} from "../../src/protocol/codec/encode-commands.ts";
import { decodeResults, encodeResults } from "../../src/protocol/codec/result-codec.ts";
import { validateCommand } from "../../src/protocol/validate.ts";
import { writeRequestArbitrary } from "../protocol/arbitraries.ts";
import { tryParseInput, mutatedBytes, getFuzzParameters } from "../support/mutations.ts";
import { increment, key, TestStateMachine, put, transaction } from "./harness.ts";

const AUTHOR = encodeAuthor({ user: "", address: "test" });
const validBatch = writeRequestArbitrary.map(encodeWriteBatch);
const step = fc.record({
  batch: fc.oneof(validBatch, mutatedBytes(validBatch)),
  elapsedMs: fc.constantFrom(0, 1, 5000, 10 ** 9),
  restarts: fc.boolean(),
});

/** Creates the small ids and the empty key that the generated batches often refer to. */
async function openPopulatedMachine() {
  const machine = await TestStateMachine.open();
  await machine.runCommand({ kind: "openSession" });
  const lease = await machine.grantLease(10_000);
  await machine.runCommand({
    kind: "acquire",
    key: key(""),
    lease,
    permits: 1,
    value: Buffer.of(),
    wait: true,
  });
  await machine.runCommand(transaction([put("", "text", { lease }), increment("n")]));
  return machine;
}

function applyEncodedBatch(machine: TestStateMachine, batch: Buffer, elapsedMs: number) {
  machine.advanceClocks(elapsedMs);
  const { state, timestamps } = machine;
  const writeRequests = [assembleWriteRequest(AUTHOR, batch)];
  const index = state.appliedIndex + 1;
  return state.apply({ index, ...timestamps, writeRequests });
}

async function computeStoredDigest(machine: TestStateMachine) {
  await machine.flush();
  return computeStateDigest(await verifyAllRows(machine.store.rows()));
}

test("any batch that passes validation applies without an error, and gives the same digest across restarts", async () => {
  let appliedCount = 0;
  const property = fc.property(fc.array(step, { minLength: 20, maxLength: 20 }), async (steps) => {
    const [first, replayed] = [await openPopulatedMachine(), await openPopulatedMachine()];
    for (const { batch, elapsedMs, restarts } of steps) {
      const isAccepted = await tryParseInput(
        () => (decodeWriteBatch(batch).commands.forEach(validateCommand), true),
      );
      if (!isAccepted) continue;
      appliedCount++;
      const [results] = (await applyEncodedBatch(first, batch, elapsedMs)).results;
      expect(decodeResults(encodeResults(results))).toHaveLength(results.length);
      if (restarts) await replayed.reopen();
      await applyEncodedBatch(replayed, batch, elapsedMs);
    }
    expect(await computeStoredDigest(replayed)).toBe(await computeStoredDigest(first));
  });
  await fc.assert(property, getFuzzParameters(100));
  expect(appliedCount).toBeGreaterThan(getFuzzParameters(100).numRuns * 4);
});
