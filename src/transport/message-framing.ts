/** The prefix of a gRPC message: a one-byte compression flag and a four-byte length. */
export const PREFIX_BYTES = 5;

/** The two-byte tag of length-delimited field 2047. No message defines that field, so decoders skip it. */
const PADDING_TAG = 0xfa7f;
/** The tag and a two-byte length, which protobuf uses for 128 to 16,383 bytes. */
const PADDING_HEADER_BYTES = 4;
const MIN_PADDING_BYTES = 128;

/** A `Buffer`, or a message that encodes itself directly into the outgoing chunk. */
export interface OutgoingMessage {
  readonly length: number;
  copy(target: Buffer, offset: number): unknown;
}

/**
 * Joins protobuf messages into one chunk of a gRPC body. If the chunk would be shorter than `minChunkBytes`, the last
 * message is extended with an unknown field.
 */
export function frameMessages(messages: readonly OutgoingMessage[], minChunkBytes = 0): Buffer {
  let length = 0;
  for (const message of messages) length += PREFIX_BYTES + message.length;
  const paddingBytes =
    length < minChunkBytes ? PADDING_HEADER_BYTES + Math.max(minChunkBytes - length, MIN_PADDING_BYTES) : 0;

  const chunk = Buffer.allocUnsafe(length + paddingBytes);
  let offset = 0;
  for (const message of messages) {
    const end = offset + PREFIX_BYTES + message.length;
    chunk[offset] = 0;
    chunk.writeUInt32BE(message.length + (end === length ? paddingBytes : 0), offset + 1);
    message.copy(chunk, offset + PREFIX_BYTES);
    offset = end;
  }
  if (paddingBytes > 0) writePadding(chunk, offset);
  return chunk;
}

function writePadding(chunk: Buffer, offset: number): void {
  const fieldLength = chunk.length - offset - PADDING_HEADER_BYTES;
  chunk.writeUInt16BE(PADDING_TAG, offset);
  chunk[offset + 2] = 0x80 | (fieldLength & 0x7f);
  chunk[offset + 3] = fieldLength >> 7;
  chunk.fill(0, offset + PADDING_HEADER_BYTES);
}
