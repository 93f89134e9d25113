import { MetaError } from "../../common/errors.ts";
import type { Key } from "../../protocol/key.ts";
import type { AwaitGrantRequest } from "../../pipeline/messages.ts";
import type { PendingRequest } from "./pending-request.ts";
import { sendLatest } from "./send-latest.ts";
import { parseKey } from "./views.ts";

export async function serveAwaitGrant(pending: PendingRequest, request: AwaitGrantRequest): Promise<void> {
  const { node, stream } = pending;
  const { ticket } = request;
  const key = parseKey(request.key);
  // Waiting for a lock request requires the same permission as releasing it.
  stream.caller.checkCommand({ kind: "release", key, ticket });
  // A lagging member may not have applied the lock request yet.
  if (!node.state.getLockRequest(key, ticket)) await node.ensureLinearizable();
  const respondIfDecided = (): void => {
    try {
      const lockRequest = node.state.getLockRequest(key, ticket);
      if (!lockRequest)
        throw new MetaError(
          "LEASE_NOT_FOUND",
          "the lease expired or was revoked while it waited for the lock.",
        );
      if (lockRequest.token !== undefined) pending.finish({ kind: "token", token: lockRequest.token });
    } catch (error) {
      pending.fail(error);
    }
  };
  observeLock(pending, key, respondIfDecided);
  respondIfDecided();
}

export async function serveHolders(pending: PendingRequest, name: string): Promise<void> {
  const { node, stream } = pending;
  const key = parseKey(name);
  stream.caller.checkRead(key);
  await node.ensureLinearizable();
  observeLock(pending, key, () => pending.scheduleProducer());
  sendLatest(pending, () => {
    const lockRequests = node.state.getLock(key)?.requests ?? [];
    const holders = lockRequests.flatMap(({ token, value }) =>
      token === undefined ? [] : [{ token, value }],
    );
    return [holders.map(({ token }) => token).join(), { kind: "holders", holders: { holders } }];
  });
}

function observeLock(pending: PendingRequest, key: Key, onReady: () => void): void {
  const owner = pending.stream.caller.author;
  const onEnd = (error: Error) => pending.fail(error);
  pending.onClose(pending.node.watches.observeLock(key, { owner, onReady, onEnd }));
}
