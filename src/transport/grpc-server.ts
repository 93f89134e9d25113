import type { Http2SecureServer, ServerHttp2Session, ServerOptions } from "node:http2";
import { createServer, type Socket } from "node:net";
import {
  logVerbosity,
  Server,
  ServerCredentials,
  type ServiceDefinition,
  setLogVerbosity,
} from "@grpc/grpc-js";
import type { HostPort } from "../common/address.ts";
import { FLOW_CONTROL_WINDOW_BYTES } from "../grpc/channel-options.ts";
import { exposeHttp2Server } from "./grpc-js-internals.ts";
import { listen } from "./listen.ts";
import { AdmissionController, PORT_LIMITS, type PortLimits } from "./admission/admission-controller.ts";
import { createCallRouter, type RoutingOptions } from "./route-calls.ts";
import { createRequestBudgetInterceptor } from "./admission/streamed-requests.ts";
import type { TlsMaterial } from "./tls-material.ts";

const DEFAULT_GRACE_MS = 500;
const UNLIMITED = 2 ** 32 - 1;

const HTTP2_OPTIONS: ServerOptions = {
  // Node counts each stream that `StreamRateLimiter` rejects as an invalid frame, and would close the connection,
  // including its admitted calls.
  maxSessionInvalidFrames: UNLIMITED,
  // Databend's client resets a stream whenever it receives the response before the trailers, and Node would close the
  // connection after 1,000 resets. `PreAuthLimiter` limits resets before authentication, and `AdmissionController`
  // limits the handlers that still run after a reset.
  streamResetBurst: UNLIMITED,
  streamResetRate: UNLIMITED,
};

export interface GrpcServerOptions extends RoutingOptions {
  readonly address: HostPort;
  /** The config key of the address, for errors. */
  readonly setting: string;
  readonly limits?: PortLimits;
  readonly onConnection?: (socket: Socket) => void;
  /** If `tls` has a CA, clients must present a certificate signed by that CA. */
  readonly tls?: TlsMaterial | undefined;
}

export interface GrpcServer {
  /** The IP address and the port that were bound. */
  readonly address: HostPort;
  /**
   * Rejects new connections and calls immediately, and destroys open connections after `graceMs`. End streams first.
   */
  close(graceMs?: number): Promise<void>;
}

export async function startGrpcServer(options: GrpcServerOptions): Promise<GrpcServer> {
  // grpc-js would log the value of every header that it cannot parse, even from unauthenticated clients.
  setLogVerbosity(logVerbosity.NONE);
  const admission = new AdmissionController(options.limits ?? PORT_LIMITS);
  const server = new Server({
    "grpc.max_concurrent_streams": admission.limits.callsPerConnection,
    "grpc.max_receive_message_length": options.maxMessageBytes,
    interceptors: [createRequestBudgetInterceptor(admission)],
    // Frees the streams of unreachable clients. The timeout is long enough to tolerate a client that is only paused.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.enable_channelz": 0,
  });
  for (const service of options.services) {
    if ("definition" in service)
      server.addService(withResponseAccounting(service.definition, admission), service.implementation);
  }

  // Use a separate TCP listener: grpc-js would print its own error for a port in use, and cannot close a stuck
  // connection.
  const { injector, http2Server, serveStream } = exposeHttp2Server(
    server,
    createServerCredentials(options.tls),
    HTTP2_OPTIONS,
  );
  const sessions = new Set<ServerHttp2Session>();
  http2Server.on("session", (session: ServerHttp2Session) => {
    session.setLocalWindowSize(FLOW_CONTROL_WINDOW_BYTES);
    sessions.add(session.once("close", () => sessions.delete(session)));
  });
  http2Server.on("stream", createCallRouter(options, admission, serveStream));
  options.tls?.onChange((renewed) => (http2Server as Http2SecureServer).setSecureContext(renewed));

  const sockets = new Set<Socket>();
  const listener = createServer({ noDelay: true }, (socket) => {
    if (sockets.size >= admission.limits.connections && !closeOldestIdleSession(sessions, admission))
      return void socket.destroy();
    sockets.add(socket);
    socket.once("close", () => sockets.delete(socket));
    options.preAuthLimiter.addConnection(socket);
    options.onConnection?.(socket);
    injector.injectConnection(socket);
  });
  const address = await listen(listener, options.address, options.setting);

  async function close(graceMs = DEFAULT_GRACE_MS): Promise<void> {
    const graceTimer = setTimeout(() => {
      for (const socket of sockets) socket.destroy();
    }, graceMs);
    const closePromise = new Promise((resolve) => listener.close(resolve));
    injector.destroy();
    await closePromise;
    clearTimeout(graceTimer);
    server.forceShutdown();
  }
  return { address, close };
}

/** Closes the oldest connection without calls, so that idle ones cannot block a new client. Returns false if none. */
function closeOldestIdleSession(sessions: Set<ServerHttp2Session>, admission: AdmissionController): boolean {
  const activeSessions = admission.getActiveSessions();
  for (const session of sessions) {
    if (activeSessions.has(session)) continue;
    sessions.delete(session);
    session.destroy();
    return true;
  }
  return false;
}

function withResponseAccounting(
  definition: ServiceDefinition,
  admission: AdmissionController,
): ServiceDefinition {
  const methods = Object.entries(definition).map(([name, method]) => {
    const responseSerialize = (message: unknown): Buffer => {
      const bytes = method.responseSerialize(message);
      admission.recordResponseBytes(bytes.length);
      return bytes;
    };
    return [name, { ...method, responseSerialize }] as const;
  });
  return Object.fromEntries(methods);
}

function createServerCredentials(tls: TlsMaterial | undefined): ServerCredentials {
  if (!tls) return ServerCredentials.createInsecure();
  const { cert, key, ca } = tls.options;
  return ServerCredentials.createSsl(ca ?? null, [{ cert_chain: cert, private_key: key }], ca !== undefined);
}
