import type { AccessControl } from "../access/access-control.ts";
import { MetaError } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";
import type { NodeApi } from "../node/interfaces/api.ts";
import type { NodeStatus } from "../node/interfaces/status.ts";
import type { RequestStats } from "../metrics/request-stats.ts";
import type { NodeTimings } from "./metrics/node-timings.ts";
import type { PeerTraffic } from "../metrics/peer-traffic.ts";

/** The dependencies of the admin and four-letter ports. */
export interface AdminContext {
  /** Returns undefined while the data directory is being opened, so that probes are served during a slow start. */
  readonly getNode: () => NodeApi | undefined;
  readonly access: AccessControl;
  readonly stats: RequestStats;
  readonly timings: NodeTimings;
  readonly peerTraffic: PeerTraffic;
  /** Assigning `level` changes the log level of the whole process. */
  readonly logger: Logger & { level: string };
  readonly version: string;
  readonly settings: {
    readonly id: number;
    readonly clientPort: number;
    readonly heartbeatMs: number;
    readonly stateDirectory: string;
    readonly logDirectory: string;
  };
  /** The effective config, with its secrets masked. */
  readonly getConfigText: () => string;
}

const STARTING_REASON = "starting: the data directory is being opened";

/** Returns undefined if the node is ready to serve requests. */
export function getNotReadyReason(status: NodeStatus | undefined): string | undefined {
  return status ? status.notReady : STARTING_REASON;
}

export function requireNode(context: AdminContext): NodeApi {
  const node = context.getNode();
  if (!node) throw new MetaError("UNAVAILABLE", `${STARTING_REASON}. Try again shortly.`);
  return node;
}
