import type { SuccessResponseBody } from "../../pipeline/messages.ts";
import type { PendingRequest } from "./pending-request.ts";

/** Sends the result of `read` whenever its version changes. Nothing is queued: a slow client skips to the latest. */
export function sendLatest(
  pending: PendingRequest,
  read: () => [version: string, body: SuccessResponseBody],
): void {
  let sentVersion: string | undefined;
  pending.setProducer(() => {
    const [version, body] = read();
    if (version !== sentVersion) pending.send(body);
    sentVersion = version;
    return false;
  });
}
