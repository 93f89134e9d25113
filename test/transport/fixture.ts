import { onTestFinished } from "vitest";
import { formatAddress } from "../../src/common/address.ts";
import { startGrpcServer } from "../../src/transport/grpc-server.ts";
import { PreAuthLimiter } from "../../src/transport/admission/pre-auth-limiter.ts";
import { PORT_LIMITS } from "../../src/transport/admission/admission-controller.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import { passThroughBytes, dialHttp2, openCall } from "../support/raw-call.ts";

export const MAX_MESSAGE_BYTES = 100_000;
export const UNARY_PATH = "/test.Service/Call";
export const DUPLEX_PATH = "/test.Service/Duplex";
export const PAUSED_GRPC_JS_PATH = "/test.Service/Paused";
export const STREAMING_PATH = "/test.Service/Stream";

/** Starts a server that authenticates every client. The test sends the responses. grpc-js serves STREAMING_PATH. */
export async function startTestServer(limits = {}, handleCall = async () => {}) {
  const calls = [];
  const codec = { requestDeserialize: passThroughBytes, responseSerialize: passThroughBytes };
  const definition = {
    Stream: { path: STREAMING_PATH, responseStream: true, ...codec },
    Paused: { path: PAUSED_GRPC_JS_PATH, requestStream: true, responseStream: true, ...codec },
  };
  const onRequest = (call, request) => {
    calls.push(Object.assign(call, { request }));
    return handleCall();
  };
  const server = await startGrpcServer({
    address: { host: "127.0.0.1", port: 0 },
    setting: "some_address",
    services: [
      { name: "test.Service", handlers: { Call: { onRequest }, Duplex: { onRequestStream: onRequest } } },
      {
        definition,
        implementation: { Stream: (call) => calls.push(call), Paused: (call) => calls.push(call) },
      },
    ],
    maxMessageBytes: MAX_MESSAGE_BYTES,
    preAuthLimiter: new PreAuthLimiter(() => true),
    limits: { ...PORT_LIMITS, ...limits },
  });
  onTestFinished(() => server.close(0));
  const dial = () => dialHttp2(formatAddress(server.address));
  const session = await dial();
  const openUnaryCall = (headers = {}, signal?: AbortSignal) =>
    openCall(session, UNARY_PATH, headers, signal);
  const waitForCall = (index = 0) => waitUntil("the call", () => calls[index]);
  /** Resolves after the server has read everything that was written earlier. */
  const pingServer = () => new Promise((resolve) => session.ping(resolve));
  return { server, session, dial, calls, openUnaryCall, waitForCall, pingServer };
}
