import { expect, test } from "vitest";
import { encodeWriteRequest } from "../../../src/protocol/codec/encode-commands.ts";
import { type Entry, LOG_START } from "../../../src/raft/entry.ts";
import { type Member, NO_MEMBERSHIP } from "../../../src/raft/membership.ts";
import { createEmptyDirectory } from "../fakes/directory.ts";
import { ConsensusChecker } from "./consensus-checker.ts";
import type { AppliedEntry } from "./reference-state.ts";
import { WriteLedger } from "./write-ledger.ts";

const voters = [0, 1, 2].map((id): Member => ({
  id,
  incarnation: `${id}`,
  addresses: { raft: "" },
  role: "voter",
  weight: 1,
  group: "",
}));
const createEntry = (index: number, term: number, text = ""): Entry => ({
  index,
  term,
  payload: Buffer.from(text),
});
const FIRST_ENTRY = {
  ...createEntry(1, 1),
  membership: { ...NO_MEMBERSHIP, version: 1, clusterId: "c", members: voters },
};

const matchViolation = (name: string) => expect.objectContaining({ name });

/** Creates a checker for three voters whose logs the test sets directly. */
function createThreeVoters() {
  const nodes = voters.map((voter) => ({
    name: `n${voter.id}`,
    directory: createEmptyDirectory({ ...voter, clusterId: "c" }),
  }));
  const checker = new ConsensusChecker(
    () => nodes,
    () => undefined,
  );
  const storeEntries = (id: number, ...entries: Entry[]) => {
    nodes[id]!.directory.entries = [FIRST_ENTRY, ...entries];
    checker.recordStored(nodes[id]!, [FIRST_ENTRY, ...entries]);
  };
  const sendMessage = (id: number, message: Parameters<typeof checker.recordSent>[2]) =>
    checker.recordSent(
      nodes[id]!,
      { from: voters[id]!, to: voters[0]!, clusterId: "c", epoch: 0, fromAddress: "" },
      message,
    );
  for (const { id } of voters) storeEntries(id);
  return { checker, storeEntries, sendMessage };
}

test("two leaders in one term are rejected", () => {
  const { sendMessage } = createThreeVoters();
  sendMessage(0, { kind: "heartbeat", term: 2, round: 1, commit: 0 });
  expect(() => sendMessage(1, { kind: "heartbeat", term: 2, round: 1, commit: 0 })).toThrow(
    matchViolation("ElectionSafety"),
  );
});

test("logs that differ at one term and index, or before it, are rejected", () => {
  const { storeEntries } = createThreeVoters();
  storeEntries(0, createEntry(2, 1, "x"), createEntry(3, 3));
  expect(() => storeEntries(1, createEntry(2, 1, "y"))).toThrow(matchViolation("LogMatching"));
  expect(() => storeEntries(2, createEntry(2, 2), createEntry(3, 3))).toThrow(matchViolation("LogMatching"));
});

test("committing an entry of an old term that a log with a later term can still overwrite is rejected", () => {
  const { checker, storeEntries } = createThreeVoters();
  storeEntries(0, createEntry(2, 2));
  storeEntries(1, createEntry(2, 2));
  storeEntries(2, createEntry(2, 3));
  expect(() => checker.recordApplied("n0", createEntry(2, 2), undefined)).toThrow(
    matchViolation("LeaderCompleteness"),
  );
});

test("a later leader that lacks a committed entry is rejected", () => {
  const { checker, storeEntries } = createThreeVoters();
  storeEntries(0, createEntry(2, 2));
  storeEntries(1, createEntry(2, 2));
  checker.recordApplied("n0", createEntry(2, 2), undefined);
  expect(() => storeEntries(2, createEntry(2, 3))).toThrow(matchViolation("LeaderCompleteness"));
});

test("a vote or an acknowledgement that is not on disk is rejected", () => {
  const { sendMessage } = createThreeVoters();
  const vote = { kind: "voteReply", term: 1, pre: false, granted: true } as const;
  expect(() => sendMessage(1, vote)).toThrow(matchViolation("PromiseNotDurable"));
  expect(() => sendMessage(1, { kind: "accepted", term: 0, index: 2, eager: false })).toThrow(
    matchViolation("PromiseNotDurable"),
  );
});

test("two states at one index, and a second cluster, are rejected", () => {
  const { checker, sendMessage } = createThreeVoters();
  checker.recordApplied("n0", FIRST_ENTRY, "one");
  expect(() => checker.recordApplied("n1", FIRST_ENTRY, "other")).toThrow(matchViolation("StateDiverged"));
  const entries = [{ ...createEntry(1, 2), membership: { ...FIRST_ENTRY.membership, clusterId: "other" } }];
  const bootstrapAppend = { kind: "append", term: 2, previous: LOG_START, entries, commit: 0 } as const;
  expect(() => sendMessage(1, bootstrapAppend)).toThrow(matchViolation("SecondCluster"));
});

test("a write that is lost, applied twice, given a wrong result or applied after an error response is rejected", () => {
  const { checker, storeEntries } = createThreeVoters();
  storeEntries(0, createEntry(2, 1));
  const ledger = new WriteLedger();
  const applyWrite = (address: string, index: number) => {
    const appliedEntry = { entry: checker.tree.find({ term: 1, index }) } as AppliedEntry;
    ledger.recordApplied(
      encodeWriteRequest({ author: { user: "", address }, commands: [] }),
      [{ kind: "done" }],
      appliedEntry,
    );
  };
  const writeId = ledger.registerWrite();
  expect(() => ledger.recordAcknowledged(writeId, [{ kind: "done" }])).toThrow(
    matchViolation("AcknowledgedWriteLost"),
  );
  applyWrite(writeId, 1);
  expect(() => ledger.recordAcknowledged(writeId, [{ kind: "session", session: 1 }])).toThrow(
    matchViolation("WrongResult"),
  );
  expect(() => applyWrite(writeId, 2)).toThrow(matchViolation("WriteAppliedTwice"));

  const rejectedWriteId = ledger.registerWrite();
  ledger.recordRejected(rejectedWriteId, "UNAVAILABLE");
  expect(() => applyWrite(rejectedWriteId, 2)).toThrow(matchViolation("RejectedWriteApplied"));
});
