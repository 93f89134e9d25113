import type { IncomingHttpHeaders } from "node:http2";
import type { Socket } from "node:net";
import { MetaError } from "../../common/errors.ts";
import { FLOW_CONTROL_WINDOW_BYTES } from "../../grpc/channel-options.ts";
import { toGrpcStatus } from "../../grpc/status.ts";
import type { GrpcConnection } from "../grpc-connection.ts";
import { formatPeerAddress } from "../../common/remote-address.ts";
import type { ServerCall } from "../server-call.ts";

/** For all unauthenticated clients of one port. Logins, peer handshakes and health checks need far less. */
const PRE_AUTH_LIMITS = { connections: 2048, calls: 1024, bytesPerCall: 32 * 1024, resetsPerWindow: 1000 };
const RESET_WINDOW_MS = 30_000;

/**
 * Returns whether the headers authenticate the caller. On `false` the call runs within the limits. Throws to reject.
 */
export type HeaderCheck = (
  connection: GrpcConnection,
  headers: IncomingHttpHeaders,
) => boolean | Promise<boolean>;

type ServeCall = (call: ServerCall) => void;

interface UnauthenticatedConnection {
  readonly socket: Socket;
  resetWindowEndMs: number;
  resetCount: number;
}

/**
 * Limits a gRPC connection until a call on it has authenticated. This only bounds memory: the services still authorize
 * every call. At a limit the oldest connection is closed, so that idle connections cannot block new clients.
 */
export class PreAuthLimiter {
  readonly #checkHeaders: HeaderCheck;
  readonly #limits: typeof PRE_AUTH_LIMITS;
  /** By peer, oldest first. */
  readonly #unauthenticated = new Map<string, UnauthenticatedConnection>();
  readonly #calls = new Set<ServerCall>();
  /** Orphans are header checks and handlers that outlive their calls, such as the delay after a failed login. */
  #orphanCount = 0;
  readonly #orphanCountByAddress = new Map<string, number>();

  constructor(checkHeaders: HeaderCheck, limits = PRE_AUTH_LIMITS) {
    this.#checkHeaders = checkHeaders;
    this.#limits = limits;
  }

  /** Must be called before the TLS handshake, which may never finish. */
  addConnection(socket: Socket): void {
    const [oldest] = this.#unauthenticated;
    if (oldest && this.#unauthenticated.size >= this.#limits.connections) {
      this.#unauthenticated.delete(oldest[0]);
      oldest[1].socket.destroy();
    }
    const peer = formatPeerAddress(socket);
    this.#unauthenticated.set(peer, { socket, resetWindowEndMs: 0, resetCount: 0 });
    socket.once("close", () => {
      if (this.#unauthenticated.get(peer)?.socket === socket) this.#unauthenticated.delete(peer);
    });
  }

  /** Removes the pre-authentication limits from `connection`. */
  markAuthenticated(connection: GrpcConnection): void {
    if (connection.isAuthenticated || connection.session.destroyed) return;
    connection.isAuthenticated = true;
    this.#unauthenticated.delete(connection.peer);
    for (const call of this.#calls) if (call.connection === connection) this.#calls.delete(call);
    // The window grows only after authentication, because an unread stream buffers its whole window.
    connection.session.settings({ initialWindowSize: FLOW_CONTROL_WINDOW_BYTES });
  }

  admitCall(call: ServerCall, serve: ServeCall): void {
    if (call.connection.isAuthenticated) serve(call);
    else void this.#checkAndServe(call, serve);
  }

  async #checkAndServe(call: ServerCall, serve: ServeCall): Promise<void> {
    const { connection, headers } = call;
    try {
      this.#trackCall(call);
      this.#checkOrphanLimit(connection.address);
      const checkResult = this.#checkHeaders(connection, headers);
      if (typeof checkResult !== "boolean") call.handlerPromise = Promise.allSettled([checkResult]);
      // A synchronous result is applied without `await`, before other calls from the same socket read reach the limit.
      if (typeof checkResult === "boolean" ? checkResult : await checkResult)
        this.markAuthenticated(connection);
      else checkUncompressed(headers);
    } catch (error) {
      call.fail(toGrpcStatus(error));
    }
    if (call.isClosed) return;
    serve(call);
    if (!connection.isAuthenticated) this.#limitBytes(call);
  }

  /** An address without orphans is always accepted, so that one client cannot block all logins. */
  #checkOrphanLimit(address: string): void {
    if (this.#orphanCount < this.#limits.calls || !this.#orphanCountByAddress.has(address)) return;
    throw new MetaError(
      "OVERLOADED",
      "too many logins from this address are still being checked. Retry with backoff.",
    );
  }

  #adjustOrphanCount(address: string, delta: 1 | -1): void {
    const count = (this.#orphanCountByAddress.get(address) ?? 0) + delta;
    if (count > 0) this.#orphanCountByAddress.set(address, count);
    else this.#orphanCountByAddress.delete(address);
    this.#orphanCount += delta;
  }

  #trackCall(call: ServerCall): void {
    this.#calls.add(call);
    call.stream.once("close", () => {
      this.#calls.delete(call);
      if (call.handlerPromise && !call.connection.isAuthenticated) {
        this.#adjustOrphanCount(call.connection.address, 1);
        void call.handlerPromise.then(() => this.#adjustOrphanCount(call.connection.address, -1));
      }
      // A reset with the code NO_ERROR shows only in `aborted`.
      if (call.stream.rstCode !== 0 || call.stream.aborted) this.#recordReset(call.connection);
    });
    const [oldest] = this.#calls;
    if (!oldest || this.#calls.size <= this.#limits.calls) return;
    this.#calls.delete(oldest);
    oldest.connection.session.destroy();
  }

  #recordReset({ peer, session }: GrpcConnection): void {
    const state = this.#unauthenticated.get(peer);
    if (!state) return;
    const nowMs = performance.now();
    if (nowMs >= state.resetWindowEndMs) {
      state.resetWindowEndMs = nowMs + RESET_WINDOW_MS;
      state.resetCount = 0;
    }
    if (++state.resetCount > this.#limits.resetsPerWindow) session.destroy();
  }

  /** The service already reads the stream or has paused it, so adding a `data` listener does not start the flow. */
  #limitBytes({ stream, connection }: ServerCall): void {
    let remainingBytes = this.#limits.bytesPerCall;
    const countBytes = (chunk: Buffer) => {
      if (connection.isAuthenticated) stream.off("data", countBytes);
      else if ((remainingBytes -= chunk.length) < 0) connection.session.destroy();
    };
    stream.on("data", countBytes);
  }
}

/** A few compressed bytes can expand to the maximum message size. */
function checkUncompressed(headers: IncomingHttpHeaders): void {
  if ((headers["grpc-encoding"] ?? "identity") === "identity") return;
  throw new MetaError(
    "INVALID_ARGUMENT",
    "a call without a login cannot be compressed. Turn compression off.",
  );
}
