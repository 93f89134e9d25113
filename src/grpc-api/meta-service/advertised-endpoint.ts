import { isIP } from "node:net";
import { isLoopback } from "../../access/loopback.ts";
import { formatAddress, tryParseAddress } from "../../common/address.ts";
import type { Addresses } from "../../raft/membership.ts";

/**
 * Returns a member's endpoint for Databend's clients, as used in leader hints and the member list. Without
 * `grpc_api_advertise_host` it uses the Raft host, unless the client port is unreachable at that host: a client that
 * syncs its endpoints replaces its working endpoints with these.
 */
export function getAdvertisedEndpoint({ advertised, client, raft }: Addresses): string | undefined {
  if (advertised !== undefined || client === undefined) return advertised;
  const [clientAddress, raftHost] = [tryParseAddress(client), tryParseAddress(raft)?.host];
  if (!clientAddress || raftHost === undefined) return undefined;
  const { host: clientHost, port } = clientAddress;
  if (isLocalHost(clientHost) && !isLocalHost(raftHost)) return undefined;
  const isOnOtherInterface =
    isLocalHost(raftHost) !== isLocalHost(clientHost) || (isIP(raftHost) && isIP(clientHost));
  return isOnOtherInterface ? client : formatAddress({ host: raftHost, port });
}

function isLocalHost(host: string): boolean {
  return host.toLowerCase() === "localhost" || isLoopback(host);
}
