import { z } from "zod";
import type { Caller } from "../../access/caller.ts";
import type { WatchEventEncoder, WatchHub } from "../../node/watches/watch-hub.ts";
import { keyFromText, getPrefixRange, type KeyRange } from "../../protocol/key.ts";
import { validateKey } from "../../protocol/validate.ts";
import type { KeyPage } from "../console/wire.ts";
import { requireNode, type AdminContext } from "../context.ts";
import { createDisconnectSignal, readState, runWithStats } from "../data-access.ts";
import { readKeyPage } from "../key-page.ts";
import {
  booleanParameter,
  parseQuery,
  nonNegativeIntegerParameter,
  type HttpExchange,
  type Route,
} from "../route.ts";

const LIST_REQUEST_TYPE = { kind: "read", name: "HttpList" } as const;
const MAX_LIMIT = 1000;
const MAX_WAIT_MS = 25_000;
const MAX_REPLAY_BYTES = 256 * 1024;

const CHANGE_MARKER = [Buffer.of(1)];
const encodeChangeMarker: WatchEventEncoder = () => CHANGE_MARKER;

const keyParameter = z.string().default("").transform(keyFromText);

export function createKeyListRoutes(context: AdminContext): Route[] {
  return [
    {
      method: "GET",
      url: "/v1/keys",
      level: "user",
      handle: (exchange, caller) => listKeys(context, exchange, caller),
    },
  ];
}

async function listKeys(context: AdminContext, exchange: HttpExchange, caller: Caller): Promise<KeyPage> {
  const query = parseQuery(exchange.request, {
    prefix: keyParameter,
    from: keyParameter,
    limit: nonNegativeIntegerParameter.pipe(z.number().min(1).max(MAX_LIMIT)).default(100),
    folders: booleanParameter,
    values: booleanParameter,
    stale: booleanParameter,
    wait: nonNegativeIntegerParameter.optional(),
  });
  validateKey(query.prefix);
  const range = getPrefixRange(query.prefix);
  caller.checkReadRange(range);
  if (query.wait !== undefined) {
    await waitForChange(
      requireNode(context).watches,
      query.wait,
      range,
      caller,
      createDisconnectSignal(exchange.reply),
    );
  }
  const pageRequest = {
    prefix: query.prefix,
    from: query.from,
    limit: query.limit,
    groupByCommonPrefix: query.folders,
    includeValues: query.values,
  };
  const page = await runWithStats(context, exchange, caller, LIST_REQUEST_TYPE, () =>
    readState(requireNode(context), query.stale, (state) => {
      const view = state.openView();
      return readKeyPage(view, pageRequest).finally(() => view.close());
    }),
  );
  context.stats.itemsSent.list += page.keys.length;
  return page;
}

/**
 * Resolves once `range` may have changed after `index`, or after `MAX_WAIT_MS`. The watch closes at the first change,
 * so an open console adds no per-write cost to a busy node.
 */
async function waitForChange(
  hub: WatchHub,
  index: number,
  range: KeyRange,
  caller: Caller,
  disconnectSignal: AbortSignal,
): Promise<void> {
  const replay = hub.replay(index, range, MAX_REPLAY_BYTES);
  if (disconnectSignal.aborted || !replay || replay.events.length > 0 || replay.through < hub.index) return;
  const { promise, resolve, reject }: PromiseWithResolvers<void> = Promise.withResolvers();
  const stopWaiting = () => resolve();
  const watch = hub.watch({
    range,
    owner: caller.author,
    encode: encodeChangeMarker,
    onReady: stopWaiting,
    onEnd: stopWaiting,
  });
  const unsubscribe = caller.onRevoked(reject);
  const timer = setTimeout(stopWaiting, MAX_WAIT_MS);
  disconnectSignal.addEventListener("abort", stopWaiting);
  try {
    await promise;
  } finally {
    clearTimeout(timer);
    unsubscribe();
    watch.close();
  }
}
