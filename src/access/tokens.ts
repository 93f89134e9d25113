import { createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import { readFile, rm, writeFile } from "node:fs/promises";
import { LRUCache } from "lru-cache";
import { MetaError, getErrorMessage } from "../common/errors.ts";
import type { Account } from "./account.ts";

export const TOKEN_LIFETIME_MS = 60 * 60 * 1000;

const KEY_BYTES = 32;
const TOKEN_PATTERN = /^(\d{1,15})\.([\w-]*)\.([\w-]{43})([\w-]*)$/;

interface TokenClaims {
  readonly account: Account;
  readonly expiresAtMs: number;
  /** The id of the connection that obtained the token. */
  readonly connectionId: string;
}

/**
 * Issues and verifies tokens. A token is `expiry.user.signature`, followed by a connection id. The signature also
 * covers `Account.fingerprint`, so changing the user's settings revokes the token. A token does not expire on the
 * connection that obtained it, because Databend's caches use one connection for their whole lifetime.
 */
export class TokenService {
  readonly #key: Buffer;
  readonly #findAccount: (name: string) => Account | undefined;
  readonly #verifiedTokens = new LRUCache<string, TokenClaims>({ max: 4096 });

  constructor(key: Buffer, findAccount: (name: string) => Account | undefined) {
    this.#key = key;
    this.#findAccount = findAccount;
  }

  issue(account: Account, connectionId: string): string {
    const expiresAtMs = Date.now() + TOKEN_LIFETIME_MS;
    const name = Buffer.from(account.name).toString("base64url");
    return `${expiresAtMs}.${name}.${this.#sign({ account, expiresAtMs, connectionId })}${connectionId}`;
  }

  resolveAccount(token: string, connectionId: string): Account | undefined {
    const cached = this.#verifiedTokens.get(token);
    const claims = cached && !cached.account.isRevoked ? cached : this.#verify(token);
    return claims && (claims.connectionId === connectionId || Date.now() < claims.expiresAtMs)
      ? claims.account
      : undefined;
  }

  #verify(token: string): TokenClaims | undefined {
    const [, expiry, name, signature, connectionId = ""] = TOKEN_PATTERN.exec(token) ?? [];
    if (name === undefined || signature === undefined) return undefined;
    const account = this.#findAccount(Buffer.from(name, "base64url").toString());
    if (!account) return undefined;
    const claims = { account, expiresAtMs: Number(expiry), connectionId };
    if (!timingSafeEqual(Buffer.from(signature), Buffer.from(this.#sign(claims)))) return undefined;
    this.#verifiedTokens.set(token, claims);
    return claims;
  }

  #sign({ account, expiresAtMs, connectionId }: TokenClaims): string {
    return createHmac("sha256", this.#key)
      .update(`${expiresAtMs} ${account.fingerprint}${connectionId}`)
      .digest("base64url");
  }
}

/** Compares only the connection id. Does not verify the token's signature. */
export function isIssuedTo(token: string, connectionId: string): boolean {
  return TOKEN_PATTERN.exec(token)?.[4] === connectionId;
}

/**
 * Loads the signing key from `file`, so that tokens survive a restart. A missing or invalid file is replaced with a new
 * key, which costs each client only one login.
 */
export async function loadTokenKey(file: string): Promise<Buffer> {
  const stored = await readFile(file).catch(() => undefined);
  if (stored?.length === KEY_BYTES && stored.some((byte) => byte !== 0)) return stored;
  const key = randomBytes(KEY_BYTES);
  try {
    await rm(file, { force: true });
    await writeFile(file, key, { mode: 0o600, flag: "wx", flush: true });
  } catch (cause) {
    throw new MetaError("WRITE_FAILED", `cannot store the token key: ${getErrorMessage(cause)}`, { cause });
  }
  return key;
}
