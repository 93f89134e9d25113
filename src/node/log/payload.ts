import protobuf from "protobufjs/minimal.js";
import type { EntryTimestamps } from "../../kv/interfaces.ts";

/** Write requests that one node sent together, identified by `bootId` and `number`. Field names follow `Forward`. */
export interface Proposal {
  readonly bootId: string;
  readonly number: number;
  readonly submissions: readonly Buffer[];
}

/** The payload of every log entry, including no-op and membership entries. */
export interface Payload extends EntryTimestamps {
  readonly proposals: readonly Proposal[];
}

/** Layout: the two timestamps as doubles, then per proposal its boot id, number, count and length-prefixed requests. */
export function encodePayload({ timeMs, leaseClockMs, proposals }: Payload): Buffer {
  const writer = protobuf.Writer.create().double(timeMs).double(leaseClockMs);
  for (const { bootId, number, submissions } of proposals) {
    writer.string(bootId).double(number).uint32(submissions.length);
    for (const writeRequest of submissions) writer.bytes(writeRequest);
  }
  // Avoid Node's buffer pool: while a follower lags, each cached entry would retain a whole slab.
  return writer.finishInto(Buffer.allocUnsafeSlow(writer.pos));
}

/** The write requests are views of `bytes`, not copies. */
export function decodePayload(bytes: Buffer): Payload {
  const reader = protobuf.Reader.create(bytes);
  const timeMs = reader.double();
  const leaseClockMs = reader.double();
  const proposals: Proposal[] = [];
  while (reader.pos < reader.len) {
    const bootId = reader.string();
    const number = reader.double();
    const submissions: Buffer[] = [];
    for (let remaining = reader.uint32(); remaining > 0; remaining--)
      submissions.push(reader.bytes() as Buffer);
    proposals.push({ bootId, number, submissions });
  }
  return { timeMs, leaseClockMs, proposals };
}

export function sumByteLengths(buffers: readonly Buffer[]): number {
  return buffers.reduce((sum, buffer) => sum + buffer.length, 0);
}
