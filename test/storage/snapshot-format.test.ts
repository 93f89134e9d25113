import * as fc from "fast-check";
import { expect, test } from "vitest";
import {
  decodeSnapshot,
  encodeSnapshot,
  MAX_CHUNK_BYTES,
} from "../../src/storage/snapshot/snapshot-format.ts";
import {
  createCheckpoint,
  createSnapshot,
  encodeSnapshotWithRawHeader,
  toAsyncIterable,
} from "./fixtures.ts";

const checkpoint = createCheckpoint(2 ** 53 - 1, 7);
const encodeBatches = (...batches) => Array.fromAsync(encodeSnapshot(createSnapshot(checkpoint, ...batches)));
const encodeSample = () => encodeBatches([["a", Buffer.from("1")]], [["b\xff", Buffer.from("22")]]);

async function decodeChunks(chunks) {
  const snapshot = await decodeSnapshot(toAsyncIterable(chunks));
  return { checkpoint: snapshot.checkpoint, rows: (await Array.fromAsync(snapshot.rows)).flat() };
}

test("any rows round-trip, regardless of chunk boundaries", async () => {
  const bytes = fc.uint8Array().map((array) => Buffer.from(array));
  const row = fc.tuple(
    bytes.map((key) => key.toString("latin1")),
    bytes,
  );
  const property = fc.property(fc.array(fc.array(row)), fc.nat(50), async (batches, size) => {
    const encoded = Buffer.concat(await encodeBatches(...batches));
    const chunks = [];
    for (let offset = 0; offset < encoded.length; offset += size + 1)
      chunks.push(encoded.subarray(offset, offset + size + 1));
    expect(await decodeChunks(chunks)).toEqual({ checkpoint, rows: batches.flat() });
  });
  await fc.assert(property, { seed: 1 });
});

test("a large row is encoded in bounded chunks", async () => {
  const value = Buffer.alloc(3 * MAX_CHUNK_BYTES, "xyz");
  const chunks = await encodeBatches([["big", value]]);
  expect(Math.max(...chunks.map((chunk) => chunk.length))).toBe(MAX_CHUNK_BYTES);
  expect((await decodeChunks(chunks)).rows[0][1].equals(value)).toBe(true);
});

test("every changed byte and every truncation is rejected", async () => {
  const encoded = Buffer.concat(await encodeSample());
  const expectedError = { code: expect.stringMatching(/DATA_DAMAGED|UNKNOWN_FORMAT/) };
  for (let offset = 0; offset < encoded.length; offset++) {
    const corruptedBytes = Buffer.from(encoded);
    corruptedBytes[offset] ^= 1 << (offset % 8);
    await expect(decodeChunks([corruptedBytes])).rejects.toMatchObject(expectedError);
    await expect(decodeChunks([encoded.subarray(0, offset)])).rejects.toMatchObject(expectedError);
  }
});

test("a lost, repeated or reordered frame is rejected, and so are trailing bytes", async () => {
  const [preamble, header, first, second, trailer] = await encodeSample();
  for (const rest of [
    [second, trailer],
    [first, first, second, trailer],
    [second, first, trailer],
    [first, second, trailer, trailer],
  ]) {
    await expect(decodeChunks([preamble, header, ...rest])).rejects.toMatchObject({ code: "DATA_DAMAGED" });
  }
});

test.each([null, {}, { ...checkpoint, applied: { term: 1, index: -1 } }])(
  "the header %j is rejected although its checksum is valid",
  async (header) => {
    const chunks = await encodeSnapshotWithRawHeader(header);
    await expect(decodeChunks(chunks)).rejects.toThrow(/its header is malformed/);
  },
);

test("a newer format version is rejected, and the source stream is closed", async () => {
  const chunks = await encodeSample();
  chunks[0].writeUInt32BE(2, 8);
  const source = toAsyncIterable(chunks);
  await expect(decodeSnapshot(source)).rejects.toThrow(/format version 2/);
  expect((await source.next()).done).toBe(true);
});
