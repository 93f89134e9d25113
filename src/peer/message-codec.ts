import { z } from "zod";
import { nonNegativeIntegerSchema, stringifyJson } from "../common/json-codec.ts";
import type { PeerMessage, MessageHeader } from "../node/interfaces/network.ts";
import type { Entry, LogId } from "../raft/entry.ts";
import { membershipCodec } from "../raft/membership-codec.ts";
import type { Append } from "../raft/messages.ts";
import { replaceIfUndecodable } from "./forwarded-write-request.ts";
import { createMalformedMessageError, parseJson } from "./frames.ts";

type MessageKind = PeerMessage["kind"];

/** An upper bound on the encoded size of a message, or of one list item in it, excluding the payload. */
const OVERHEAD_BYTES = 64;
const MEMBER_BYTES = 2048;

const shortStringSchema = z.string().max(300);

const nodeIdentitySchema = z.object({ id: nonNegativeIntegerSchema, incarnation: z.string().max(64) });

const routeSchema: z.ZodType<MessageHeader> = z.object({
  clusterId: shortStringSchema,
  epoch: nonNegativeIntegerSchema,
  from: nodeIdentitySchema,
  fromAddress: shortStringSchema,
  to: nodeIdentitySchema,
});

export const snapshotRequestSchema = z.object({
  route: routeSchema,
  reachingIndex: nonNegativeIntegerSchema,
});

type MessageOf<K extends MessageKind> = Extract<PeerMessage, { kind: K }>;

/** A message as `decodeFrame` returns it: every integer is in range, but a nested message may be absent. */
type Decoded<Message> = {
  readonly [Field in Exclude<keyof Message, "kind">]: Message[Field] extends LogId
    ? LogId | undefined
    : Message[Field];
};

type WireAppend = Omit<Decoded<Append>, "entries"> & {
  readonly entries: readonly {
    readonly term: number;
    readonly payload: Buffer;
    readonly membershipJson: string;
  }[];
};

/** The field names of `Message` in peer.proto equal the `kind` values. */
type WireMessage = { readonly route?: unknown; readonly append?: WireAppend } & {
  readonly [K in Exclude<MessageKind, "append">]?: Decoded<MessageOf<K>>;
};

export function toWire(message: PeerMessage, route: MessageHeader | undefined): object {
  // A computed key in a literal would cost a call into V8's runtime.
  const wire: Record<string, unknown> = { route };
  wire[message.kind] = message.kind === "append" ? toWireAppend(message) : message;
  return wire;
}

function toWireAppend(message: Append): object {
  const entries = message.entries.map(({ term, payload, membership }) => ({
    term,
    payload,
    membershipJson: membership && stringifyJson(membershipCodec, membership),
  }));
  return { term: message.term, previous: message.previous, entries, commit: message.commit };
}

/** `message` is `undefined` if its kind was added by a later release. */
export function fromWire(wire: WireMessage): {
  route: MessageHeader | undefined;
  message: PeerMessage | undefined;
} {
  return {
    route: wire.route ? parseWithSchema(routeSchema, wire.route) : undefined,
    message: toMessage(wire),
  };
}

/** The most frequent kinds come first. */
function toMessage(wire: WireMessage): PeerMessage | undefined {
  if (wire.heartbeat) {
    const { term, round, commit, leaseStartMs } = wire.heartbeat;
    return { kind: "heartbeat", term, round, commit, leaseStartMs };
  }
  if (wire.heartbeatReply) {
    const { term, round, leaseStartMs } = wire.heartbeatReply;
    return { kind: "heartbeatReply", term, round, leaseStartMs };
  }
  if (wire.append) return toAppend(wire.append);
  if (wire.accepted) {
    const { term, index, eager } = wire.accepted;
    return { kind: "accepted", term, index, eager };
  }
  if (wire.readIndex) {
    const { bootId, number } = wire.readIndex;
    return { kind: "readIndex", bootId: parseWithSchema(shortStringSchema, bootId), number };
  }
  if (wire.readIndexReply) {
    const { bootId, number, index } = wire.readIndexReply;
    return { kind: "readIndexReply", bootId, number, index };
  }
  if (wire.forward) {
    const { term, bootId, number, settledBelow } = wire.forward;
    const submissions = wire.forward.submissions.map(replaceIfUndecodable);
    return {
      kind: "forward",
      term,
      bootId: parseWithSchema(shortStringSchema, bootId),
      number,
      settledBelow,
      submissions,
    };
  }
  if (wire.vote) {
    const { term, pre, transfer, last } = wire.vote;
    return { kind: "vote", term, pre, transfer, last: toLogId(last) };
  }
  if (wire.voteReply) {
    const { term, pre, granted } = wire.voteReply;
    return { kind: "voteReply", term, pre, granted };
  }
  if (wire.rejected) {
    const { term, index, hint } = wire.rejected;
    return { kind: "rejected", term, index, hint: toLogId(hint) };
  }
  if (wire.needSnapshot) {
    const { term, index } = wire.needSnapshot;
    return { kind: "needSnapshot", term, index };
  }
  return wire.takeOver && { kind: "takeOver", term: wire.takeOver.term };
}

function toLogId(wire: LogId | undefined): LogId {
  if (!wire) throw createMalformedMessageError("a log id is missing");
  return { term: wire.term, index: wire.index };
}

/** Estimates the encoded size in bytes without encoding the message. */
export function estimateEncodedSize(message: PeerMessage): number {
  let size = OVERHEAD_BYTES;
  if (message.kind === "forward") {
    for (const writeRequest of message.submissions) size += OVERHEAD_BYTES + writeRequest.length;
  } else if (message.kind === "append") {
    for (const { payload, membership } of message.entries) {
      size += OVERHEAD_BYTES + payload.length + (membership?.members.length ?? 0) * MEMBER_BYTES;
    }
  }
  return size;
}

export function parseWithSchema<T>(schema: z.ZodType<T>, value: unknown): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  throw createMalformedMessageError(
    `${result.error.issues[0]?.path.join(".") || "a field"} is missing or out of range`,
  );
}

function toAppend(wire: WireAppend): Append {
  const previous = toLogId(wire.previous);
  let last = previous;
  const entries = wire.entries.map(({ term, payload, membershipJson }): Entry => {
    if (term < last.term)
      throw createMalformedMessageError(
        `the terms of an append's entries decrease from ${last.term} to ${term}`,
      );
    const entry = { term, index: last.index + 1, payload };
    last = entry;
    return membershipJson
      ? { ...entry, membership: parseWithSchema(membershipCodec, parseJson(membershipJson)) }
      : entry;
  });
  if (last.term > wire.term)
    throw createMalformedMessageError(
      `an entry is from a later term than its sender (${last.term} > ${wire.term})`,
    );
  if (!Number.isSafeInteger(last.index))
    throw createMalformedMessageError(`an index is out of range (${last.index})`);
  return { kind: "append", term: wire.term, previous, entries, commit: wire.commit };
}
