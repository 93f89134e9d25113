import { expect, test } from "vitest";
import { ReadIndexQueue } from "../../../src/node/reads/read-index-queue.ts";
import {
  acknowledgeLog,
  createLeader,
  drainMessages,
  electLeader,
  node2,
  node3,
} from "../../raft/raft-driver.ts";

/** Creates the queue of a leader with commit index 1, whose fastest follower is node 2. */
function createQueue(options = {}) {
  const raft = createLeader([], options);
  const time = { nowMs: 0, wakeAtMs: undefined };
  const queue = new ReadIndexQueue({
    raft,
    scheduler: { wake: () => {}, wakeBy: (atMs) => (time.wakeAtMs = atMs) },
    clock: { monotonicMs: () => time.nowMs },
    settings: { heartbeatMs: 100 },
    timestamper: { getReadIndex: (leader) => leader.readIndex },
  });
  const responses = [];
  const requestRead = () => queue.requestReadIndex((index) => responses.push(index));
  const takeHeartbeat = (follower) => drainMessages(raft, follower).findLast(({ round }) => round > 0);
  const replyToHeartbeat = (follower, heartbeat = takeHeartbeat(follower)) => {
    raft.receive(follower, { ...heartbeat, kind: "heartbeatReply" });
    queue.respondToConfirmed();
  };
  raft.tick();
  replyToHeartbeat(node2);
  return { raft, time, queue, responses, requestRead, takeHeartbeat, replyToHeartbeat };
}

test("a read returns the commit index at its arrival, once a round that started later is confirmed", () => {
  const { raft, responses, requestRead, takeHeartbeat, replyToHeartbeat } = createQueue();
  requestRead();
  const firstHeartbeat = takeHeartbeat(node2);
  raft.propose(Buffer.alloc(0));
  acknowledgeLog(raft);
  requestRead();
  replyToHeartbeat(node2, firstHeartbeat);
  expect(responses).toEqual([1]);
  replyToHeartbeat(node2);
  expect(responses).toEqual([1, 2]);
});

test.each([
  [true, 1, [1]],
  [false, undefined, []],
])("a read needs no round only under a lease (usesReadLease: %s)", (usesReadLease, leasedIndex, expected) => {
  const { queue, responses, requestRead } = createQueue({ usesReadLease });
  requestRead();
  expect(responses).toEqual(expected);
  expect(queue.getLeasedReadIndex()).toBe(leasedIndex);
});

test("reads from before a re-election get no response, and do not block later reads", () => {
  const { raft, responses, requestRead, replyToHeartbeat } = createQueue();
  requestRead();
  raft.stepDown();
  requestRead();
  electLeader(raft);
  requestRead();
  replyToHeartbeat(node2);
  expect(responses).toEqual([2]);
});

test("an overdue round is sent to the other voters, once", () => {
  const { time, queue, responses, requestRead, takeHeartbeat, replyToHeartbeat } = createQueue();
  requestRead();
  queue.escalateIfLate();
  expect(takeHeartbeat(node3)).toBeUndefined();
  expect(time.wakeAtMs).toBe(10);

  time.nowMs = 10;
  queue.escalateIfLate();
  const heartbeat = takeHeartbeat(node3);
  queue.escalateIfLate();
  expect(takeHeartbeat(node3)).toBeUndefined();
  replyToHeartbeat(node3, heartbeat);
  expect(responses).toEqual([1]);
});

test.each([
  ["one stall does not delay", 1, 60_000, 10],
  ["consistently slow rounds delay", 100, 30, 60],
])("%s the next escalation", (_, roundCount, roundTripMs, expectedDelayMs) => {
  const { time, queue, requestRead, replyToHeartbeat } = createQueue();
  for (let roundIndex = 0; roundIndex < roundCount; roundIndex++) {
    requestRead();
    time.nowMs += roundTripMs;
    replyToHeartbeat(node2);
  }
  requestRead();
  queue.escalateIfLate();
  expect(time.wakeAtMs - time.nowMs).toBeCloseTo(expectedDelayMs, 1);
});
