export interface FourLetterRequest {
  readonly commandName: string;
  readonly argument: string | undefined;
}

/** No valid request is longer. Limits the bytes that a client can make the server buffer. */
export const MAX_REQUEST_BYTES = 128;

const MASK_BYTES = 8;

/** Returns undefined while the request is incomplete. `isFinal` is true if no more bytes will arrive. */
export function parseFourLetterRequest(bytes: Buffer, isFinal: boolean): FourLetterRequest | undefined {
  const text = bytes.toString("latin1").replace(/^(\xef\xbb\xbf)?[ \t\r\n]*/, "");
  const isEndOfInput = isFinal || bytes.length >= MAX_REQUEST_BYTES;
  const commandName = text.slice(0, 4).toLowerCase();
  if (commandName.length < 4 && !isEndOfInput && !commandName.includes("\n")) return undefined;
  if (commandName !== "stmk") return { commandName, argument: undefined };

  // ZooKeeper reads the mask as a big-endian 64-bit integer. For interactive use, also accept a space and a line of
  // text.
  const rest = text.slice(4);
  if (/^[ \r\n]/.test(rest)) {
    return isEndOfInput || rest.includes("\n") ? { commandName, argument: rest.split("\n")[0] } : undefined;
  }
  if (rest.length < MASK_BYTES) return isEndOfInput ? { commandName, argument: undefined } : undefined;
  return { commandName, argument: Buffer.from(rest, "latin1").readBigUInt64BE().toString() };
}
