import { sendRequest, hasHttpStatus, fetchJson } from "./api.ts";
import type { Bytes } from "./value-formats.ts";

export interface StoredRecord {
  readonly seq: number;
  readonly value: Bytes;
  readonly expiresAtMs: number | undefined;
  readonly lease: number | undefined;
}

/** Returns null if `key` does not exist. Returns `cachedRecord`, without fetching the value, if its seq is current. */
export async function readRecord(key: string, stale: boolean, cachedRecord: StoredRecord | null | undefined) {
  const query = { key, stale };
  const getNumericHeader = ({ headers }: Response, name: string) =>
    headers.has(name) ? Number(headers.get(name)) : undefined;
  try {
    if (
      cachedRecord &&
      getNumericHeader(await sendRequest("/v1/kv", { method: "HEAD", query }), "meta-seq") ===
        cachedRecord.seq
    )
      return cachedRecord;
    const response = await sendRequest("/v1/kv", { query });
    return {
      seq: getNumericHeader(response, "meta-seq") ?? 0,
      value: new Uint8Array(await response.arrayBuffer()),
      expiresAtMs: getNumericHeader(response, "meta-expires-at-ms"),
      lease: getNumericHeader(response, "meta-lease"),
    };
  } catch (error) {
    if (hasHttpStatus(error, 404)) return null;
    throw error;
  }
}

/**
 * Writes only if `key` still has `base.seq`, or does not exist if `base` is undefined. Keeps the expiry and lease of
 * `base`.
 */
export function writeRecord(key: string, value: Bytes, base: StoredRecord | undefined): Promise<unknown> {
  const query = { key, if_seq: base?.seq ?? 0, expires_at_ms: base?.expiresAtMs, lease: base?.lease };
  return fetchJson("/v1/kv", { method: "PUT", query, body: value });
}

export function deleteRecord(key: string, { seq }: StoredRecord): Promise<unknown> {
  return fetchJson("/v1/kv", { method: "DELETE", query: { key, if_seq: seq } });
}
