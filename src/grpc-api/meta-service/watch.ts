import type { Caller } from "../../access/caller.ts";
import { MetaError } from "../../common/errors.ts";
import type { StateView } from "../../kv/interfaces.ts";
import type { WatchEventEncoder } from "../../node/watches/watch-hub.ts";
import { keyToText, getSingleKeyRange, type Key, type KeyRange } from "../../protocol/key.ts";
import type { Change } from "../../protocol/results.ts";
import { validateKey } from "../../protocol/validate.ts";
import type { RequestStats } from "../../metrics/request-stats.ts";
import type { ServerCall } from "../../transport/server-call.ts";
import type { RpcMiddleware, ServiceDependencies } from "./rpc-middleware.ts";
import { toSeqV } from "./replies.ts";
import { createDecoder, createEncoder } from "./wire.ts";

const decodeRequest = createDecoder("WatchRequest");
const encodeResponse = createEncoder("WatchResponse");
const END_OF_INITIAL_RECORDS = encodeResponse({});

/** ALL, UPDATE and DELETE, by their numbers in the protocol. */
const ENCODERS_BY_FILTER: readonly WatchEventEncoder[] = [
  (changes) => changes.map(encodeChange),
  (changes) => changes.filter(({ current }) => current).map(encodeChange),
  (changes) => changes.filter(({ current }) => !current).map(encodeChange),
];

/** Resolves once the watch is registered and any initial records are sent. The stream then stays open. */
export async function serveWatch(
  { node, stats }: ServiceDependencies,
  middleware: RpcMiddleware,
  call: ServerCall,
  message: Buffer,
  caller: Caller,
): Promise<void> {
  const request = decodeRequest(message);
  const range = parseWatchRange(request.key, request.key_end);
  const encode = ENCODERS_BY_FILTER[request.filter_type];
  if (!encode) {
    const problem = `the watch has the unknown filter ${request.filter_type}`;
    throw new MetaError("INVALID_ARGUMENT", `${problem}. Use ALL (0), UPDATE (1) or DELETE (2).`);
  }
  caller.checkReadRange(range);
  // Without the read barrier, a lagging member would send stale initial records, and would report writes that were
  // acknowledged before this call as new events.
  await node.ensureLinearizable();

  let isInitialized = false;
  const sendEvents = (): void => {
    while (isInitialized && call.isWritable) {
      const event = subscription.take();
      if (!event) return;
      stats.itemsSent.watchChange++;
      call.send(event);
    }
  };
  const onEnd = (error: Error) => middleware.failCall(call, error);
  // The subscription and the view are created in the same tick, so that no change is missed or sent twice.
  const subscription = node.watches.watch({
    range,
    owner: caller.author,
    encode,
    onReady: sendEvents,
    onEnd,
  });
  call.onClose(() => subscription.close());
  const view = request.initial_flush ? node.state.openView() : undefined;
  call.sendHeaders();
  if (view) await sendInitialRecords(view, range, call, stats);
  isInitialized = true;
  call.onDrain = sendEvents;
  sendEvents();
}

function parseWatchRange(start: Key, end: Key | undefined): KeyRange {
  validateKey(start);
  if (end === undefined) return getSingleKeyRange(start);
  validateKey(end);
  if (start < end) return { start, end };
  throw new MetaError(
    "INVALID_ARGUMENT",
    "empty range: key_end must be above key. Leave it unset to watch one key.",
  );
}

async function sendInitialRecords(
  view: StateView,
  range: KeyRange,
  call: ServerCall,
  stats: RequestStats,
): Promise<void> {
  try {
    for await (const batch of view.list(range)) {
      for (const { key, record } of batch) {
        const event = { key: keyToText(key), current: toSeqV(record) };
        stats.itemsSent.watchInitialization++;
        if (!call.send(encodeResponse({ event, is_initialization: true }))) await call.waitUntilWritable();
      }
    }
    call.send(END_OF_INITIAL_RECORDS);
  } finally {
    await view.close();
  }
}

function encodeChange({ key, previous, current }: Change): Buffer {
  return encodeResponse({ event: { key: keyToText(key), current: toSeqV(current), prev: toSeqV(previous) } });
}
