import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { AccessControl } from "../../access/access-control.ts";
import { loadTokenKey } from "../../access/tokens.ts";
import { getErrorMessage } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import type { Config } from "../../config/schema.ts";
import { PeerSecurity } from "../../peer/peer-security.ts";
import type { TlsMaterial } from "../../transport/tls-material.ts";
import { getAccessSettings, loadApiTls, loadRaftTls, getPeerSettings } from "./settings.ts";

/** The users, secrets and certificates of the client, admin and Raft ports. SIGHUP reloads all of them. */
export class Credentials {
  readonly access: AccessControl;
  readonly peerSecurity: PeerSecurity;
  readonly tls: Readonly<Record<"grpc" | "admin" | "raft", TlsMaterial | undefined>>;
  /** The current users. After a reload they may differ from the start-up config. */
  users: Config["users"];
  readonly #tokenKey = randomBytes(32);
  readonly #logger: Logger;

  constructor(config: Config, logger: Logger) {
    this.#logger = logger;
    this.users = config.users;
    this.tls = {
      grpc: loadApiTls(config, "grpc"),
      admin: loadApiTls(config, "admin"),
      raft: loadRaftTls(config),
    };
    this.access = new AccessControl(getAccessSettings(config), this.#tokenKey, logger);
    this.peerSecurity = new PeerSecurity(getPeerSettings(config), this.tls.raft);
  }

  /**
   * Separate from the constructor, because the admin port needs `access` before the data directory is locked. Only the
   * client port issues tokens, and it opens after this call.
   */
  async loadTokenKeyFrom(dataDirectory: string): Promise<void> {
    (await loadTokenKey(join(dataDirectory, "token-key"))).copy(this.#tokenKey);
  }

  /** Reloads each component independently: one that fails keeps its previous value. Returns the error messages. */
  reload(readConfig: () => Config): string[] {
    const problems: string[] = [];
    const tryStep = (step: () => unknown) => {
      try {
        step();
      } catch (error) {
        problems.push(getErrorMessage(error));
      }
    };
    tryStep(() => {
      const config = readConfig();
      tryStep(() => {
        this.access.reload(getAccessSettings(config));
        this.users = config.users;
      });
      tryStep(() => this.peerSecurity.reload(getPeerSettings(config)));
    });
    for (const material of Object.values(this.tls)) tryStep(() => material?.reload());
    if (problems.length > 0) this.#logger.error({ problems }, "could not reload everything");
    else this.#logger.info({}, "reloaded users, secrets and certificates");
    return problems;
  }
}
