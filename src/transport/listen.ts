import { lookup } from "node:dns/promises";
import { once } from "node:events";
import type { AddressInfo, Server } from "node:net";
import { formatAddress, type HostPort } from "../common/address.ts";
import { MetaError, getErrorMessage } from "../common/errors.ts";

/**
 * Binds `server` to one IP address, and returns the bound address and port. IPv4 is preferred if the host name resolves
 * to both families. `setting` is the config key of `address`, for error messages.
 */
export async function listen(server: Server, address: HostPort, setting: string): Promise<HostPort> {
  try {
    const { address: host } = await lookup(address.host, { order: "ipv4first" });
    await once(server.listen({ host, port: address.port }), "listening");
    // A failed accept drops that connection, and must not crash the process.
    server.on("error", () => undefined);
    return { host, port: (server.address() as AddressInfo).port };
  } catch (cause) {
    const failure = `cannot listen on ${formatAddress(address)}`;
    if ((cause as NodeJS.ErrnoException).code === "EADDRINUSE") {
      const remedy = `Stop the program that uses it, or change ${setting}.`;
      throw new MetaError("ADDRESS_IN_USE", `${failure}: the port is in use. ${remedy}`, { cause });
    }
    const remedy = `Set ${setting} to an address of this host that this user may bind.`;
    throw new MetaError("INVALID_CONFIG", `${failure} (${getErrorMessage(cause)}). ${remedy}`, { cause });
  }
}
