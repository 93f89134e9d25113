import { MetaError } from "../common/errors.ts";
import { createMessageEncoder, loadProto } from "../grpc/proto-files.ts";
import { ValidatingReader, setProto3Defaults } from "../grpc/validating-reader.ts";

export const PEER_SERVICE = "raftmeta.v1.Peer";

/** Small, so that an unauthenticated peer cannot make a node buffer much data. */
export const MAX_FRAME_BYTES = 2 * 1024 * 1024;

/** A decoded `Frame` of peer.proto. Fields of type `unknown` or `object` have not been validated yet. */
export interface Frame {
  readonly greeting:
    { readonly nonce?: Buffer; readonly proof?: Buffer; readonly acceptsResponses?: boolean } | undefined;
  readonly messages: readonly object[];
  readonly fragment: { readonly piece: Buffer; readonly last: boolean } | undefined;
  readonly json: string;
  readonly snapshotRequest: unknown;
  readonly snapshotChunk: Buffer;
}

export type PeerMethod = "Deliver" | "Call" | "PullSnapshot";

const frameType = loadProto("raftmeta/v1/peer.proto").lookupType("raftmeta.v1.Frame");
setProto3Defaults(frameType, 0);

/** Decodes every uint64 field as a number. */
class PeerFrameReader extends ValidatingReader {
  override uint64(): never {
    const { low, high } = super.uint64();
    const value = (high >>> 0) * 2 ** 32 + (low >>> 0);
    if (value > Number.MAX_SAFE_INTEGER) throw new RangeError("an integer exceeds 2^53-1");
    return value as never;
  }
}

export function getMethodPath(method: PeerMethod): string {
  return `/${PEER_SERVICE}/${method}`;
}

export const encodeFrame: (frame: Partial<Frame>) => Buffer = createMessageEncoder(frameType);

export function decodeFrame(bytes: Buffer): Frame {
  try {
    return new PeerFrameReader(bytes, Infinity).read(frameType) as unknown as Frame;
  } catch (cause) {
    throw createMalformedMessageError("a frame cannot be decoded", { cause });
  }
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw createMalformedMessageError("a JSON field cannot be parsed", { cause });
  }
}

export function createMalformedMessageError(problem: string, options?: ErrorOptions): MetaError {
  return new MetaError("INVALID_ARGUMENT", `malformed message on the Raft port: ${problem}.`, options);
}
