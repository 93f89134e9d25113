import { MetaError } from "./errors.ts";

export interface HostPort {
  /** A name or an IP literal, without brackets. */
  readonly host: string;
  readonly port: number;
}

const HOST_PORT = /^(?:\[([\da-f:.]+(?:%[\w.-]+)?)\]|([\w.-]{1,253})):(\d{1,5})$/i;

export function tryParseAddress(text: string): HostPort | undefined {
  const match = HOST_PORT.exec(text.trim());
  const host = match?.[1] ?? match?.[2];
  const port = Number(match?.[3]);
  return host === undefined || port > 65535 ? undefined : { host, port };
}

export function parseAddress(text: string): HostPort {
  const address = tryParseAddress(text);
  if (!address) {
    throw new MetaError(
      "INVALID_ARGUMENT",
      `${JSON.stringify(text)} is not an address. Write host:port, such as localhost:28103 or [::1]:28103.`,
    );
  }
  return address;
}

export function formatAddress({ host, port }: HostPort): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}
