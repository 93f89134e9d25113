import { expect, test } from "vitest";
import { decodePayload, encodePayload } from "../../../src/node/log/payload.ts";
import { ProposalBatcher } from "../../../src/node/proposals/proposal-batcher.ts";
import { acknowledgeLog, createLeader, electLeader, node2 } from "../../raft/raft-driver.ts";

const MEBIBYTE = Buffer.alloc(1024 * 1024);

function createBatcher() {
  const raft = createLeader();
  const timestamper = {
    createPayload: (proposals) => encodePayload({ timeMs: 0, leaseClockMs: 0, proposals }),
  };
  const batcher = new ProposalBatcher({ raft, timestamper });
  const acceptProposal = (sequence, fields = {}) =>
    batcher.accept({
      term: raft.term,
      bootId: "a",
      number: sequence,
      settledBelow: 0,
      submissions: [Buffer.from("write")],
      ...fields,
    });
  /** Returns the proposal ids of each new log entry. */
  const appendQueued = () => {
    const firstIndex = raft.log.lastIndex + 1;
    batcher.appendQueued(raft.leaderStatus);
    return Array.from({ length: raft.log.lastIndex + 1 - firstIndex }, (_, offset) =>
      decodePayload(raft.log.getEntry(firstIndex + offset).payload).proposals.map(
        ({ bootId, number: sequence }) => `${bootId}${sequence}`,
      ),
    );
  };
  return { raft, acceptProposal, appendQueued };
}

test("a retransmitted proposal is appended once, whether the original is queued or appended", () => {
  const { acceptProposal, appendQueued } = createBatcher();
  for (const sequence of [2, 1, 2]) acceptProposal(sequence);
  expect(appendQueued()).toEqual([["a2", "a1"]]);
  acceptProposal(1);
  expect(appendQueued()).toEqual([]);
});

test("a delayed proposal below its sender's first pending sequence number is dropped", () => {
  const { acceptProposal, appendQueued } = createBatcher();
  acceptProposal(3, { settledBelow: 2 });
  acceptProposal(1);
  acceptProposal(2);
  expect(appendQueued()).toEqual([["a3", "a2"]]);
});

test("senders are deduplicated independently", () => {
  const { acceptProposal, appendQueued } = createBatcher();
  acceptProposal(2, { settledBelow: 2 });
  for (const sequence of [1, 2]) acceptProposal(sequence, { bootId: "b" });
  expect(appendQueued()).toEqual([["a2", "b1", "b2"]]);
});

test.each([0, 2])("a leader of term 1 drops a proposal for term %i", (term) => {
  const { acceptProposal, appendQueued } = createBatcher();
  acceptProposal(1, { term });
  expect(appendQueued()).toEqual([]);
});

test("a term change discards the queue and the deduplication state", () => {
  const { raft, acceptProposal, appendQueued } = createBatcher();
  for (const sequence of [1, 2]) acceptProposal(sequence);
  raft.stepDown();
  electLeader(raft);
  expect(appendQueued()).toEqual([]);
  acceptProposal(1);
  expect(appendQueued()).toEqual([["a1"]]);
});

test("nothing is appended during a leadership transfer", () => {
  const { raft, acceptProposal, appendQueued } = createBatcher();
  acceptProposal(1);
  raft.transferLeadership(node2);
  expect(appendQueued()).toEqual([]);
});

test("an entry holds at most 1 MiB, and an iteration appends at most 8 MiB", () => {
  const { acceptProposal, appendQueued } = createBatcher();
  for (let sequence = 1; sequence <= 9; sequence++) acceptProposal(sequence, { submissions: [MEBIBYTE] });
  expect(appendQueued().map((ids) => ids.length)).toEqual(Array(8).fill(1));
  expect(appendQueued()).toEqual([["a9"]]);
});

test("proposals stay queued while 16 entries are uncommitted", () => {
  const { raft, acceptProposal, appendQueued } = createBatcher();
  for (let entryIndex = 0; entryIndex < 16; entryIndex++) raft.propose(Buffer.alloc(0));
  acceptProposal(1);
  expect(appendQueued()).toEqual([]);
  acknowledgeLog(raft);
  expect(appendQueued()).toEqual([["a1"]]);
});
