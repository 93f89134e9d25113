import { toValueJsonField } from "../common/printable.ts";
import type { StateView } from "../kv/interfaces.ts";
import { toExpiryMs } from "../protocol/expiry.ts";
import { keyToText, getPrefixRange, getSingleKeyRange, type Key, type KeyRange } from "../protocol/key.ts";
import type { KeyedRecord } from "../protocol/results.ts";
import type { KeyPage, KeyView } from "./console/wire.ts";

export interface PageRequest {
  readonly prefix: Key;
  /** The first key of the page, inclusive. */
  readonly from: Key;
  readonly limit: number;
  /** Groups the keys that have a `/` after `prefix` into common prefixes, each ending at the first such `/`. */
  readonly groupByCommonPrefix: boolean;
  readonly includeValues: boolean;
}

/** A page ends before `limit` once its keys and values exceed this size. */
const MAX_PAGE_BYTES = 2 * 1024 * 1024;
/** Small, because the next seek skips the remaining keys of a common prefix, however many there are. */
const RECORDS_PER_SEEK = 16;

/** The cost is proportional to the page size, not to the number of keys under `request.prefix`. */
export async function readKeyPage(view: StateView, request: PageRequest): Promise<KeyPage> {
  const commonPrefixes: string[] = [];
  const keys: KeyView[] = [];
  let pageBytes = 0;
  for await (const entry of iterateEntries(view, request)) {
    const name = typeof entry === "string" ? entry : entry.key;
    if (commonPrefixes.length + keys.length === request.limit || pageBytes > MAX_PAGE_BYTES) {
      return { index: view.index, folders: commonPrefixes, keys, next: keyToText(name) };
    }
    pageBytes += name.length;
    if (typeof entry === "string") {
      commonPrefixes.push(keyToText(entry));
    } else if (request.includeValues) {
      keys.push({ ...createKeyView(entry), ...toValueJsonField(entry.record.value) });
      pageBytes += entry.record.value.length;
    } else {
      keys.push(createKeyView(entry));
    }
  }
  return { index: view.index, folders: commonPrefixes, keys, next: null };
}

export function createKeyView({ key, record }: KeyedRecord): KeyView {
  return {
    key: keyToText(key),
    seq: record.seq,
    size: record.value.length,
    expires_at_ms: record.expireAt === undefined ? undefined : Number(toExpiryMs(record.expireAt)),
    lease: record.lease,
  };
}

/** Yields records and common prefixes, in key order. */
async function* iterateEntries(view: StateView, request: PageRequest): AsyncGenerator<KeyedRecord | Key> {
  const { prefix, from, groupByCommonPrefix, limit } = request;
  const { end } = getPrefixRange(prefix);
  let start = from > prefix ? from : prefix;
  while (start < end) {
    const batch = await readFirstBatch(
      view,
      { start, end },
      groupByCommonPrefix ? RECORDS_PER_SEEK : limit + 1,
    );
    if (batch.length === 0) return;
    for (const entry of batch) {
      if (entry.key < start) continue;
      const slashIndex = groupByCommonPrefix ? entry.key.indexOf("/", prefix.length) : -1;
      const commonPrefix = slashIndex === -1 ? undefined : (entry.key.slice(0, slashIndex + 1) as Key);
      start = (commonPrefix === undefined ? getSingleKeyRange(entry.key) : getPrefixRange(commonPrefix)).end;
      yield commonPrefix ?? entry;
    }
  }
}

async function readFirstBatch(view: StateView, range: KeyRange, limit: number): Promise<KeyedRecord[]> {
  for await (const batch of view.list(range, limit)) if (batch.length > 0) return batch;
  return [];
}
