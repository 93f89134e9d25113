import { MetaError } from "../common/errors.ts";
import type { TlsOptions } from "../grpc/client.ts";
import { type Key, keyFromText } from "../protocol/key.ts";
import { checkLimit } from "../protocol/limits.ts";

export interface ConnectOptions {
  /** Client port addresses, as `host:port`. One is enough to discover the other members. */
  readonly endpoints: readonly string[];
  readonly username?: string | undefined;
  readonly password?: string | undefined;
  /** `true` trusts the default certificate authorities. */
  readonly tls?: boolean | TlsOptions | undefined;
  /** The timeout for connecting, and the default timeout of every call. Default 10,000. */
  readonly timeoutMs?: number | undefined;
  /** With `false`, the client connects only to `endpoints`, as is needed behind a load balancer. Default `true`. */
  readonly discover?: boolean | undefined;
  /** Aborts `connect`. The signal has no effect after `connect` has resolved. */
  readonly signal?: AbortSignal | undefined;
}

export interface CallOptions {
  readonly signal?: AbortSignal | undefined;
  /** `Infinity` disables the timeout. */
  readonly timeoutMs?: number | undefined;
}

export interface ReadOptions extends CallOptions {
  /** Reads the connected member's local state, which needs no quorum and may be stale. */
  readonly local?: boolean | undefined;
}

/** Text is stored as UTF-8. */
export type Value = string | Uint8Array;

export interface MetaRecord {
  readonly value: Buffer;
  /** Increases with every write in the cluster, so it identifies one version of a key. */
  readonly seq: number;
}

export interface Entry extends MetaRecord {
  readonly key: string;
}

// These functions check argument types at run time, because JavaScript callers have no static checks.

export function toKey(text: string): Key {
  if (typeof text !== "string") throw invalidArgumentError(`a key must be a string, not ${typeof text}.`);
  const key = keyFromText(text);
  checkLimit(key.length, "keyBytes");
  return key;
}

export const validateKeyText: (text: string) => void = toKey;

export function toBytes(value: Value): Buffer {
  if (Buffer.isBuffer(value)) return value;
  if (typeof value === "string") return Buffer.from(value);
  if (value instanceof Uint8Array) return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  throw invalidArgumentError(
    `a value must be a string or bytes, not ${typeof value}. Encode it first, as with JSON.stringify.`,
  );
}

export function checkInteger(value: number, name: string, minimum = 0): number {
  if (Number.isSafeInteger(value) && value >= minimum) return value;
  throw invalidArgumentError(`${name} must be an integer of at least ${minimum}, not ${String(value)}.`);
}

export function checkTimeout(timeoutMs: number): number {
  if (typeof timeoutMs === "number" && timeoutMs > 0) return timeoutMs;
  throw invalidArgumentError(
    `timeoutMs must be a number above 0, not ${String(timeoutMs)}. Infinity disables the timeout.`,
  );
}

export function invalidArgumentError(message: string): MetaError {
  return new MetaError("INVALID_ARGUMENT", message);
}
