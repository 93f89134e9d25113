import { isIP } from "node:net";
import { checkServerIdentity } from "node:tls";
import { type ChannelOptions, Client, credentials } from "@grpc/grpc-js";
import { parseAddress } from "../common/address.ts";

/** Certificates and keys are PEM text, not paths. */
export interface TlsOptions {
  readonly ca?: string | Uint8Array | undefined;
  readonly cert?: string | Uint8Array | undefined;
  readonly key?: string | Uint8Array | undefined;
  /** The name to expect in the server's certificate, instead of the host in the address. */
  readonly servername?: string | undefined;
}

/** Opens a dedicated channel to `host:port`, with a new DNS lookup and no inherited backoff. */
export function openGrpcClient(
  address: string,
  tls: TlsOptions | undefined,
  options: ChannelOptions,
): Client {
  if (!tls) return new Client(`dns:${address}`, credentials.createInsecure(), options);
  const name = tls.servername ?? parseAddress(address).host;
  const toBuffer = (pem: string | Uint8Array | undefined) => (pem === undefined ? null : Buffer.from(pem));
  const channelCredentials = credentials.createSsl(toBuffer(tls.ca), toBuffer(tls.key), toBuffer(tls.cert), {
    checkServerIdentity: (_sent, certificate) => checkServerIdentity(name, certificate),
  });
  // grpc-js always sends a server name, and TLS forbids an IP address there.
  const sentName = isIP(name) ? "raft-meta" : name;
  return new Client(`dns:${address}`, channelCredentials, {
    ...options,
    "grpc.ssl_target_name_override": sentName,
  });
}
