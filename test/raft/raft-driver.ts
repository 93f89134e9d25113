import { expect } from "vitest";
import { LOG_START } from "../../src/raft/entry.ts";
import { RaftLog } from "../../src/raft/log.ts";
import { Raft } from "../../src/raft/raft.ts";
import { PROMISE_MS } from "../../src/raft/read-lease.ts";
import { createMember, createMembership } from "./members.ts";

export const [node1, node2, node3] = [createMember(1), createMember(2), createMember(3)];
export const createEntry = (term, index, fields = {}) => ({
  term,
  index,
  payload: Buffer.alloc(0),
  ...fields,
});

/** Creates a node, by default node 1 of three, with one durable log entry for each element of `terms`. */
export function createRaftWithLog(
  terms,
  {
    usesReadLease = false,
    uptimeMs = PROMISE_MS,
    self = node1,
    membership = createMembership([node1, node2, node3]),
    commit = 0,
  } = {},
) {
  const contents = { purged: LOG_START, lastIndex: 0, termStarts: [], commit: 0 };
  const log = new RaftLog({ ...contents, memberships: [membership] }, () => expect.fail());
  log.merge(terms.map((term, offset) => createEntry(term, offset + 1)));
  log.takeUnstableEntries();
  log.markSubmittedStable();
  log.commitThrough(commit);
  let nowMs = 0;
  const host = {
    usesReadLease,
    monotonicMs: () => nowMs,
    random: () => 0,
    createNoopPayload: () => Buffer.alloc(0),
    needsCommitNotification: () => false,
    mayCampaign: () => true,
  };
  const raft = new Raft(self, log, { term: terms.at(-1) ?? 0, votedFor: undefined }, host);
  nowMs += uptimeMs;
  return raft;
}

export const getSentMessages = (effects, recipient?) =>
  effects
    .filter(({ kind, to }) => kind === "send" && (!recipient || to.id === recipient.id))
    .map(({ message }) => message);

/** Completes any pending vote write, and returns the messages that are then sent, to `recipient` if given. */
export function drainMessages(raft, recipient?) {
  const effects = raft.takeEffects();
  for (const { kind, vote } of effects) if (kind === "saveVote") raft.onVoteSaved(vote);
  return getSentMessages([...effects, ...raft.takeEffects()], recipient);
}

export function saveLog(raft) {
  raft.takeUnstableEntries();
  raft.onEntriesSaved();
}

/** Runs a campaign in which `voters` grant their votes. Returns the leader status, or undefined if the node lost. */
export function electLeader(raft, voters = [node2]) {
  const term = raft.term + 1;
  raft.campaign();
  for (const pre of [true, false]) {
    for (const voter of voters) raft.receive(voter, { kind: "voteReply", term, pre, granted: true });
    drainMessages(raft);
  }
  return raft.leaderStatus;
}

/** Makes the leader's log durable, and has `followers` acknowledge all of it. */
export function acknowledgeLog(leader, followers = [node2]) {
  const accepted = createAccepted(leader.term, leader.log.lastIndex);
  saveLog(leader);
  for (const follower of followers) leader.receive(follower, accepted);
}

/** Creates node 1 as a leader whose whole log is committed. Only node 2 has acknowledged the log. */
export function createLeader(terms = [], options = {}) {
  const raft = createRaftWithLog(terms, options);
  electLeader(raft);
  acknowledgeLog(raft);
  drainMessages(raft);
  return raft;
}

/** Returns the term of each entry that is not purged. */
export function getLogTerms({ log }) {
  return Array.from(
    { length: log.lastIndex - log.purged.index },
    (_, offset) => log.getEntry(log.purged.index + offset + 1).term,
  );
}

export const createVoteRequest = (term, last, pre = false) => ({
  kind: "vote",
  term,
  pre,
  transfer: false,
  last,
});
export const createAppend = (term, previous, entries, commit = 0) => ({
  kind: "append",
  term,
  previous,
  entries,
  commit,
});
export const createAccepted = (term, index) => ({ kind: "accepted", term, index, eager: false });
