import { getErrorMessage } from "../common/errors.ts";
import { decodeWriteRequest } from "../protocol/codec/decode-commands.ts";
import { encodeWriteRequest } from "../protocol/codec/encode-commands.ts";

/**
 * An undecodable write request in the log would crash every member at every start. This replaces such a request with a
 * `refuse` command, so that its sender gets an error and the other forwarded requests are still applied.
 */
export function replaceIfUndecodable(writeRequest: Buffer): Buffer {
  try {
    decodeWriteRequest(writeRequest);
    return writeRequest;
  } catch (error) {
    const message = `the leader cannot read this write, so nothing was changed: ${getErrorMessage(error)}`;
    return encodeWriteRequest({
      author: { user: "", address: "" },
      commands: [{ kind: "refuse", code: "UNAVAILABLE", message }],
    });
  }
}
