import { createHmac, randomBytes } from "node:crypto";
import { MetaError } from "../common/errors.ts";
import { matchesHash } from "./password-hash.ts";

const MAX_PENDING_CHECKS = 16;

/** A per-process HMAC key. It is secret, so the timing of a digest comparison reveals nothing about the password. */
const digestKey = randomBytes(32);

/** Serializes scrypt calls, because they share the thread pool with the Raft log's fsync. */
let hashQueueTail: Promise<unknown> = Promise.resolve();

/** Verifies one user's password. After the first match, compares a cached HMAC digest instead of running scrypt. */
export class PasswordVerifier {
  readonly #hash: string;
  #expectedDigest: string | undefined;
  readonly #checksByDigest = new Map<string, Promise<boolean>>();

  constructor(settings: {
    readonly password?: string | undefined;
    readonly passwordHash?: string | undefined;
  }) {
    this.#hash = settings.passwordHash ?? "";
    this.#expectedDigest = settings.password ? computeDigest(settings.password) : undefined;
  }

  matches(password: string): boolean | Promise<boolean> {
    const digest = computeDigest(password);
    if (this.#expectedDigest !== undefined) return digest === this.#expectedDigest;
    return this.#checksByDigest.get(digest) ?? this.#queueCheck(password, digest);
  }

  #queueCheck(password: string, digest: string): Promise<boolean> {
    if (this.#checksByDigest.size >= MAX_PENDING_CHECKS) {
      throw new MetaError("OVERLOADED", "too many logins are waiting to be checked. Try again shortly.");
    }
    const check = hashQueueTail
      .then(async () => {
        if (this.#expectedDigest === undefined && (await matchesHash(password, this.#hash))) {
          this.#expectedDigest = digest;
        }
        return digest === this.#expectedDigest;
      })
      .finally(() => this.#checksByDigest.delete(digest));
    this.#checksByDigest.set(digest, check);
    hashQueueTail = check.catch(() => undefined);
    return check;
  }
}

function computeDigest(password: string): string {
  return createHmac("sha256", digestKey).update(password.normalize()).digest("base64");
}
