import { randomBytes } from "node:crypto";
import type { ServerHttp2Session } from "node:http2";
import { formatPeerAddress } from "../common/remote-address.ts";

/** One HTTP/2 connection to a gRPC port. */
export class GrpcConnection {
  /** Unique across restarts, unlike `peer`, whose port a later connection may reuse. */
  readonly id = randomBytes(12).toString("base64url");
  readonly session: ServerHttp2Session;
  /** The caller's IP address. */
  readonly address: string;
  /** The caller's address and port, in the format of grpc-js's `getPeer()`. */
  readonly peer: string;
  /** A call on this connection had valid credentials, or needs none. Affects only the limits, not authorization. */
  isAuthenticated = false;

  constructor(session: ServerHttp2Session) {
    this.session = session;
    this.address = session.socket.remoteAddress ?? "";
    this.peer = formatPeerAddress(session.socket);
  }
}
