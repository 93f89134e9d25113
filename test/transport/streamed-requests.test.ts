import { status } from "@grpc/grpc-js";
import { expect, test } from "vitest";
import { waitUntil } from "../support/processes/wait-until.ts";
import { encodeGrpcFrame, openCall } from "../support/raw-call.ts";
import { MAX_MESSAGE_BYTES, startTestServer, STREAMING_PATH } from "./fixture.ts";

const LARGE_MESSAGE = encodeGrpcFrame(Buffer.alloc(MAX_MESSAGE_BYTES));
const PARTIAL_BYTES = 30_000;

/** Starts a server whose budget fits one large message, and sends the first `partialBytes` of one on `partialCall`. */
async function startWithPartialMessage(limits = {}, partialBytes = PARTIAL_BYTES) {
  const fixture = await startTestServer({
    arrivingBytes: MAX_MESSAGE_BYTES,
    smallMessageBytes: 20_000,
    ...limits,
  });
  const abortController = new AbortController();
  const partialCall = openCall(fixture.session, STREAMING_PATH, {}, abortController.signal);
  await new Promise((resolve) => partialCall.stream.write(LARGE_MESSAGE.subarray(0, partialBytes), resolve));
  await fixture.pingServer();
  function sendMessage(message) {
    const { stream, result } = openCall(fixture.session, STREAMING_PATH);
    stream.end(message);
    return result;
  }
  return { ...fixture, partialCall, abortController, sendMessage };
}

test("a large message that exceeds the budget is rejected as retryable, and a small message is accepted", async () => {
  const { sendMessage, waitForCall } = await startWithPartialMessage();

  expect(await sendMessage(LARGE_MESSAGE)).toMatchObject({
    code: status.UNAVAILABLE,
    errorCode: "OVERLOADED",
  });

  void sendMessage(encodeGrpcFrame(Buffer.alloc(20_000)));
  expect((await waitForCall()).request).toHaveLength(20_000);
});

test("a message that has arrived releases its reservation", async () => {
  const { partialCall, sendMessage, waitForCall } = await startWithPartialMessage();
  partialCall.stream.end(LARGE_MESSAGE.subarray(PARTIAL_BYTES));
  await waitForCall(0);

  void sendMessage(LARGE_MESSAGE);

  expect((await waitForCall(1)).request).toHaveLength(MAX_MESSAGE_BYTES);
});

test("a cancelled call releases its reservation", async () => {
  const { abortController, sendMessage, calls } = await startWithPartialMessage();

  abortController.abort();

  const call = await waitUntil("capacity", () => (void sendMessage(LARGE_MESSAGE), calls[0]));
  expect(call.request).toHaveLength(MAX_MESSAGE_BYTES);
});

test("a message that only declares a large length reserves nothing", async () => {
  const { sendMessage, waitForCall } = await startWithPartialMessage({}, 10);

  void sendMessage(LARGE_MESSAGE);

  expect((await waitForCall()).request).toHaveLength(MAX_MESSAGE_BYTES);
});

test("a partially received message that stalls times out", async () => {
  const { partialCall } = await startWithPartialMessage({ arrivalTimeoutMs: 10 });

  expect(await partialCall.result).toMatchObject({
    code: status.RESOURCE_EXHAUSTED,
    details: expect.stringContaining("did not arrive"),
  });
});
