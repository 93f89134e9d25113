import { randomBytes } from "node:crypto";
import { pino } from "pino";
import { onTestFinished } from "vitest";
import { AccessControl } from "../../src/access/access-control.ts";
import { startAdminPort } from "../../src/admin-api/admin-port.ts";
import type { AdminContext } from "../../src/admin-api/context.ts";
import { startFourLetterPort } from "../../src/admin-api/four-letter-port.ts";
import { NodeTimings } from "../../src/admin-api/metrics/node-timings.ts";
import { formatAddress } from "../../src/common/address.ts";
import { PeerTraffic } from "../../src/metrics/peer-traffic.ts";
import { RequestStats } from "../../src/metrics/request-stats.ts";

/**
 * Starts the admin and four-letter ports in this process. By default `getNode` returns undefined, as during start-up.
 */
export async function startAdminPorts({
  whitelist = ["*"],
  users = [],
  getNode = () => undefined,
  tls = undefined,
} = {}) {
  const logger = pino({}, { write: () => undefined });
  const peerTraffic = new PeerTraffic();
  const context: AdminContext = {
    getNode,
    access: new AccessControl({ allowUnauthenticated: false, users }, randomBytes(32), logger),
    stats: new RequestStats(logger),
    timings: new NodeTimings(),
    peerTraffic,
    logger,
    version: "1.2.3",
    settings: {
      id: 1,
      clientPort: 9191,
      heartbeatMs: 100,
      stateDirectory: "no-state",
      logDirectory: "no-log",
    },
    getConfigText: () => "id = 1",
  };
  const address = { host: "127.0.0.1", port: 0 };
  const fourLetterPort = await startFourLetterPort(context, { address, whitelist });
  onTestFinished(() => fourLetterPort.close());
  const adminPort = await startAdminPort(context, { address, tls, hostNames: ["Meta.Example"] });
  onTestFinished(() => adminPort.close());
  return {
    context,
    peerTraffic,
    routes: adminPort.routes,
    admin: formatAddress(adminPort.address),
    fourLetter: formatAddress(fourLetterPort.address),
  };
}
