import { pino } from "pino";
import type { Config } from "../../config/schema.ts";
import { requestLeave } from "./request-leave.ts";
import { PeerNetwork } from "../../peer/peer-network.ts";
import { PeerSecurity } from "../../peer/peer-security.ts";
import { decodeSnapshot } from "../../storage/snapshot/snapshot-format.ts";
import { loadRaftTls, getPeerSettings } from "./settings.ts";

/** Opens no data directory and no port, so the command can run on any host, even beside the node that it removes. */
export async function runLeaveCommand(config: Config, id: number): Promise<void> {
  const security = new PeerSecurity(getPeerSettings(config), loadRaftTls(config));
  const network = new PeerNetwork({ security, decodeSnapshot, logger: pino({ enabled: false }) });
  try {
    console.log(await requestLeave(network, config.raft_config.leave_via, id));
  } finally {
    network.close();
  }
}
