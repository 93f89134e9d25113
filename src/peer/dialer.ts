import { isIP, type Socket } from "node:net";
import { status } from "@grpc/grpc-js";
import { formatAddress, type HostPort, parseAddress } from "../common/address.ts";
import { type ErrorCode, MetaError, getErrorMessage } from "../common/errors.ts";
import { ClientCall, ForeignStatusError, RemoteError } from "../transport/client-call.ts";
import { connectToFirst, type Resolver, startTls } from "./connect.ts";
import { raceWithAbort, withDeadline } from "./deadline.ts";
import { MAX_FRAME_BYTES, type PeerMethod, getMethodPath } from "./frames.ts";
import { runDialerHandshake } from "./handshake.ts";
import type { PeerSecurity } from "./peer-security.ts";
import { PeerStream } from "./peer-stream.ts";

const CONNECT_TIMEOUT_MS = 2000;
const HANDSHAKE_TIMEOUT_MS = 5000;

/** One stream on a dedicated connection, after a successful handshake. The owner must call `close`. */
export interface PeerConnection {
  readonly stream: PeerStream;
  /** This node would also accept the listener as a dialer, so responses received on this stream are delivered. */
  readonly acceptsResponses: boolean;
  close(): void;
}

export class Dialer {
  readonly #security: PeerSecurity;
  readonly #resolveHost: Resolver;

  constructor(security: PeerSecurity, resolveHost: Resolver) {
    this.#security = security;
    this.#resolveHost = resolveHost;
  }

  /** Resolves the host name on every call. If this rejects, the peer has not processed any request. */
  async open(address: string, method: PeerMethod, signal: AbortSignal): Promise<PeerConnection> {
    let socket: Socket | undefined;
    try {
      const { host, port } = parseAddress(address);
      const ips = isIP(host) ? [host] : await raceWithAbort(this.#resolveHost(host), signal);
      const connectedSocket = await withDeadline(CONNECT_TIMEOUT_MS, signal, async (connectSignal) => {
        return (socket = await connectToFirst(ips, port, connectSignal));
      });
      return await withDeadline(HANDSHAKE_TIMEOUT_MS, signal, (handshakeSignal) =>
        this.#openStream(connectedSocket, { host, port }, getMethodPath(method), handshakeSignal),
      );
    } catch (error) {
      socket?.destroy();
      throw toDialError(address, error, socket !== undefined);
    }
  }

  async #openStream(
    plainSocket: Socket,
    target: HostPort,
    path: string,
    signal: AbortSignal,
  ): Promise<PeerConnection> {
    const security = this.#security;
    const tls = security.tls?.options;
    const socket = tls ? await startTls(plainSocket, target.host, tls, signal) : plainSocket;
    const acceptsResponses = security.acceptsMessagesFrom(socket.remoteAddress ?? "");
    const call = new ClientCall({
      socket,
      authority: formatAddress(target),
      path,
      maxMessageBytes: MAX_FRAME_BYTES,
    });
    const stream = new PeerStream(call.responses, call.write.bind(call));
    // When the secrets change, `PeerNetwork` reopens only established connections, so abort this handshake here.
    const unsubscribe = security.onChange(() =>
      call.close(new Error("the secrets changed during the handshake")),
    );
    try {
      await runDialerHandshake({ stream, path, security, signal }, acceptsResponses);
      return { stream, acceptsResponses, close: () => call.close() };
    } catch (error) {
      call.close();
      throw error;
    } finally {
      unsubscribe();
    }
  }
}

/** Returns the `MetaError` that the peer sent, or an error with `fallbackCode` if the stream broke. */
export function toStreamError(address: string, error: unknown, fallbackCode: ErrorCode): MetaError {
  if (error instanceof RemoteError) return error;
  return new MetaError(fallbackCode, `lost the connection to ${address}: ${getErrorMessage(error)}`, {
    cause: error,
  });
}

function toDialError(address: string, cause: unknown, wasConnected: boolean): MetaError {
  if (cause instanceof ForeignStatusError && status[cause.status] === "UNIMPLEMENTED") {
    return new MetaError(
      "WRONG_CLUSTER",
      `${address} is not the Raft port of a raft-meta node. If it is a databend-meta node: mixed clusters are not ` +
        "possible, so move the data with metactl export and import. Otherwise, check the port number.",
    );
  }
  if (cause instanceof MetaError) {
    return new MetaError(cause.code, `${address}: ${cause.message}`, { cause });
  }
  const hint = wasConnected
    ? " Check that it is a Raft port, and that the raft_tls settings of both nodes agree."
    : "";
  return new MetaError("UNAVAILABLE", `cannot reach ${address}: ${getErrorMessage(cause)}.${hint}`, {
    cause,
  });
}
