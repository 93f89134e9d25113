import { once } from "node:events";
import { status } from "@grpc/grpc-js";
import { expect, test } from "vitest";
import { MetaError } from "../../src/common/errors.ts";
import { toGrpcStatus } from "../../src/grpc/status.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import { encodeGrpcFrame, openStream } from "../support/raw-call.ts";
import {
  DUPLEX_PATH,
  MAX_MESSAGE_BYTES,
  startTestServer,
  UNARY_PATH,
  PAUSED_GRPC_JS_PATH,
} from "./fixture.ts";

test.each([0, 3, MAX_MESSAGE_BYTES])(
  "a request of %i bytes arrives complete and once, regardless of chunk boundaries",
  async (size) => {
    const { calls, openUnaryCall, waitForCall, pingServer } = await startTestServer();
    const message = Buffer.alloc(size, "abc");
    const bytes = encodeGrpcFrame(message);
    const { stream, result } = openUnaryCall();
    for (const byte of bytes.subarray(0, 7)) {
      await new Promise((resolve) => stream.write(Buffer.of(byte), resolve));
      await pingServer();
    }
    stream.end(bytes.subarray(7));

    const call = await waitForCall();
    call.end(call.request);

    const { code, body } = await result;
    expect([code, body.equals(bytes), calls.length]).toEqual([status.OK, true, 1]);
  },
);

test.each([
  ["no message", Buffer.of(), status.UNIMPLEMENTED],
  ["half a prefix", Buffer.of(0, 0), status.INVALID_ARGUMENT],
  ["half a message", encodeGrpcFrame(Buffer.of(1), { length: 2 }), status.INVALID_ARGUMENT],
  [
    "a compressed message but no grpc-encoding",
    encodeGrpcFrame(Buffer.of(1), { compressed: 1 }),
    status.INTERNAL,
  ],
  [
    "a message over the limit",
    encodeGrpcFrame(Buffer.alloc(MAX_MESSAGE_BYTES + 1)),
    status.RESOURCE_EXHAUSTED,
  ],
])("a call with %s is rejected, and never handled", async (_description, bytes, code) => {
  const { calls, openUnaryCall } = await startTestServer();
  const { stream, result } = openUnaryCall();
  stream.end(bytes);

  expect((await result).code).toBe(code);
  expect(calls).toEqual([]);
});

test("a length over the limit is rejected before the message is sent", async () => {
  const { stream, result } = (await startTestServer()).openUnaryCall();
  stream.write(encodeGrpcFrame(Buffer.of(), { length: 2 ** 32 - 1 }));

  expect((await result).code).toBe(status.RESOURCE_EXHAUSTED);
});

test("an error message with special characters arrives unchanged", async () => {
  const { openUnaryCall, waitForCall } = await startTestServer();
  const { stream, result } = openUnaryCall();
  const details = " 100% é\r\nx: y";
  stream.end(encodeGrpcFrame(Buffer.of()));

  (await waitForCall()).fail(toGrpcStatus(new MetaError("UNAVAILABLE", details)));

  expect(await result).toMatchObject({ code: status.UNAVAILABLE, details });
});

test.each(["cancels", "disconnects"])("a late response to a caller who %s is dropped", async (action) => {
  const { session, openUnaryCall, waitForCall } = await startTestServer();
  const abortController = new AbortController();
  openUnaryCall({}, abortController.signal).stream.end(encodeGrpcFrame(Buffer.of(1)));
  const call = await waitForCall();
  expect(call.isClosed).toBe(false);

  if (action === "cancels") abortController.abort();
  else session.destroy();
  await waitUntil("the cancellation", () => call.isClosed);

  expect(() => call.end(Buffer.of())).not.toThrow();
  expect(() => call.fail(toGrpcStatus(new Error("late")))).not.toThrow();
});

test("a call in flight receives its response while the server closes", async () => {
  const { server, session, openUnaryCall, waitForCall } = await startTestServer();
  const { stream, result } = openUnaryCall();
  stream.end(encodeGrpcFrame(Buffer.of(1)));
  const call = await waitForCall();

  const closePromise = server.close(600_000);
  await once(session, "goaway");
  call.end(Buffer.of(2));

  expect(await result).toMatchObject({ code: status.OK, body: encodeGrpcFrame(Buffer.of(2)) });
  await closePromise;
});

test("a request that never ends is closed after the grace period, and never handled", async () => {
  const { server, calls, openUnaryCall, pingServer } = await startTestServer();
  const { stream } = openUnaryCall();
  await new Promise((resolve) => stream.write(encodeGrpcFrame(Buffer.of(1), { length: 2 }), resolve));
  await pingServer();

  await server.close(10);

  await waitUntil("the call to close", () => stream.destroyed);
  expect(calls).toEqual([]);
});

test("a call is closed once its grpc-timeout has passed, even if its caller stays connected", async () => {
  const { openUnaryCall, waitForCall } = await startTestServer();
  openUnaryCall({ "grpc-timeout": "99999999H" }).stream.end(encodeGrpcFrame(Buffer.of(1)));
  const longTimeoutCall = await waitForCall();
  const { stream, result } = openUnaryCall({ "grpc-timeout": "1m" });
  stream.end(encodeGrpcFrame(Buffer.of(1)));

  expect(await result).toMatchObject({ code: status.DEADLINE_EXCEEDED, errorCode: "OUTCOME_UNKNOWN" });
  expect(longTimeoutCall.isClosed).toBe(false);
});

test("the headers, messages and trailers of a short response are sent in one write", async () => {
  const { openUnaryCall, waitForCall } = await startTestServer();
  async function isClosedAfterOneWrite(index: number): Promise<boolean> {
    const { stream, result } = openUnaryCall();
    stream.end(encodeGrpcFrame(Buffer.of(1)));
    const call = await waitForCall(index);
    call.send(Buffer.of(1));
    call.end(Buffer.of(2));
    // Node writes a session's frames just before it runs the next immediates, and closes a stream with its last frame.
    await new Promise(setImmediate);
    const isClosed = call.stream.closed;
    expect(await result).toMatchObject({
      code: status.OK,
      body: Buffer.of(0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 2),
    });
    return isClosed;
  }

  // The first response of a process uses Node's public `sendTrailers`.
  await isClosedAfterOneWrite(0);
  expect(await isClosedAfterOneWrite(1)).toBe(true);
});

test("only one write is buffered for a caller that does not read, regardless of message size", async () => {
  const { session, waitForCall, pingServer } = await startTestServer();
  openStream(session, UNARY_PATH).end(encodeGrpcFrame(Buffer.of(1)));
  const call = await waitForCall();

  do {
    call.send(Buffer.alloc(1000));
    await pingServer();
    await pingServer();
  } while (call.isWritable);

  expect(call.stream.writableLength).toBe(1005);
});

test.each(["HEAD", "GET"])("a %s request is not dispatched to a handler", async (method) => {
  const { session, calls } = await startTestServer();
  const headers = { ":method": method, ":path": UNARY_PATH, "content-type": "application/grpc" };
  const stream = session.request(headers, { endStream: false }).on("error", () => undefined);
  stream.end(encodeGrpcFrame(Buffer.of(1)));

  const [response] = await once(stream, "response");

  expect(Number(response["grpc-status"])).toBe(status.UNIMPLEMENTED);
  expect(calls).toEqual([]);
});

test("a reset without an error code closes a call whose requests are not being read", async () => {
  const { session, waitForCall, pingServer } = await startTestServer();
  const stream = openStream(session, DUPLEX_PATH);
  for (let count = 0; count < 3; count++) {
    await new Promise((resolve) => stream.write(encodeGrpcFrame(Buffer.of(count)), resolve));
    await pingServer();
  }
  const call = await waitForCall();
  const closePromise = new Promise((resolve) => call.onClose(resolve));

  stream.close();

  await closePromise;
  await waitUntil("the stream to be freed", () => call.stream.destroyed);
});

test("a reset without an error code also cancels a call that grpc-js serves", async () => {
  const { session, waitForCall, pingServer } = await startTestServer();
  const stream = openStream(session, PAUSED_GRPC_JS_PATH);
  for (let count = 0; count < 3; count++) {
    await new Promise((resolve) => stream.write(encodeGrpcFrame(Buffer.of(count)), resolve));
    await pingServer();
  }
  const cancelledPromise = once(await waitForCall(), "cancelled");

  stream.close();

  expect(await cancelledPromise).toEqual(["cancelled"]);
});
