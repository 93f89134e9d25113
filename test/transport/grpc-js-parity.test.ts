// The same requests go to a method that is served directly, and to one of a plain grpc-js server.
import { promisify } from "node:util";
import { deflateSync, gzipSync } from "node:zlib";
import { Client, credentials, Server, ServerCredentials, status } from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { formatAddress } from "../../src/common/address.ts";
import { MetaError } from "../../src/common/errors.ts";
import { toGrpcStatus } from "../../src/grpc/status.ts";
import { startGrpcServer } from "../../src/transport/grpc-server.ts";
import { PreAuthLimiter } from "../../src/transport/admission/pre-auth-limiter.ts";
import { passThroughBytes, dialHttp2, encodeGrpcFrame, openCall } from "../support/raw-call.ts";

const MAX_MESSAGE_BYTES = 100_000;
const HELLO = Buffer.from("hello");
const HANG = Buffer.from("hang");
const FAIL = Buffer.from("fail");
const FAILURE = toGrpcStatus(new MetaError("PERMISSION_DENIED", "100% «no»"));

/** Each method echoes its requests, except that it never responds to HANG, and fails on FAIL. */
async function startDirectServer(): Promise<string> {
  const echo = (call, message: Buffer) => (message.equals(FAIL) ? call.fail(FAILURE) : call.send(message));
  const Unary = {
    async onRequest(call, request) {
      if (request.equals(HANG)) return;
      echo(call, request);
      call.end();
    },
  };
  const Bidirectional = {
    async onRequestStream(call, requests) {
      try {
        for (let message; (message = await requests.read());) {
          if (message.equals(HANG)) return;
          echo(call, message);
        }
        call.end();
      } catch (error) {
        call.fail(toGrpcStatus(error));
      }
    },
  };
  const server = await startGrpcServer({
    address: { host: "127.0.0.1", port: 0 },
    setting: "some_address",
    services: [{ name: "test.Echo", handlers: { Unary, Bidirectional } }],
    maxMessageBytes: MAX_MESSAGE_BYTES,
    preAuthLimiter: new PreAuthLimiter(() => true),
  });
  onTestFinished(() => server.close(0));
  return formatAddress(server.address);
}

async function startGrpcJsServer(): Promise<string> {
  const server = new Server({ "grpc.max_receive_message_length": MAX_MESSAGE_BYTES });
  const codec = { requestDeserialize: passThroughBytes, responseSerialize: passThroughBytes };
  const definition = {
    Unary: { path: "/test.Echo/Unary", ...codec },
    Bidirectional: { path: "/test.Echo/Bidirectional", requestStream: true, responseStream: true, ...codec },
  };
  server.addService(definition, {
    Unary: ({ request }, respond) =>
      request.equals(HANG) || respond(request.equals(FAIL) ? FAILURE : null, request),
    Bidirectional(call) {
      call.on("end", () => call.end());
      call.on("data", (message) => {
        if (message.equals(HANG)) call.removeAllListeners("end");
        else if (message.equals(FAIL)) call.emit("error", FAILURE);
        else call.write(message);
      });
    },
  });
  const port = await promisify(server.bindAsync.bind(server))(
    "127.0.0.1:0",
    ServerCredentials.createInsecure(),
  );
  onTestFinished(() => server.forceShutdown());
  return `127.0.0.1:${port}`;
}

const frameCompressed = (bytes: Buffer) => encodeGrpcFrame(bytes, { compressed: 1 });
const LARGEST = Buffer.alloc(MAX_MESSAGE_BYTES, "abc");
const TOO_LARGE = Buffer.alloc(MAX_MESSAGE_BYTES + 1);
const GZIP = { "grpc-encoding": "gzip" };
const SNAPPY = { "grpc-encoding": "snappy" };

// prettier-ignore
const COMMON_CASES = [
  ["a message", {}, [encodeGrpcFrame(HELLO)], status.OK],
  ["an empty message", {}, [encodeGrpcFrame(Buffer.of())], status.OK],
  ["the largest message", {}, [encodeGrpcFrame(LARGEST)], status.OK],
  ["a larger message", {}, [encodeGrpcFrame(TOO_LARGE)], status.RESOURCE_EXHAUSTED],
  ["an error of the handler", {}, [encodeGrpcFrame(FAIL)], status.PERMISSION_DENIED],
  ["gzip", GZIP, [frameCompressed(gzipSync(LARGEST))], status.OK],
  ["deflate", { "grpc-encoding": "deflate" }, [frameCompressed(deflateSync(HELLO))], status.OK],
  ["gzip that expands past the limit", GZIP, [frameCompressed(gzipSync(TOO_LARGE))], status.RESOURCE_EXHAUSTED],
  ["truncated gzip", GZIP, [frameCompressed(gzipSync(HELLO).subarray(0, -6))], status.INTERNAL],
  ["an unsupported encoding", SNAPPY, [frameCompressed(HELLO)], status.UNIMPLEMENTED],
  ["an unsupported encoding that no message uses", SNAPPY, [encodeGrpcFrame(HELLO)], status.OK],
  ["a deadline that passes", { "grpc-timeout": "20m" }, [encodeGrpcFrame(HANG)], status.DEADLINE_EXCEEDED],
  ["a deadline that does not pass", { "grpc-timeout": "1H" }, [encodeGrpcFrame(HELLO)], status.OK],
  ["a deadline without a unit", { "grpc-timeout": "5" }, [encodeGrpcFrame(HANG)], status.INTERNAL],
  ["another content type", { "content-type": "text/plain" }, [encodeGrpcFrame(HELLO)], NaN],
];

// prettier-ignore
test.each([
  ...["Unary", "Bidirectional"].flatMap((method) => COMMON_CASES.map((row) => [method, ...row])),
  ["Unary", "a second message", {}, [encodeGrpcFrame(HELLO), encodeGrpcFrame(HELLO)], status.UNIMPLEMENTED],
  ["Unary", "no message", {}, [], status.UNIMPLEMENTED],
  ["Bidirectional", "no message", {}, [], status.OK],
  ["Bidirectional", "plain and compressed messages", GZIP, [encodeGrpcFrame(HELLO), frameCompressed(gzipSync(LARGEST)), encodeGrpcFrame(HELLO)], status.OK],
  ["Bidirectional", "an error after a message", {}, [encodeGrpcFrame(HELLO), encodeGrpcFrame(FAIL)], status.PERMISSION_DENIED],
  ["Absent", "a message", {}, [encodeGrpcFrame(HELLO)], status.UNIMPLEMENTED],
])("%s with %s has the same outcome as on grpc-js", async (method, _description, headers, frames, expectedCode) => {
  const outcomes = [];
  for (const address of [await startDirectServer(), await startGrpcJsServer()]) {
    const { stream, result } = openCall(await dialHttp2(address), `/test.Echo/${method}`, headers);
    stream.end(Buffer.concat(frames));
    const { code, body } = await result;
    outcomes.push({ code, body: body.toString("latin1") });
  }

  expect(outcomes[0]).toEqual(outcomes[1]);
  expect(outcomes[0].code).toBe(expectedCode);
});

test("the grpc-js client reads the same response and the same error from both", async () => {
  for (const address of [await startDirectServer(), await startGrpcJsServer()]) {
    const client = new Client(address, credentials.createInsecure());
    onTestFinished(() => client.close());
    const call = promisify(
      client.makeUnaryRequest.bind(client, "/test.Echo/Unary", passThroughBytes, passThroughBytes),
    );

    expect(await call(HELLO)).toEqual(HELLO);
    await expect(call(FAIL)).rejects.toMatchObject({ code: FAILURE.code, details: FAILURE.details });
  }
});
