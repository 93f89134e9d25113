import { once } from "node:events";
import { connect } from "node:http2";
import { status } from "@grpc/grpc-js";
import { expect, onTestFinished, test, vi } from "vitest";
import { FLOW_CONTROL_WINDOW_BYTES } from "../../src/grpc/channel-options.ts";
import { createHeaderCheck } from "../../src/grpc-api/header-check.ts";
import { TOKEN_HEADER } from "../../src/databend/version.ts";
import { startGrpcServer } from "../../src/transport/grpc-server.ts";
import { PreAuthLimiter } from "../../src/transport/admission/pre-auth-limiter.ts";
import {
  createAccessControl,
  appUser,
  getCredentials,
  LOOPBACK,
  createAccessSettings,
} from "../access/fixture.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import { passThroughBytes, encodeGrpcFrame, openCall } from "../support/raw-call.ts";
import { createBasicAuthHeader } from "../support/secure-settings.ts";

const HANDSHAKE_PATH = "/meta.MetaService/Handshake";
const WRITE_PATH = "/meta.MetaService/Transaction";
const PIPELINE_PATH = "/raftmeta.v1.Pipeline/Connect";
const LIMITS = { connections: 3, calls: 4, bytesPerCall: 1024, resetsPerWindow: 10 };
const LARGE_BYTES = 1024 * 1024;

/** Starts a server whose methods respond once they have received the whole request. */
async function startServer() {
  const { access } = createAccessControl(createAccessSettings(appUser));
  const paths = [HANDSHAKE_PATH, WRITE_PATH, PIPELINE_PATH];
  const defineMethod = (path) => ({
    path,
    requestDeserialize: passThroughBytes,
    responseSerialize: passThroughBytes,
  });
  const respondEmpty = (_call, respond) => respond(null, Buffer.alloc(0));
  const server = await startGrpcServer({
    address: { host: LOOPBACK, port: 0 },
    setting: "some_address",
    services: [
      {
        definition: Object.fromEntries(paths.map((path) => [path, defineMethod(path)])),
        implementation: Object.fromEntries(paths.map((path) => [path, respondEmpty])),
      },
    ],
    maxMessageBytes: LARGE_BYTES,
    preAuthLimiter: new PreAuthLimiter(createHeaderCheck(access), LIMITS),
  });
  onTestFinished(() => server.close(0));
  const token = await access.login(LOOPBACK, getCredentials(appUser), "another-connection");

  async function dial() {
    const session = connect(`http://${LOOPBACK}:${server.address.port}`).on("error", () => undefined);
    onTestFinished(() => session.destroy());
    await once(session, "remoteSettings");
    const open = (path, headers = {}) =>
      session
        .request({ ":method": "POST", ":path": path, "content-type": "application/grpc", ...headers })
        .on("error", () => undefined)
        .resume();
    const call = async (path, bytes, headers = {}) =>
      Number(
        (await once(open(path, headers).end(encodeGrpcFrame(Buffer.alloc(bytes))), "trailers"))[0][
          "grpc-status"
        ],
      );
    return {
      session,
      open,
      call,
      waitForDisconnect: () => waitUntil("the connection to close", () => session.destroyed),
    };
  }
  return { dial, tokenHeader: { [TOKEN_HEADER]: Buffer.from(token).toString("base64") } };
}

test.each([
  ["no token", WRITE_PATH, {}, status.UNAUTHENTICATED],
  ["a wrong token", WRITE_PATH, { [TOKEN_HEADER]: "AAAA" }, status.UNAUTHENTICATED],
  [
    "a wrong password",
    PIPELINE_PATH,
    createBasicAuthHeader({ username: "app", password: "no" }),
    status.UNAUTHENTICATED,
  ],
  ["compression before its login", HANDSHAKE_PATH, { "grpc-encoding": "gzip" }, status.INVALID_ARGUMENT],
])("a call with %s is rejected before it has sent its body", async (_description, path, headers, code) => {
  const caller = await (await startServer()).dial();

  const [response] = await once(caller.open(path, headers), "response");

  expect(Number(response["grpc-status"])).toBe(code);
  expect(caller.session.remoteSettings.initialWindowSize).toBe(65_535);
});

test("a small unauthenticated call is served, and a large one closes its connection", async () => {
  const caller = await (await startServer()).dial();
  expect(await caller.call(HANDSHAKE_PATH, 100)).toBe(status.OK);

  caller
    .open(HANDSHAKE_PATH)
    .write(encodeGrpcFrame(Buffer.alloc(LARGE_BYTES)).subarray(0, 2 * LIMITS.bytesPerCall));

  await caller.waitForDisconnect();
});

test("a token or a password removes the limits, starting with the first call", async () => {
  const { dial, tokenHeader } = await startServer();
  for (const [path, headers, length] of [
    [WRITE_PATH, tokenHeader, 2 * LIMITS.calls],
    [PIPELINE_PATH, createBasicAuthHeader(getCredentials(appUser)), 1],
  ]) {
    const caller = await dial();

    const calls = Array.from({ length }, () => caller.call(path, LARGE_BYTES, headers));

    expect(await Promise.all(calls)).toEqual(calls.map(() => status.OK));
    expect(caller.session.remoteSettings.initialWindowSize).toBe(FLOW_CONTROL_WINDOW_BYTES);
  }
});

test("idle unauthenticated connections and calls are limited, and evict no authenticated connection", async () => {
  const { dial, tokenHeader } = await startServer();
  const user = await dial();
  await user.call(WRITE_PATH, 1, tokenHeader);

  const idleClient = await dial();
  for (let count = 1; count < LIMITS.connections; count++) await dial();
  const floodingClient = await dial();
  await idleClient.waitForDisconnect();
  for (let count = 0; count <= LIMITS.calls; count++) floodingClient.open(HANDSHAKE_PATH);
  await floodingClient.waitForDisconnect();

  expect(await user.call(WRITE_PATH, LARGE_BYTES, tokenHeader)).toBe(status.OK);
  expect(await (await dial()).call(HANDSHAKE_PATH, 1)).toBe(status.OK);
});

test("stream resets close an unauthenticated connection, and never an authenticated one", async () => {
  const { dial, tokenHeader } = await startServer();
  const [anonymous, user] = [await dial(), await dial()];
  const resetCall = async ({ session, open }, path, headers = {}) => {
    const stream = open(path, headers);
    await new Promise((resolve) => stream.write(Buffer.of(0), resolve));
    if (!stream.destroyed)
      await once(stream.destroy(new DOMException("", "AbortError")), "close").catch(() => {});
    return session.destroyed;
  };

  await waitUntil(
    "the connection to be closed",
    () => anonymous.session.destroyed || resetCall(anonymous, HANDSHAKE_PATH),
  );
  for (let count = 0; count < 3000; count++) await resetCall(user, WRITE_PATH, tokenHeader);

  expect(await user.call(WRITE_PATH, 1, tokenHeader)).toBe(status.OK);
});

test("a header that grpc-js cannot parse is not printed", async () => {
  const consoleError = vi.spyOn(console, "error");
  onTestFinished(() => consoleError.mockRestore());
  const caller = await (await startServer()).dial();

  await caller.call(HANDSHAKE_PATH, 1, { authorization: "pässword" });

  expect(consoleError).not.toHaveBeenCalled();
});

test.each(["handler", "header check"])(
  "each %s that outlives an unauthenticated call counts towards a limit that does not affect other addresses",
  async (blockedStep) => {
    const handlerBarrier = Promise.withResolvers();
    const blockUntilResolved = vi.fn(() => handlerBarrier.promise);
    const onRequestStream = blockedStep === "handler" ? blockUntilResolved : async (call) => call.end();
    const server = await startGrpcServer({
      address: { host: LOOPBACK, port: 0 },
      setting: "some_address",
      services: [{ name: "meta.MetaService", handlers: { Handshake: { onRequestStream } } }],
      maxMessageBytes: LARGE_BYTES,
      preAuthLimiter: new PreAuthLimiter(
        blockedStep === "handler" ? () => false : blockUntilResolved,
        LIMITS,
      ),
    });
    onTestFinished(() => server.close(0));
    const dialFrom = (localAddress) => {
      const session = connect(`http://${LOOPBACK}:${server.address.port}`, { localAddress });
      onTestFinished(() => session.destroy());
      return session.on("error", () => undefined);
    };
    const session = dialFrom(LOOPBACK);
    for (let count = 1; count <= LIMITS.calls; count++) {
      const abortController = new AbortController();
      openCall(session, HANDSHAKE_PATH, {}, abortController.signal);
      await waitUntil("the call", () => blockUntilResolved.mock.calls.length === count);
      abortController.abort();
      for (let ping = 0; ping < 2; ping++) await new Promise((resolve) => session.ping(resolve));
    }

    expect((await openCall(session, HANDSHAKE_PATH).result).errorCode).toBe("OVERLOADED");
    openCall(dialFrom("127.0.0.2"), HANDSHAKE_PATH);
    await waitUntil(
      "the other address's call",
      () => blockUntilResolved.mock.calls.length === LIMITS.calls + 1,
    );

    handlerBarrier.resolve(false);
    await new Promise(setImmediate);
    openCall(session, HANDSHAKE_PATH);
    await waitUntil("capacity", () => blockUntilResolved.mock.calls.length === LIMITS.calls + 2);
  },
);
