import { constants } from "node:http2";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { gzipSync } from "node:zlib";
import { status } from "@grpc/grpc-js";
import { expect, test } from "vitest";
import { times } from "../support/client.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import { encodeGrpcFrame, openCall, openStream } from "../support/raw-call.ts";
import { MAX_MESSAGE_BYTES, startTestServer, STREAMING_PATH, UNARY_PATH } from "./fixture.ts";

const REQUEST = encodeGrpcFrame(Buffer.of(1));
const OVERLOADED = { code: status.UNAVAILABLE, errorCode: "OVERLOADED" };
const MIB = 1024 * 1024;

function sendRequest(session) {
  const { stream, result } = openCall(session, UNARY_PATH);
  stream.end(REQUEST);
  return result;
}

test("calls above callsPerConnection are queued by the client until an open call closes", async () => {
  const { session, calls, waitForCall, pingServer } = await startTestServer({ callsPerConnection: 2 });
  times(3, () => sendRequest(session));
  await waitForCall(1);
  await pingServer();
  expect(calls).toHaveLength(2);

  calls[0].end(Buffer.of());

  await waitForCall(2);
});

test("a port at its call limit rejects new calls as retryable until a call closes", async () => {
  const { session, dial, calls, waitForCall } = await startTestServer({ calls: 100 });
  times(100, () => sendRequest(session));
  await waitForCall(99);
  const otherSession = await dial();

  expect(await sendRequest(otherSession)).toMatchObject(OVERLOADED);

  calls[0].end(Buffer.of());
  await waitUntil("capacity", () => (void sendRequest(otherSession), calls[100]));
});

test("a call that was reset counts as open until its handler has finished", async () => {
  const handlers = Promise.withResolvers();
  const { session, calls, openUnaryCall, waitForCall } = await startTestServer(
    { calls: 3 },
    () => handlers.promise,
  );
  for (let index = 0; index < 3; index++) {
    const abortController = new AbortController();
    openUnaryCall({}, abortController.signal).stream.end(REQUEST);
    const serverCall = await waitForCall(index);
    abortController.abort();
    await waitUntil("the reset", () => serverCall.isClosed);
  }

  expect(await sendRequest(session)).toMatchObject(OVERLOADED);

  handlers.resolve();
  await waitUntil("capacity", () => (void sendRequest(session), calls[3]));
});

test("calls above callsPerIteration are rejected as retryable, and earlier and later calls are served", async () => {
  const { session, calls, waitForCall } = await startTestServer({ callsPerIteration: 16 });
  const burst = times(3000, () => openCall(session, UNARY_PATH));
  for (const { stream } of burst) stream.end(REQUEST);
  const getRejectedCalls = () =>
    burst.filter(({ stream }) => stream.rstCode === constants.NGHTTP2_REFUSED_STREAM);
  await waitUntil(
    "every call to be accepted or rejected",
    () => calls.length + getRejectedCalls().length === burst.length,
  );
  expect(getRejectedCalls().length).toBeGreaterThan(0);

  calls[0].end(Buffer.of());
  expect((await burst[0].result).code).toBe(status.OK);
  const nextCallIndex = calls.length;
  void sendRequest(session);
  await waitForCall(nextCallIndex);
});

test("at the connection limit the oldest idle connection is closed, and never one with an open call", async () => {
  const { session: busy, dial, waitForCall } = await startTestServer({ connections: 2 });
  const busyResult = sendRequest(busy);
  await waitForCall();
  const idleSession = await dial();

  void sendRequest(await dial());
  await waitForCall(1);
  await waitUntil("the idle connection to close", () => idleSession.destroyed);
  await expect(dial()).rejects.toThrow();

  (await waitForCall()).end(Buffer.of());
  expect((await busyResult).code).toBe(status.OK);
});

test("partly received requests share one byte budget, and release their reservations when they close", async () => {
  const { calls, openUnaryCall, pingServer } = await startTestServer({ arrivingBytes: MAX_MESSAGE_BYTES });
  const largeFrame = encodeGrpcFrame(Buffer.alloc(MAX_MESSAGE_BYTES));
  const abortController = new AbortController();
  await new Promise((resolve) =>
    openUnaryCall({}, abortController.signal).stream.write(largeFrame.subarray(0, 60_000), resolve),
  );
  await pingServer();

  const rejectedCall = openUnaryCall();
  rejectedCall.stream.end(largeFrame);
  expect(await rejectedCall.result).toMatchObject(OVERLOADED);

  abortController.abort();
  await waitUntil("capacity", () => (openUnaryCall().stream.end(largeFrame), calls[0]));
});

test.each([
  ["plain", {}, encodeGrpcFrame(Buffer.alloc(MAX_MESSAGE_BYTES))],
  [
    "compressed",
    { "grpc-encoding": "gzip" },
    encodeGrpcFrame(gzipSync(Buffer.alloc(MAX_MESSAGE_BYTES)), { compressed: 1 }),
  ],
])("a %s request stays reserved until its body ends", async (_, headers, body) => {
  const { openUnaryCall } = await startTestServer({ arrivingBytes: MAX_MESSAGE_BYTES });
  const unfinishedCalls = times(2, () => openUnaryCall(headers));
  for (const { stream } of unfinishedCalls) stream.write(body);

  expect(await Promise.race(unfinishedCalls.map(({ result }) => result))).toMatchObject(OVERLOADED);
});

test("a request that only declares a large length does not exhaust the budget", async () => {
  const { openUnaryCall, waitForCall, pingServer } = await startTestServer({
    arrivingBytes: 1.5 * MAX_MESSAGE_BYTES,
  });
  const largeFrame = encodeGrpcFrame(Buffer.alloc(MAX_MESSAGE_BYTES));
  await new Promise((resolve) => openUnaryCall().stream.write(largeFrame.subarray(0, 10), resolve));
  await pingServer();

  openUnaryCall().stream.end(largeFrame);

  expect((await waitForCall()).request).toHaveLength(MAX_MESSAGE_BYTES);
});

test.each([
  ["within its message", REQUEST.subarray(0, -1)],
  ["before the end of its body", REQUEST],
])("a request that stalls %s times out", async (_, bytes) => {
  const { stream, result } = (await startTestServer({ arrivalTimeoutMs: 10 })).openUnaryCall();
  stream.write(bytes);

  expect(await result).toMatchObject({
    code: status.RESOURCE_EXHAUSTED,
    details: expect.stringContaining("did not arrive"),
  });
});

const isReset = (stream) => stream.rstCode === constants.NGHTTP2_ENHANCE_YOUR_CALM;
const endCall = (call, bytes) => call.end(bytes);
const writeToCall = (call, bytes) => call.write(bytes);

test.each([
  ["unary responses, after unreadGraceMs", UNARY_PATH, endCall, { unreadGraceMs: 10 }],
  [
    "unary responses, immediately above unreadPeakBytes",
    UNARY_PATH,
    endCall,
    { unreadGraceMs: 600_000, unreadPeakBytes: 4.5 * MIB },
  ],
  ["streams, after unreadGraceMs", STREAMING_PATH, writeToCall, { unreadGraceMs: 10 }],
])(
  "the oldest unread responses are reset until the rest fit in unreadBytes: %s",
  async (_, path, respond, limits) => {
    const { session, waitForCall, pingServer } = await startTestServer({ unreadBytes: 4.5 * MIB, ...limits });
    const streams = times(12, () => openStream(session, path).end(REQUEST));
    for (const index of streams.keys()) respond(await waitForCall(index), Buffer.alloc(MIB));

    await waitUntil("the resets", () => streams.slice(0, 7).every(isReset));
    await pingServer();

    expect(streams.slice(8).some(isReset)).toBe(false);
  },
);

test("responses that together exceed unreadBytes all arrive if their clients read them", async () => {
  const { session, calls, waitForCall } = await startTestServer({ unreadBytes: MIB, unreadGraceMs: 600_000 });
  const responses = times(8, () => sendRequest(session));
  await waitForCall(7);

  for (const call of calls) call.end(Buffer.alloc(MIB));

  for (const { code } of await Promise.all(responses)) expect(code).toBe(status.OK);
});

test("an idle port frees the requests of its closed calls", async () => {
  const { calls, openUnaryCall, waitForCall } = await startTestServer();
  const { stream, result } = openUnaryCall();
  stream.end(encodeGrpcFrame(Buffer.alloc(MAX_MESSAGE_BYTES)));
  const request = new WeakRef((await waitForCall()).request);

  calls.pop().end(Buffer.of());
  await result;

  setFlagsFromString("--expose-gc");
  const collectGarbage = runInNewContext("gc");
  await waitUntil("the request to be freed", () => (collectGarbage(), !request.deref()));
});
