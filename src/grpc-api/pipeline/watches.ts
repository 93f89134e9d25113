import type { WatchEvent } from "../../node/watches/event-history.ts";
import type { Watch } from "../../node/watches/watch-hub.ts";
import { type KeyRange, getPrefixRange, getSingleKeyRange } from "../../protocol/key.ts";
import type { WatchRequest } from "../../pipeline/messages.ts";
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

const WATCH: RequestType = { kind: "watch", name: "watch" };

export async function serveWatch(pending: PendingRequest, request: WatchRequest): Promise<void> {
  const { node, stream } = pending;
  const { after, initial } = request;
  const startedAtMs = stream.connection.begin();
  let failureCount = 1;
  try {
    const key = parseKey(request.prefix);
    const range = request.exact ? getSingleKeyRange(key) : getPrefixRange(key);
    stream.caller.checkRead(key);
    // Without the read barrier, a lagging member would send old changes to a new watch, and would not recognize the
    // position of a resumed watch.
    await node.ensureLinearizable();
    if (pending.isClosed) return;
    if (after ? !hasAppliedPosition(node, after) : initial) resync(pending, range);
    else {
      const index = after?.index ?? node.state.appliedIndex;
      if (index >= node.watches.index) streamLiveEvents(pending, subscribe(pending, range));
      else replayHistory(pending, range, index);
      pending.send({ kind: "started", started: getPosition(node, index) });
    }
    failureCount = 0;
  } finally {
    stream.connection.end(WATCH, startedAtMs, 1, failureCount);
  }
}

/** Replays the event history at the rate that the client reads it, so a lagging watcher uses no extra memory. */
function replayHistory(pending: PendingRequest, range: KeyRange, after: number): void {
  const { watches } = pending.node;
  pending.setProducer(() => {
    const batch = watches.replay(after, range, REPLAY_BATCH_BYTES);
    if (!batch) {
      resync(pending, range);
      return false;
    }
    after = batch.through;
    const pages = batch.events.length > 0 ? encodeEvents(batch.events, after) : [];
    for (const page of pages) pending.send({ kind: "page", page });
    if (after === watches.index) streamLiveEvents(pending, subscribe(pending, range));
    return true;
  });
}

function resync(pending: PendingRequest, range: KeyRange): void {
  const { node, stream } = pending;
  const sendRecordsThenEvents = () =>
    withView(pending, async (view) => {
      // Subscribes in the same tick as the view is opened, so that no change is missed or sent twice.
      const watch = subscribe(pending, range);
      pending.send({ kind: "resync", resync: getPosition(node, view.index) });
      const recordCount = await sendRecords(pending, view, range);
      stream.service.stats.itemsSent.watchInitialization += recordCount;
      streamLiveEvents(pending, watch);
    });
  pending.setProducer(() => {
    sendRecordsThenEvents().catch((error: unknown) => pending.fail(error));
    return false;
  });
}

function subscribe(pending: PendingRequest, range: KeyRange): Watch {
  const watch = pending.node.watches.watch({
    range,
    owner: pending.stream.caller.author,
    encode: encodeEvents,
    onReady: () => pending.scheduleProducer(),
    onEnd: (error) => pending.fail(error),
  });
  pending.onClose(() => watch.close());
  return watch;
}

function streamLiveEvents(pending: PendingRequest, watch: Watch): void {
  pending.liveWatch = watch;
  pending.setProducer(() => {
    const page = watch.take();
    if (page) pending.sendShared(page);
    return watch.peek() !== undefined;
  });
}

function encodeEvents(events: readonly WatchEvent[], through: number): Buffer[] {
  const pages: Buffer[] = [];
  let page = new PageWriter();
  for (const { key, current } of events) {
    if (page.isFull) {
      pages.push(page.finish());
      page = new PageWriter();
    }
    page.add(key, current);
  }
  pages.push(page.finish(through));
  return pages;
}
