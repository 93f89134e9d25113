import { MetaError } from "../../common/errors.ts";
import type { StateView } from "../../kv/interfaces.ts";
import type { NodeApi } from "../../node/interfaces/api.ts";
import { type Key, keyFromText, type KeyRange } from "../../protocol/key.ts";
import { checkLimit } from "../../protocol/limits.ts";
import type { Position } from "../../pipeline/messages.ts";
import { PageWriter } from "../../pipeline/page.ts";
import type { PendingRequest } from "./pending-request.ts";

const MAX_OPEN_VIEWS = 4096;

/** The number of event history bytes that one replay step scans. */
export const REPLAY_BATCH_BYTES = 256 * 1024;

export function parseKey(text: string): Key {
  const key = keyFromText(text);
  checkLimit(key.length, "keyBytes");
  return key;
}

export function getPosition(node: NodeApi, index: number): Position {
  const { clusterId, epoch } = node.membership;
  return { clusterId, epoch, index };
}

/** Whether this member has applied the position. Call it after a read barrier, or a lagging member returns false. */
export function hasAppliedPosition(node: NodeApi, { clusterId, epoch, index }: Position): boolean {
  const { membership, state } = node;
  return clusterId === membership.clusterId && epoch === membership.epoch && index <= state.appliedIndex;
}

/** Opens a view synchronously, and closes it after `read` has settled. */
export async function withView<T>(
  pending: PendingRequest,
  read: (view: StateView) => Promise<T>,
): Promise<T> {
  const { service } = pending.stream;
  if (service.openViewCount >= MAX_OPEN_VIEWS) {
    throw new MetaError("OVERLOADED", `this member already serves ${MAX_OPEN_VIEWS} lists. Try again later.`);
  }
  const view = service.node.state.openView();
  service.openViewCount++;
  try {
    return await read(view);
  } finally {
    service.openViewCount--;
    await view.close();
  }
}

/** Sends the records at the rate that the client reads them, and returns their count. */
export async function sendRecords(
  pending: PendingRequest,
  view: StateView,
  range: KeyRange,
  limit?: number,
): Promise<number> {
  const batches = view.list(range, limit)[Symbol.asyncIterator]();
  let recordCount = 0;
  const sendPages = async (): Promise<boolean> => {
    let page = new PageWriter();
    for (let hasSent = false; !hasSent;) {
      const batch = await batches.next();
      if (batch.done) {
        pending.send({ kind: "page", page: page.finish(view.index) });
        return false;
      }
      recordCount += batch.value.length;
      for (const { key, record } of batch.value) {
        if (page.isFull) {
          pending.send({ kind: "page", page: page.finish() });
          page = new PageWriter();
          hasSent = true;
        }
        page.add(key, record);
      }
    }
    pending.send({ kind: "page", page: page.finish() });
    return true;
  };
  try {
    while (await pending.runWhenWritable(sendPages));
    return recordCount;
  } finally {
    await batches.return?.();
  }
}
