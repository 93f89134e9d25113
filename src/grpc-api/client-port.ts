import type { HostPort } from "../common/address.ts";
import { LIMITS } from "../protocol/limits.ts";
import { startGrpcServer } from "../transport/grpc-server.ts";
import { PreAuthLimiter } from "../transport/admission/pre-auth-limiter.ts";
import type { TlsMaterial } from "../transport/tls-material.ts";
import type { ClientService } from "./client-service.ts";
import { createHeaderCheck } from "./header-check.ts";
import { createHealthService } from "./health.ts";
import { createMetaService, type MetaServiceDependencies } from "./meta-service/meta-service.ts";
import { WRITE_TIMEOUT_MS } from "./meta-service/writes.ts";
import { createReflectionServices } from "./reflection.ts";

/** Long enough for a write that has just arrived to receive its response. */
const CLOSE_GRACE_MS = WRITE_TIMEOUT_MS + 500;

/** The client library's largest batch, plus its envelope. MetaService applies its own lower limit. */
const TRANSPORT_LIMIT_BYTES = LIMITS.batchBytes + 1024 * 1024;

export interface ClientPortOptions extends MetaServiceDependencies {
  readonly address: HostPort;
  readonly tls?: TlsMaterial | undefined;
  /** Served in addition to MetaService, health and reflection. */
  readonly services: readonly ClientService[];
}

export interface ClientPort {
  /** The IP address and the port that were bound. */
  readonly address: HostPort;
  /** Lets calls in flight finish, and ends streams with UNAVAILABLE. Must be called before the node stops. */
  close(): Promise<void>;
}

export async function startClientPort(options: ClientPortOptions): Promise<ClientPort> {
  const services = [createMetaService(options), createHealthService(options.node), ...options.services];
  const server = await startGrpcServer({
    address: options.address,
    setting: "grpc_api_address",
    services: [...services, ...createReflectionServices(services.map(({ protoFile }) => protoFile))],
    maxMessageBytes: TRANSPORT_LIMIT_BYTES,
    tls: options.tls,
    preAuthLimiter: new PreAuthLimiter(createHeaderCheck(options.access)),
    metrics: options.stats.rpcs,
    onConnection: (socket) => options.stats.trackSocket(socket),
  });

  async function close(): Promise<void> {
    for (const service of services) service.close();
    await server.close(CLOSE_GRACE_MS);
  }
  return { address: server.address, close };
}
