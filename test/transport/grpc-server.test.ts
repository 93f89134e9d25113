import { once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import { connect } from "node:net";
import { Metadata, status } from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { ERROR_CODES, MetaError } from "../../src/common/errors.ts";
import { FLOW_CONTROL_WINDOW_BYTES } from "../../src/grpc/channel-options.ts";
import { fromGrpcStatus, toGrpcStatus } from "../../src/grpc/status.ts";
import { startGrpcServer } from "../../src/transport/grpc-server.ts";
import { PreAuthLimiter } from "../../src/transport/admission/pre-auth-limiter.ts";
import { getRemoteAddress } from "../../src/common/remote-address.ts";
import { waitUntil } from "../support/processes/wait-until.ts";

async function startServer(host = "127.0.0.1", port = 0) {
  const address = { host, port };
  const server = await startGrpcServer({
    address,
    setting: "some_address",
    services: [],
    maxMessageBytes: 1024,
    preAuthLimiter: new PreAuthLimiter(() => true),
  });
  onTestFinished(() => server.close());
  return server;
}

test("a port in use fails with an error that names the setting, also for a host name", async () => {
  const { port } = (await startServer()).address;

  await expect(startServer("localhost", port)).rejects.toMatchObject({
    code: "ADDRESS_IN_USE",
    message: expect.stringMatching(`localhost:${port}.*some_address`),
  });
});

test("an authenticated client is granted a flow control window much larger than HTTP/2's default", async () => {
  const session = connectHttp2(`http://127.0.0.1:${(await startServer()).address.port}`);
  onTestFinished(() => session.destroy());
  await once(session.request({ ":path": "/" }).resume(), "close");

  await waitUntil(
    "the connection's window",
    () => session.state.remoteWindowSize === FLOW_CONTROL_WINDOW_BYTES,
  );
  expect(session.remoteSettings.initialWindowSize).toBe(FLOW_CONTROL_WINDOW_BYTES);
});

test("closing does not wait for an unresponsive connection, and frees the port", async () => {
  const server = await startServer();
  const socket = connect({ ...server.address, allowHalfOpen: true }).on("error", () => undefined);
  onTestFinished(() => void socket.destroy());
  await once(socket, "data");

  await server.close();

  expect((await startServer("127.0.0.1", server.address.port)).address).toEqual(server.address);
});

test("getRemoteAddress strips the port from IPv4 and IPv6 addresses", () => {
  const peers = ["127.0.0.1:5", "::1:5", "::ffff:192.0.2.1:5", "unknown"];

  expect(peers.map((peer) => getRemoteAddress({ getPeer: () => peer }))).toEqual([
    "127.0.0.1",
    "::1",
    "::ffff:192.0.2.1",
    "unknown",
  ]);
});

test("every error code round-trips through a gRPC status, and gRPC's own failures map to the fallback code", () => {
  for (const code of ERROR_CODES) {
    expect(fromGrpcStatus(toGrpcStatus(new MetaError(code, "why")), "CANCELLED")).toMatchObject({
      code,
      message: "why",
    });
  }
  const connectionError = { code: status.UNAVAILABLE, details: "dropped", metadata: new Metadata() };
  expect(fromGrpcStatus(connectionError, "OUTCOME_UNKNOWN").code).toBe("OUTCOME_UNKNOWN");
});

test("a write with an unknown outcome never returns a status that Databend's clients retry", () => {
  const retriedStatuses = [status.UNAUTHENTICATED, status.UNAVAILABLE, status.INTERNAL, status.CANCELLED];

  for (const error of [
    new MetaError("OUTCOME_UNKNOWN", ""),
    new MetaError("WRITE_FAILED", ""),
    new Error(),
  ]) {
    expect(retriedStatuses).not.toContain(toGrpcStatus(error).code);
  }
});
