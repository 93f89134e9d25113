import type { AccessControl } from "../../access/access-control.ts";
import { MetaError, getErrorMessage } from "../../common/errors.ts";
import { DATABEND_VERSION, MIN_CLIENT_VERSION, encodeVersionNumber } from "../../databend/version.ts";
import { keyToText } from "../../protocol/key.ts";
import type { MessageReader } from "../../transport/message-reader.ts";
import type { ServerCall } from "../../transport/server-call.ts";
import { createUnreadableRequestError, createDecoder, createEncoder } from "./wire.ts";

const decodeRequest = createDecoder("HandshakeRequest");
const decodeBasicAuth = createDecoder("BasicAuth");
const encodeResponse = createEncoder("HandshakeResponse");

export async function serveHandshake(
  access: AccessControl,
  call: ServerCall,
  requests: MessageReader,
): Promise<void> {
  const { version, credentials } = parseHandshakeRequest(await call.waitForCaller(requests.read()));
  if (version !== 0n && version < encodeVersionNumber(MIN_CLIENT_VERSION)) {
    throw new MetaError(
      "INVALID_ARGUMENT",
      `the client's protocol version ${version.toString()} is too old. Upgrade it to ${MIN_CLIENT_VERSION} or later.`,
    );
  }
  const { address, id } = call.connection;
  const payload = Buffer.from(await access.login(address, credentials, id));
  call.end(encodeResponse({ protocol_version: encodeVersionNumber(DATABEND_VERSION).toString(), payload }));
}

function parseHandshakeRequest(message: Buffer | undefined) {
  if (!message)
    throw createUnreadableRequestError("the handshake ended without a request. Send one HandshakeRequest.");
  try {
    const request = decodeRequest(message);
    const { username, password } = decodeBasicAuth(request.payload);
    const credentials = { username: keyToText(username), password: keyToText(password) };
    return { version: request.protocol_version, credentials };
  } catch (error) {
    throw createUnreadableRequestError(getErrorMessage(error));
  }
}
