import { MetaError } from "../../common/errors.ts";
import type { StateView } from "../../kv/interfaces.ts";
import { type Key, type KeyRange, getPrefixRange } from "../../protocol/key.ts";
import type { GetRequest, ListRequest, Position } from "../../pipeline/messages.ts";
import { PageWriter } from "../../pipeline/page.ts";
import type { RequestType } from "../../metrics/request-stats.ts";
import type { PendingRequest } from "./pending-request.ts";
import {
  parseKey,
  hasAppliedPosition,
  getPosition,
  REPLAY_BATCH_BYTES,
  sendRecords,
  withView,
} from "./views.ts";

const GET: RequestType = { kind: "read", name: "get" };
const LIST: RequestType = { kind: "read", name: "list" };

export async function serveGet(pending: PendingRequest, { keys, local }: GetRequest): Promise<void> {
  const { node, stream } = pending;
  const startedAtMs = stream.connection.begin(keys.length);
  let processedCount = 0;
  let rejectedCount = 0;
  const sendPage = (source: Pick<StateView, "get">): void => {
    const page = new PageWriter();
    for (let text = keys[processedCount]; text !== undefined && !page.isFull; text = keys[++processedCount]) {
      const key = parseReadableKey(pending, text);
      if (key instanceof MetaError) {
        page.addError(key);
        rejectedCount++;
      } else page.add(undefined, source.get(key));
    }
    pending.send({ kind: "page", page: page.finish() });
  };
  try {
    if (!local) await node.ensureLinearizable();
    // The client buffers the whole result of a get anyway, so only the socket's backpressure applies.
    pending.addCredit(Infinity);
    // Most gets fit in one page and need no view. A view keeps the later pages consistent with the first.
    if (!stream.responseQueue.isFull) sendPage(node.state);
    if (processedCount < keys.length) {
      await withView(pending, async (view) => {
        while (processedCount < keys.length) await pending.runWhenWritable(() => sendPage(view));
      });
    }
  } finally {
    stream.service.stats.itemsSent.get += processedCount - rejectedCount;
    stream.connection.end(GET, startedAtMs, keys.length, keys.length - processedCount + rejectedCount);
  }
  pending.close();
}

function parseReadableKey(pending: PendingRequest, text: string): Key | MetaError {
  try {
    const key = parseKey(text);
    pending.stream.caller.checkRead(key);
    return key;
  } catch (error) {
    if (error instanceof MetaError && error.code !== "UNAUTHENTICATED") return error;
    throw error;
  }
}

export async function serveList(pending: PendingRequest, request: ListRequest): Promise<void> {
  const { node, stream } = pending;
  const { local, limit, unchangedSince } = request;
  const startedAtMs = stream.connection.begin();
  let failureCount = 1;
  try {
    const range = parseListRange(pending, request);
    if (!local || unchangedSince) await node.ensureLinearizable();
    const recordCount = await withView(pending, async (view) => {
      if (unchangedSince) await checkUnchanged(pending, range, unchangedSince, view.index);
      pending.send({ kind: "started", started: getPosition(node, view.index) });
      return sendRecords(pending, view, range, limit);
    });
    stream.service.stats.itemsSent.list += recordCount;
    failureCount = 0;
  } finally {
    stream.connection.end(LIST, startedAtMs, 1, failureCount);
  }
  pending.close();
}

function parseListRange(pending: PendingRequest, { prefix, startAfter }: ListRequest): KeyRange {
  const key = parseKey(prefix);
  pending.stream.caller.checkRead(key);
  const { start, end } = getPrefixRange(key);
  if (startAfter === undefined) return { start, end };
  const next = `${parseKey(startAfter)}\0` as Key;
  return { start: next < start ? start : next < end ? next : end, end };
}

async function checkUnchanged(pending: PendingRequest, range: KeyRange, since: Position, endIndex: number) {
  const { node } = pending;
  let isUnchanged = hasAppliedPosition(node, since);
  for (
    let checkedIndex = since.index;
    isUnchanged && checkedIndex < Math.min(endIndex, node.watches.index);
  ) {
    const batch = await pending.runWhenWritable(() =>
      node.watches.replay(checkedIndex, range, REPLAY_BATCH_BYTES),
    );
    isUnchanged = batch?.events.length === 0;
    checkedIndex = batch?.through ?? checkedIndex;
  }
  if (isUnchanged) return;
  throw new MetaError(
    "HISTORY_GONE",
    "the member that served this list is unavailable, and the rest of its records may have changed since. List again.",
  );
}
