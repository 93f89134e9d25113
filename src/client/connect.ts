import { formatAddress, parseAddress } from "../common/address.ts";
import { systemClock } from "../common/clock.ts";
import { ClientCore } from "./client-core.ts";
import { MetaClient } from "./meta-client.ts";
import { checkTimeout, type ConnectOptions, invalidArgumentError } from "./options.ts";
import { createGrpcDialer } from "./routing/grpc-link.ts";

const DEFAULT_TIMEOUT_MS = 10_000;

/** Resolves once any member has responded. The client then reconnects automatically until it is closed. */
export async function connect(options: ConnectOptions): Promise<MetaClient> {
  const { endpoints, username, password, discover = true, timeoutMs = DEFAULT_TIMEOUT_MS, signal } = options;
  if (!(endpoints instanceof Array) || endpoints.length === 0) {
    throw invalidArgumentError('endpoints must list at least one member, as in ["localhost:28102"].');
  }
  if (password !== undefined && username === undefined)
    throw invalidArgumentError("a password needs a username.");
  const core = new ClientCore({
    endpoints: endpoints.map((endpoint) => formatAddress(parseAddress(endpoint))),
    discover,
    timeoutMs: checkTimeout(timeoutMs),
    dial: createGrpcDialer(options),
    clock: systemClock,
  });
  await core.connect({ signal });
  return new MetaClient(core);
}
