import { type Key, keyToText } from "../protocol/key.ts";
import { kvReadRequestSchema } from "./json-schemas.ts";
import { parseJson, validateDatabendJson } from "./json.ts";

export type ReadRequest =
  | { readonly kind: "get"; readonly key: Key }
  | { readonly kind: "getMany"; readonly keys: readonly Key[] }
  | { readonly kind: "list"; readonly prefix: Key };

/**
 * Matches a get or list in the form that Databend's client sends, if the key contains no escapes and so needs no
 * decoding.
 */
const PLAIN_REQUEST =
  /^\{(?:"GetKV":\{"key":"([ !#-[\]-\xff]*)|"ListKV":\{"prefix":"([ !#-[\]-\xff]*))"\}\}$/;

/** `json` is the body of a `KvReadV1` request: valid UTF-8, one byte per character. */
export function parseReadRequest(json: Key): ReadRequest {
  const match = PLAIN_REQUEST.exec(json);
  if (match?.[1] !== undefined) return { kind: "get", key: match[1] as Key };
  if (match?.[2] !== undefined) return { kind: "list", prefix: match[2] as Key };

  const request = validateDatabendJson(kvReadRequestSchema, parseJson(keyToText(json)));
  if ("GetKV" in request) return { kind: "get", key: request.GetKV.key };
  if ("MGetKV" in request) return { kind: "getMany", keys: request.MGetKV.keys };
  return { kind: "list", prefix: request.ListKV.prefix };
}
