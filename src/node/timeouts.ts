import { MAX_ELECTION_TICKS } from "../raft/context.ts";
import type { NodeSettings } from "./interfaces/environment.ts";

/** Returns the maximum election timeout. Other timeouts are multiples of it, so `heartbeatMs` scales all of them. */
export function getElectionTimeoutMs(settings: Pick<NodeSettings, "heartbeatMs">): number {
  return MAX_ELECTION_TICKS * settings.heartbeatMs;
}
