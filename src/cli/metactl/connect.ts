// The two ways to connect to the client port. Each imports gRPC lazily.
import type { MetaClient } from "../../client/index.ts";
import { hasCode } from "../../common/errors.ts";
import { type ClientPortFlags, getCredentials, getTlsOptions, unreachableError } from "./flags.ts";
import type { MetaConnection } from "./meta-connection.ts";

/** Runs `callback` with a logged-in connection to Databend's service, for commands that print Databend's formats. */
export async function withMetaConnection<T>(
  flags: ClientPortFlags,
  callback: (meta: MetaConnection) => Promise<T>,
): Promise<T> {
  const { MetaConnection } = await import("./meta-connection.ts");
  const meta = new MetaConnection(flags);
  try {
    await meta.logIn();
    return await callback(meta);
  } finally {
    meta.client.close();
  }
}

/** Runs `callback` with a connected `MetaClient`, and then closes the client. */
export async function withClient<T>(
  flags: ClientPortFlags,
  callback: (meta: MetaClient) => Promise<T>,
): Promise<T> {
  const { connect } = await import("../../client/index.ts");
  const { grpcApiAddress: address, timeout: timeoutMs } = flags;
  const options = { endpoints: [address], ...getCredentials(flags), tls: getTlsOptions(flags), timeoutMs };
  const meta = await connect(options).catch((error: unknown) => {
    if (hasCode(error, "TIMED_OUT")) throw unreachableError("--grpc-api-address", address, error.message);
    throw error;
  });
  try {
    return await callback(meta);
  } finally {
    await meta.close();
  }
}
