import type { Socket } from "node:net";

/** Returns the socket's remote address and port, in the format of grpc-js's `getPeer()`. */
export function formatPeerAddress({ remoteAddress = "", remotePort = 0 }: Socket): string {
  return `${remoteAddress}:${remotePort}`;
}

/** Returns the IP address of a gRPC client, or "unknown" after it has disconnected. */
export function getRemoteAddress(call: { getPeer(): string }): string {
  const peer = call.getPeer();
  // grpc-js puts no brackets around an IPv6 address.
  const portStart = peer.lastIndexOf(":");
  return portStart < 0 ? peer : peer.slice(0, portStart);
}
