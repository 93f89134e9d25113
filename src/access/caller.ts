import { unreachable } from "../common/assert.ts";
import { MetaError } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";
import type { Author, Command, Operation, Predicate } from "../protocol/commands.ts";
import { encodeWriteRequest } from "../protocol/codec/encode-commands.ts";
import { type Key, type KeyRange, quoteKey } from "../protocol/key.ts";
import { validateCommand } from "../protocol/validate.ts";
import type { Account } from "./account.ts";

/** An authenticated caller. Each check throws PERMISSION_DENIED, or UNAUTHENTICATED once the account is revoked. */
export class Caller {
  readonly author: Author;
  readonly #account: Account;
  readonly #logger: Logger;

  constructor(account: Account, address: string, logger: Logger) {
    this.#account = account;
    this.#logger = logger;
    this.author = { user: account.name, address };
  }

  /** The user name and address, for log messages. */
  get description(): string {
    const { user, address } = this.author;
    return user === "" ? address : `${user} at ${address}`;
  }

  /** Also true if no users are configured. */
  get isAdmin(): boolean {
    return this.#account.isAdmin;
  }

  get isRevoked(): boolean {
    return this.#account.isRevoked;
  }

  /**
   * Calls `listener` on revocation, with the error that must end the caller's streams. Returns an unsubscribe function.
   */
  onRevoked(listener: (error: MetaError) => void): () => void {
    return this.#account.onRevoked(() => listener(createRevokedError()));
  }

  /** Also writes an audit log line. `action` completes "may not ...", as in "export the data". */
  checkAdmin(action: string): void {
    this.#requireAdmin(action);
    this.#logger.info({ action, by: this.description }, "admin action requested");
  }

  /** Authorizes read-only admin endpoints. These are polled, so no audit log line is written. */
  checkInspect(): void {
    this.#requireAdmin("inspect this node");
  }

  /** Returns false where `checkRead` throws PERMISSION_DENIED. Used to filter listings. */
  canRead(key: Key): boolean {
    return this.#isUnrestricted() || this.#account.readable.has(key);
  }

  /** Permission for `key` implies permission for every key that has `key` as a prefix. */
  checkRead(key: Key): void {
    if (!this.canRead(key))
      throw this.#createPermissionError(`read ${quoteKey(key)}`, "Add a prefix of the key to read");
  }

  /** Authorizes a list or a watch. A range that extends beyond the user's prefixes is rejected, never clamped. */
  checkReadRange(range: KeyRange): void {
    if (this.#isUnrestricted() || this.#account.readable.covers(range)) return;
    throw this.#createPermissionError(
      `read all of the range from ${quoteKey(range.start)}`,
      "The range must lie within one prefix of read",
    );
  }

  /** Validates and authorizes `command`, then encodes it as a write request for the Raft log. */
  authorizeAndEncode(command: Command): Buffer {
    validateCommand(command);
    this.checkCommand(command);
    return encodeWriteRequest({ author: this.author, commands: [command] });
  }

  /**
   * Checks every branch of a transaction, whichever would run. The state machine checks the ownership of leases and
   * sessions.
   */
  checkCommand(command: Command): void {
    if (
      command.kind === "noteDigest" ||
      command.kind === "newEpoch" ||
      command.kind === "setClusterVersion" ||
      command.kind === "refuse"
    ) {
      throw new MetaError("PERMISSION_DENIED", `only the members of the cluster may log ${command.kind}.`);
    }
    if (command.kind === "setFeature") return this.checkAdmin("set features");
    if (this.#isUnrestricted()) return;
    switch (command.kind) {
      case "transaction":
        for (const { predicate, operations } of command.branches) {
          if (predicate) this.#checkPredicate(predicate);
          for (const operation of operations) this.#checkOperation(operation, command.withRecords);
        }
        return;
      case "acquire":
      case "release":
        return this.#checkWrite(command.key);
      case "openSession":
      case "closeSession":
      case "grantLease":
      case "renewLease":
      case "revokeLease":
        return;
      default:
        return unreachable(command);
    }
  }

  #requireAdmin(action: string): void {
    if (!this.#isUnrestricted()) throw this.#createPermissionError(action, "This requires admin = true");
  }

  #checkPredicate(predicate: Predicate): void {
    if ("children" in predicate) for (const child of predicate.children) this.#checkPredicate(child);
    else this.checkRead(predicate.key);
  }

  #checkOperation(operation: Operation, withRecords: boolean): void {
    switch (operation.kind) {
      case "get":
        return this.checkRead(operation.key);
      case "put":
      case "delete":
        if (withRecords || operation.ifSeq !== undefined) this.checkRead(operation.key);
        return this.#checkWrite(operation.key);
      case "deletePrefix":
        return this.#checkWrite(operation.key);
      case "increment":
        this.checkRead(operation.key);
        return this.#checkWrite(operation.key);
      case "putSequential":
        // The generated key reveals the counter's value, so the counter needs read permission.
        this.checkRead(operation.counterKey);
        this.#checkWrite(operation.counterKey);
        if (withRecords) this.checkRead(operation.key);
        return this.#checkWrite(operation.key);
      default:
        return unreachable(operation);
    }
  }

  #checkWrite(key: Key): void {
    if (!this.#account.writable.has(key))
      throw this.#createPermissionError(`write ${quoteKey(key)}`, "Add a prefix of the key to write");
  }

  #isUnrestricted(): boolean {
    if (this.#account.isRevoked) throw createRevokedError();
    return this.#account.isAdmin;
  }

  #createPermissionError(action: string, remedy: string): MetaError {
    const user = JSON.stringify(this.author.user);
    return new MetaError(
      "PERMISSION_DENIED",
      `user ${user} may not ${action}. ${remedy} in their [[users]] entry.`,
    );
  }
}

function createRevokedError(): MetaError {
  return new MetaError("UNAUTHENTICATED", "the access settings for this caller have changed. Log in again.");
}
