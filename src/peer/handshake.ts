import { randomBytes } from "node:crypto";
import { createMalformedMessageError } from "./frames.ts";
import type { PeerSecurity } from "./peer-security.ts";
import type { PeerStream } from "./peer-stream.ts";

const NONCE_BYTES = 32;

/** The inputs of the four-message handshake that opens every stream. peer.proto describes it under `Greeting`. */
export interface Handshake {
  readonly stream: PeerStream;
  readonly path: string;
  readonly security: PeerSecurity;
  readonly signal: AbortSignal;
}

export async function runDialerHandshake(handshake: Handshake, acceptsResponses: boolean): Promise<void> {
  const { stream, path, security } = handshake;
  const dialerNonce = randomBytes(NONCE_BYTES);
  stream.write({ greeting: { nonce: dialerNonce, acceptsResponses } });
  const { nonce: listenerNonce } = await readNonceMessage(handshake);
  const { proof, verifyListenerProof } = security.createDialerProof({ path, dialerNonce, listenerNonce });
  stream.write({ greeting: { proof } });
  verifyListenerProof(await readProof(handshake));
}

export async function runListenerHandshake(
  handshake: Handshake,
  address: string,
): Promise<{ acceptsResponses: boolean }> {
  const { stream, path, security } = handshake;
  const { nonce: dialerNonce, acceptsResponses } = await readNonceMessage(handshake);
  const listenerNonce = randomBytes(NONCE_BYTES);
  stream.write({ greeting: { nonce: listenerNonce } });
  const proof = security.verifyDialer(
    address,
    { path, dialerNonce, listenerNonce },
    await readProof(handshake),
  );
  stream.write({ greeting: { proof } });
  return { acceptsResponses };
}

async function readNonceMessage({ stream, signal }: Handshake) {
  const { nonce, acceptsResponses = false } = (await stream.read(signal)).greeting ?? {};
  if (nonce?.length !== NONCE_BYTES)
    throw createMalformedMessageError(`the stream does not open with a nonce of ${NONCE_BYTES} bytes`);
  return { nonce, acceptsResponses };
}

async function readProof({ stream, signal }: Handshake): Promise<Buffer> {
  const proof = (await stream.read(signal)).greeting?.proof;
  if (!proof) throw createMalformedMessageError("the handshake message has no proof");
  return proof;
}
