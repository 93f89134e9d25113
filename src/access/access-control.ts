import { LRUCache } from "lru-cache";
import { MetaError } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";
import { Account, checkUsers, type UserSettings } from "./account.ts";
import { Caller } from "./caller.ts";
import { LoginThrottle } from "./login-throttle.ts";
import { isLoopback } from "./loopback.ts";
import { TokenService } from "./tokens.ts";

export interface AccessSettings {
  /** Accepts non-loopback callers without credentials. Has no effect unless `users` is empty. */
  readonly allowUnauthenticated: boolean;
  readonly users: readonly UserSettings[];
}

export interface Credentials {
  readonly username: string;
  readonly password: string;
}

const ANONYMOUS_USER: UserSettings = { name: "", admin: true, read: [], write: [] };
const MAX_THROTTLE_NAME_LENGTH = 100;
const FAILURE_LOG_INTERVAL_MS = 10_000;

/**
 * Authenticates all callers of the client and admin ports. `address` is always the socket's remote IP address. Failures
 * throw UNAUTHENTICATED, or OVERLOADED after many failed logins.
 */
export class AccessControl {
  readonly #tokens: TokenService;
  readonly #logger: Logger;
  readonly #throttle = new LoginThrottle();
  /** Rate-limits the "login failed" line per address, so that failed logins cannot fill the rotating log. */
  readonly #loggedAddresses = new LRUCache<string, true>({ max: 1024, ttl: FAILURE_LOG_INTERVAL_MS });
  /** Keyed by user name. If no users are configured, the only entry is the account of `ANONYMOUS_USER`. */
  #accounts = new Map<string, Account>();
  #allowUnauthenticated = false;

  constructor(settings: AccessSettings, tokenKey: Buffer, logger: Logger) {
    this.#tokens = new TokenService(tokenKey, (name) => this.#accounts.get(name));
    this.#logger = logger;
    this.reload(settings);
  }

  get hasUsers(): boolean {
    return !this.#accounts.has(ANONYMOUS_USER.name);
  }

  /** Revokes the tokens and streams of changed or removed users. Invalid settings throw and change nothing. */
  reload({ allowUnauthenticated, users }: AccessSettings): void {
    checkUsers(users);
    const previousAccounts = this.#accounts;
    const revokesRemoteAccess = this.#allowUnauthenticated && !allowUnauthenticated && !this.hasUsers;
    const accounts = (users.length > 0 ? users : [ANONYMOUS_USER]).map((user) => {
      const account = new Account(user);
      const previousAccount = previousAccounts.get(user.name);
      return previousAccount?.fingerprint === account.fingerprint && !revokesRemoteAccess
        ? previousAccount
        : account;
    });
    this.#accounts = new Map(accounts.map((account) => [account.name, account]));
    this.#allowUnauthenticated = allowUnauthenticated;
    for (const [name, previousAccount] of previousAccounts)
      if (this.#accounts.get(name) !== previousAccount) previousAccount.revoke();
  }

  /** Whether a caller at `address` needs no credentials. */
  allowsAnonymousFrom(address: string): boolean {
    return !this.hasUsers && (this.#allowUnauthenticated || isLoopback(address));
  }

  /** Authenticates a caller that sent no credentials. */
  authenticateAnonymous(address: string): Caller {
    return new Caller(this.#getAnonymousAccount(address), address, this.#logger);
  }

  /** Ignores `credentials` if no users are configured, so that clients can get credentials before the server does. */
  async authenticateWithPassword(address: string, credentials: Credentials | undefined): Promise<Caller> {
    if (!this.hasUsers || !credentials) return this.authenticateAnonymous(address);
    return new Caller(await this.#verifyCredentials(address, credentials), address, this.#logger);
  }

  /**
   * Verifies `credentials` and issues a token. If no users are configured, accepts `root` with any password, as
   * Databend does. The token does not expire on the connection `connectionId`.
   */
  async login(address: string, credentials: Credentials, connectionId: string): Promise<string> {
    if (this.hasUsers)
      return this.#tokens.issue(await this.#verifyCredentials(address, credentials), connectionId);
    const account = this.#getAnonymousAccount(address);
    if (credentials.username !== "root") {
      throw new MetaError("UNAUTHENTICATED", "unknown user: this node has no [[users]], so log in as root.");
    }
    return this.#tokens.issue(account, connectionId);
  }

  /** Requires a valid token even if no users are configured. Fast enough to run on every call. */
  authenticateWithToken(address: string, token: string | Buffer | undefined, connectionId: string): Caller {
    if (!this.hasUsers) this.#checkAddress(address);
    const account =
      token === undefined ? undefined : this.#tokens.resolveAccount(token.toString(), connectionId);
    if (account) return new Caller(account, address, this.#logger);
    const reason = token === undefined ? "the call carries no token" : "the token is invalid or has expired";
    throw new MetaError("UNAUTHENTICATED", `${reason}. Log in to get a new one.`);
  }

  #getAnonymousAccount(address: string): Account {
    const account = this.#accounts.get(ANONYMOUS_USER.name);
    if (!account) {
      throw new MetaError("UNAUTHENTICATED", "this node has [[users]]. Give a user name and a password.");
    }
    this.#checkAddress(address);
    return account;
  }

  #checkAddress(address: string): void {
    if (this.allowsAnonymousFrom(address)) return;
    throw new MetaError(
      "UNAUTHENTICATED",
      `this node has no credentials configured, so it serves only its own host, not ${address}. ` +
        "Add [[users]] to its config, or set allow_unauthenticated = true on a trusted network.",
    );
  }

  async #verifyCredentials(address: string, { username, password }: Credentials): Promise<Account> {
    const account = this.#accounts.get(username);
    const throttleKey = `${address} ${username.slice(0, MAX_THROTTLE_NAME_LENGTH)}`;
    const isMatch = await this.#throttle.attempt(
      throttleKey,
      () => account?.passwordVerifier.matches(password) ?? false,
    );
    // A reload revoked the account during the check, so verify against the new settings.
    if (account?.isRevoked) return this.#verifyCredentials(address, { username, password });
    if (account && isMatch) return account;
    if (!this.#loggedAddresses.has(address)) {
      this.#loggedAddresses.set(address, true);
      // Do not log an unknown user name: it may be a password typed into the wrong field.
      this.#logger.warn({ address, user: account?.name }, "login failed");
    }
    throw new MetaError("UNAUTHENTICATED", "wrong user name or password.");
  }
}
