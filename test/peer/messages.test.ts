import { randomBytes } from "node:crypto";
import * as fc from "fast-check";
import { expect, test, vi } from "vitest";
import { hasCode } from "../../src/common/errors.ts";
import type { PeerMessage } from "../../src/node/interfaces/network.ts";
import { Dialer } from "../../src/peer/dialer.ts";
import { decodeFrame, encodeFrame, MAX_FRAME_BYTES } from "../../src/peer/frames.ts";
import { FrameDecoder } from "../../src/peer/frame-decoder.ts";
import { MAX_QUEUED_BULK_BYTES, SendQueue } from "../../src/peer/send-queue.ts";
import { resolveHost } from "../../src/peer/connect.ts";
import { decodeWriteRequest } from "../../src/protocol/codec/decode-commands.ts";
import { encodeWriteRequest } from "../../src/protocol/codec/encode-commands.ts";
import { NO_MEMBERSHIP } from "../../src/raft/membership.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import {
  createAppend,
  createHeartbeat,
  sendHeartbeatsUntilReceived,
  route,
  startPeer,
  startProxy,
} from "./fixture.ts";

const MIB = 1024 * 1024;
const MAX_INTEGER = Number.MAX_SAFE_INTEGER;
const member = {
  id: MAX_INTEGER,
  incarnation: "a",
  addresses: { raft: "a:1" },
  role: "voter",
  weight: 1,
  group: "",
} as const;

const SUBMISSION = encodeWriteRequest({
  author: { user: "u", address: "a" },
  commands: [{ kind: "openSession" }],
});

const EVERY_KIND: PeerMessage[] = [
  {
    kind: "append",
    term: MAX_INTEGER,
    previous: { term: 0, index: MAX_INTEGER - 2 },
    entries: [
      { term: 3, index: MAX_INTEGER - 1, payload: Buffer.from("payload") },
      {
        term: MAX_INTEGER,
        index: MAX_INTEGER,
        payload: Buffer.alloc(0),
        membership: { ...NO_MEMBERSHIP, members: [member] },
      },
    ],
    commit: 2 ** 32,
  },
  { kind: "append", term: 0, previous: { term: 0, index: 0 }, entries: [], commit: 0 },
  { kind: "forward", term: 1, bootId: "b", number: 2, settledBelow: 1, submissions: [SUBMISSION] },
  { kind: "vote", term: 2, pre: true, transfer: false, last: { term: 0, index: 0 } },
  { kind: "voteReply", term: 2, pre: false, granted: true },
  { kind: "accepted", term: 2, index: MAX_INTEGER, eager: true },
  { kind: "rejected", term: 2, index: 9, hint: { term: 1, index: 4 } },
  { kind: "heartbeat", term: 0, round: 0, commit: 0, leaseStartMs: MAX_INTEGER },
  { kind: "heartbeatReply", term: 2, round: 7, leaseStartMs: 9 },
  { kind: "needSnapshot", term: 2, index: 5 },
  { kind: "takeOver", term: 2 },
  { kind: "readIndex", bootId: "b", number: 1 },
  { kind: "readIndexReply", bootId: "b", number: 1, index: 8 },
];

function takeAllFrames(sendQueue: SendQueue): Buffer[] {
  const frames = [];
  while (sendQueue.length > 0) frames.push(sendQueue.takeFrame().bytes);
  return frames;
}

test("every kind of message arrives exactly as it was sent, and is counted", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  for (const message of EVERY_KIND) a.network.send(b.address, route, message);

  await b.waitForMessages(EVERY_KIND.length);
  expect(b.received).toEqual(EVERY_KIND.map((message) => ({ route, message })));
  const sent = a.network.traffic.getOutbound(route.to.id);
  expect(sent).toMatchObject({ address: b.address, isConnected: true, droppedMessages: 0 });
  expect(sent.sentBytes).toBeGreaterThan(0);
  expect(b.network.traffic.getInbound(route.fromAddress).receivedBytes).toBe(sent.sentBytes);
});

test("a forwarded write that cannot be decoded arrives as a `refuse` command, and the other writes arrive unchanged", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const submissions = [SUBMISSION.subarray(0, -1), SUBMISSION, Buffer.of(0x78, 1)];
  a.network.send(b.address, route, {
    kind: "forward",
    term: 1,
    bootId: "b",
    number: 1,
    settledBelow: 0,
    submissions,
  });

  await b.waitForMessages(1);
  expect(b.received[0].message.submissions.map((bytes) => decodeWriteRequest(bytes).commands)).toMatchObject([
    [{ kind: "refuse", code: "UNAVAILABLE" }],
    [{ kind: "openSession" }],
    [{ kind: "refuse", code: "UNAVAILABLE" }],
  ]);
});

test("a 40 MB entry arrives intact and in order, and a heartbeat sent after it does not wait for it", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const payload = randomBytes(40 * MIB);
  a.network.send(b.address, route, createAppend(1, payload));
  a.network.send(b.address, route, createAppend(2, Buffer.from("small")));
  a.network.send(b.address, route, createHeartbeat(1));

  await b.waitForMessages(3);
  const [first, second, third] = b.received.map(({ message }) => message);
  expect(first).toEqual(createHeartbeat(1));
  expect(second.entries[0].payload.equals(payload)).toBe(true);
  expect(third).toEqual(createAppend(2, Buffer.from("small")));
});

test("queued messages share a frame, which includes a message header only when it changes", () => {
  const sendQueue = new SendQueue();
  const nextEpochRoute = { ...route, epoch: 1 };
  for (const header of [route, route, nextEpochRoute, nextEpochRoute])
    sendQueue.add(header, createHeartbeat(1));

  const frames = takeAllFrames(sendQueue);
  expect(frames).toHaveLength(1);
  expect(decodeFrame(frames[0]).messages.map((wire) => wire.route?.epoch)).toEqual([
    0,
    undefined,
    1,
    undefined,
  ]);
});

test("any mix of sizes and headers preserves the headers and the order of appends, in frames within the limit", async () => {
  const routes = [route, { ...route, epoch: 1 }];
  const size = fc.constantFrom(undefined, 0, 1000, MIB - 128, MIB - 127, 2 * MIB + 5);
  const sends = fc.array(fc.record({ size, route: fc.constantFrom(...routes), thenFlush: fc.boolean() }));
  const property = fc.property(sends, (sends) => {
    const [sendQueue, decoder] = [new SendQueue(), new FrameDecoder()];
    const frames: Buffer[] = [];
    const sent = sends.map(({ size, route, thenFlush }, index) => {
      const message =
        size === undefined ? createHeartbeat(index) : createAppend(index + 1, Buffer.alloc(size));
      sendQueue.add(route, message);
      if (thenFlush) frames.push(sendQueue.takeFrame().bytes);
      return { route, message };
    });
    frames.push(...takeAllFrames(sendQueue));
    const summarizeDeliveries = (deliveries, kind) =>
      deliveries
        .filter(({ message }) => message.kind === kind)
        .map(({ route, message }) => [
          route,
          message.round,
          message.previous,
          message.entries?.[0].payload.length,
        ]);

    const received = frames.flatMap((frame) => decoder.decode(frame));
    for (const kind of ["append", "heartbeat"])
      expect(summarizeDeliveries(received, kind)).toEqual(summarizeDeliveries(sent, kind));
    expect(frames.every((frame) => frame.length <= MAX_FRAME_BYTES)).toBe(true);
  });
  await fc.assert(property, { numRuns: 50, seed: 1 });
});

test("a full queue drops appends and still accepts heartbeats", () => {
  const sendQueue = new SendQueue();
  const payload = Buffer.alloc(MIB);
  const wasAccepted = Array.from({ length: 100 }, (_, index) =>
    sendQueue.add(route, createAppend(index + 1, payload)),
  );

  expect(wasAccepted.filter(Boolean)).toHaveLength(MAX_QUEUED_BULK_BYTES / MIB);
  expect(sendQueue.add(route, createHeartbeat(1))).toBe(true);
});

const previousLogId = { term: 1, index: 1 };
test.each([
  ["no header", { heartbeat: { term: 1 } }],
  ["an incomplete header", { route: { clusterId: "c" }, heartbeat: { term: 1 } }],
  ["a term above 2^53", { route, heartbeat: { term: "9007199254740993" } }],
  ["a vote without a log position", { route, vote: { term: 1 } }],
  [
    "an entry from a future term",
    { route, append: { term: 1, previous: previousLogId, entries: [{ term: 2 }] } },
  ],
  [
    "entries whose terms decrease",
    { route, append: { term: 3, previous: previousLogId, entries: [{ term: 3 }, { term: 2 }] } },
  ],
  [
    "an index past 2^53",
    { route, append: { term: 1, previous: { term: 1, index: MAX_INTEGER }, entries: [{ term: 1 }] } },
  ],
  [
    "a membership that is not JSON",
    { route, append: { term: 1, previous: previousLogId, entries: [{ term: 1, membershipJson: "{" }] } },
  ],
  [
    "a membership of the wrong shape",
    { route, append: { term: 1, previous: previousLogId, entries: [{ term: 1, membershipJson: "{}" }] } },
  ],
])("a message with %s is rejected", (_, wire) => {
  expect(() => new FrameDecoder().decode(encodeFrame({ messages: [wire] }))).toThrow(/malformed message/);
});

test("a corrupted frame is delivered or rejected as malformed, and never throws anything else", async () => {
  const sendQueue = new SendQueue();
  for (const message of EVERY_KIND) sendQueue.add(route, message);
  const frame = sendQueue.takeFrame().bytes;
  const property = fc.property(fc.nat(frame.length - 1), fc.nat(255), (offset, byte) => {
    try {
      return new FrameDecoder()
        .decode(Buffer.from(frame).fill(byte, offset, offset + 1))
        .every(({ message }) => message.kind);
    } catch (error) {
      return hasCode(error, "INVALID_ARGUMENT");
    }
  });
  await fc.assert(property, { numRuns: 3000, seed: 1 });
});

test("a malformed frame closes only its own stream", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  await sendHeartbeatsUntilReceived(a, b);
  const connection = await new Dialer(a.security, resolveHost).open(
    b.address,
    "Deliver",
    new AbortController().signal,
  );

  connection.stream.writeBytes(Buffer.from([0xff, 0xff, 0xff]));

  await expect(connection.stream.readBytes()).rejects.toThrow(/malformed message/);
  connection.close();
  await sendHeartbeatsUntilReceived(a, b);
});

test("a response returns on the stream of its request, and any other message on the sender's own link", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const proxy = await startProxy(a.address);
  proxy.isUnresponsive = true;
  const requestRoute = { ...route, fromAddress: proxy.address };
  const responseRoute = { ...route, from: route.to, fromAddress: b.address, to: route.from };
  const response = { kind: "heartbeatReply", term: 1, round: 1, leaseStartMs: 0 };
  a.network.send(b.address, requestRoute, createHeartbeat(1));
  await b.waitForMessages(1);

  b.network.send(proxy.address, responseRoute, { kind: "takeOver", term: 1 });
  b.network.send(proxy.address, responseRoute, response);

  await a.waitForMessages(1);
  expect(a.received).toEqual([{ route: responseRoute, message: response }]);
});

test("a dialer that would not accept the listener receives its responses on a stream that the listener opens", async () => {
  const [a, b] = [await startPeer(), await startPeer()];
  const responseRoute = { ...route, from: route.to, fromAddress: b.address, to: route.from };
  vi.spyOn(a.security, "acceptsMessagesFrom").mockReturnValue(false);
  a.network.send(b.address, { ...route, fromAddress: a.address }, createHeartbeat(1));
  await b.waitForMessages(1);

  b.network.send(a.address, responseRoute, { kind: "heartbeatReply", term: 1, round: 1, leaseStartMs: 0 });

  await waitUntil(
    "the rejected stream",
    () => b.network.traffic.getOutbound(route.from.id).droppedMessages === 1,
  );
  expect(a.received).toEqual([]);
});
