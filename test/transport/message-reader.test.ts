import { PassThrough } from "node:stream";
import { gzipSync } from "node:zlib";
import * as fc from "fast-check";
import protobuf from "protobufjs";
import { expect, test } from "vitest";
import { frameMessages } from "../../src/transport/message-framing.ts";
import { MessageReader } from "../../src/transport/message-reader.ts";
import { AdmissionController, PORT_LIMITS } from "../../src/transport/admission/admission-controller.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import { encodeGrpcFrame } from "../support/raw-call.ts";

const MAX_MESSAGE_BYTES = 120_000;

function createReader() {
  const stream = new PassThrough();
  const budget = new AdmissionController({ ...PORT_LIMITS, arrivingBytes: MAX_MESSAGE_BYTES });
  const reader = new MessageReader(stream, { maxMessageBytes: MAX_MESSAGE_BYTES, budget, encoding: "gzip" });
  stream.on("end", () => reader.end());
  return { stream, budget, reader };
}

test("messages arrive complete and in order regardless of chunk boundaries, and leave nothing reserved", async () => {
  const message = fc.record({
    size: fc.constantFrom(0, 1, 300, 49_152, 49_153, MAX_MESSAGE_BYTES),
    isCompressed: fc.boolean(),
  });
  const chunkSizes = fc.array(fc.constantFrom(1, 3, 5, 6, 16_384, 200_000), { maxLength: 40 });
  const property = fc.asyncProperty(
    fc.array(message, { maxLength: 6 }),
    chunkSizes,
    async (messageSpecs, sizes) => {
      const { stream, budget, reader } = createReader();
      const messages = messageSpecs.map(({ size }, index) => Buffer.alloc(size, `message ${index}`));
      let body = Buffer.concat(
        messages.map((bytes, index) =>
          messageSpecs[index].isCompressed
            ? encodeGrpcFrame(gzipSync(bytes), { compressed: 1 })
            : encodeGrpcFrame(bytes),
        ),
      );
      for (const size of sizes) {
        stream.write(body.subarray(0, size));
        body = body.subarray(size);
      }
      stream.end(body);

      for (const expected of messages) expect((await reader.read()).equals(expected)).toBe(true);
      expect(await reader.read()).toBeUndefined();
      expect(budget.arrivalBudget.reserve(MAX_MESSAGE_BYTES)).toBeUndefined();
    },
  );
  await fc.assert(property, { seed: 1 });
});

test("the stream stays paused while a message is unread", async () => {
  const { stream, reader } = createReader();
  for (let count = 0; count < 10; count++) stream.write(encodeGrpcFrame(Buffer.of(count)));

  expect(await reader.read()).toEqual(Buffer.of(0));
  await new Promise(setImmediate);

  expect(stream.isPaused()).toBe(true);
  expect(stream.readableLength).toBeGreaterThan(0);
});

test("padding extends a chunk to its minimum size, and changes no decoded message", async () => {
  const type = protobuf.parse('syntax = "proto3"; message Item { bytes data = 1; }').root.lookupType("Item");
  for (let size = 0; size < 300; size++) {
    const items = [Buffer.of(1), Buffer.alloc(size, 2)];
    const chunk = frameMessages(
      items.map((data) => type.encode({ data }).finish()),
      256,
    );
    const { stream, reader } = createReader();
    stream.end(chunk);

    expect(chunk.length).toBeGreaterThanOrEqual(256);
    for (const data of items) expect(Buffer.from(type.decode(await reader.read()).data)).toEqual(data);
    expect(await reader.read()).toBeUndefined();
  }
});

test("a message that waits for decompression is reserved, also after its reader has closed", async () => {
  const { stream, budget, reader } = createReader();
  stream.write(encodeGrpcFrame(gzipSync(Buffer.alloc(1000)), { compressed: 1 }));
  await waitUntil("the chunk", () => stream.isPaused());
  reader.take();

  reader.close(() => new Error("closed"));

  expect(budget.arrivalBudget.reserve(MAX_MESSAGE_BYTES)).toMatchObject({ code: "OVERLOADED" });
  await waitUntil("the release", () => budget.arrivalBudget.reserve(MAX_MESSAGE_BYTES) === undefined);
});
