import { MetaError } from "../common/errors.ts";
import { isPasswordHash } from "./password-hash.ts";
import { PasswordVerifier } from "./password-verifier.ts";
import { PrefixSet } from "./prefix-set.ts";

export interface UserSettings {
  readonly name: string;
  /** Exactly one of `password` and `passwordHash` must be set. */
  readonly password?: string | undefined;
  readonly passwordHash?: string | undefined;
  /** An admin may run every operation on every key. */
  readonly admin: boolean;
  /** Key prefixes. Read and write permissions are independent: neither implies the other. */
  readonly read: readonly string[];
  readonly write: readonly string[];
}

/** One version of a user's settings. A reload that changes the user revokes this account and creates a new one. */
export class Account {
  readonly name: string;
  readonly isAdmin: boolean;
  readonly readable: PrefixSet;
  readonly writable: PrefixSet;
  readonly passwordVerifier: PasswordVerifier;
  readonly #fingerprint: string;
  readonly #listeners = new Set<() => void>();
  #isRevoked = false;

  constructor(user: UserSettings) {
    this.name = user.name;
    this.isAdmin = user.admin;
    this.readable = new PrefixSet(user.read);
    this.writable = new PrefixSet(user.write);
    this.passwordVerifier = new PasswordVerifier(user);
    this.#fingerprint = JSON.stringify([
      user.name,
      user.password,
      user.passwordHash,
      user.admin,
      user.read,
      user.write,
    ]);
  }

  /** Changes whenever any setting of the user changes. Contains the password, so it must not be logged. */
  get fingerprint(): string {
    return this.#fingerprint;
  }

  get isRevoked(): boolean {
    return this.#isRevoked;
  }

  onRevoked(listener: () => void): () => void {
    this.#listeners.add(listener);
    if (this.#isRevoked) queueMicrotask(() => this.revoke());
    return () => this.#listeners.delete(listener);
  }

  revoke(): void {
    this.#isRevoked = true;
    for (const listener of this.#listeners) {
      this.#listeners.delete(listener);
      listener();
    }
  }
}

export function checkUsers(users: readonly UserSettings[]): void {
  const names = new Set<string>();
  for (const user of users) {
    const reason = names.has(user.name) ? "appears twice. Give each user one entry" : findUserError(user);
    if (reason) throw new MetaError("INVALID_CONFIG", `[[users]] ${JSON.stringify(user.name)} ${reason}.`);
    names.add(user.name);
  }
}

function findUserError({ name, password, passwordHash }: UserSettings): string | undefined {
  if (name === "") return "has no name. Set name";
  if (name.includes(":")) return "has a colon in its name, which HTTP logins cannot carry. Rename it";
  if (password && passwordHash) return "has both password and password_hash. Keep one";
  if (!password && !passwordHash) return "has no password. Set password or password_hash";
  if (passwordHash && !isPasswordHash(passwordHash)) {
    return "has a password_hash in an unknown format. Generate it with `metactl hash-password`";
  }
  return undefined;
}
