import { expect, test } from "vitest";
import { decodePayload, encodePayload } from "../../src/node/log/payload.ts";

test("an encoded payload does not retain a pooled buffer", () => {
  const proposals = [{ bootId: "boot", number: 3, submissions: [Buffer.from("write")] }];
  const payload = { timeMs: 1, leaseClockMs: 2, proposals };
  const encodedPayload = encodePayload(payload);
  expect(decodePayload(encodedPayload)).toEqual(payload);
  expect(encodedPayload.buffer.byteLength).toBe(encodedPayload.length);
});
