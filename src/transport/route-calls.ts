import type { Http2Session, IncomingHttpHeaders, ServerHttp2Session, ServerHttp2Stream } from "node:http2";
import type { ServiceDefinition, UntypedServiceImplementation } from "@grpc/grpc-js";
import { toGrpcStatus } from "../grpc/status.ts";
import { StreamRateLimiter } from "./admission/stream-rate-limiter.ts";
import { GrpcConnection } from "./grpc-connection.ts";
import type { PreAuthLimiter } from "./admission/pre-auth-limiter.ts";
import type { AdmissionController } from "./admission/admission-controller.ts";
import { ResponseScheduler } from "./response-scheduler.ts";
import type { RpcMetrics } from "../metrics/rpc-metrics.ts";
import { type CallHandler, serveCall } from "./serve-call.ts";
import { type MethodContext, ServerCall } from "./server-call.ts";

/** A service that is served directly on HTTP/2 streams, without grpc-js. Its handlers receive encoded messages. */
export interface DirectService {
  /** The full name, such as `meta.MetaService`. */
  readonly name: string;
  /** By method name. */
  readonly handlers: Readonly<Record<string, CallHandler>>;
  /** Response chunks shorter than this are padded with an unknown protobuf field. */
  readonly minResponseChunkBytes?: number;
}

export interface GrpcJsService {
  readonly definition: ServiceDefinition;
  readonly implementation: UntypedServiceImplementation;
}

export type GrpcService = DirectService | GrpcJsService;

export interface RoutingOptions {
  readonly services: readonly GrpcService[];
  /** The size limit of a request. Each service limits its own responses. */
  readonly maxMessageBytes: number;
  /** Limits the connections that have not authenticated. */
  readonly preAuthLimiter: PreAuthLimiter;
  readonly metrics?: RpcMetrics;
}

type StreamListener = (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) => void;

interface MethodRoute extends MethodContext {
  readonly serve: (call: ServerCall) => void;
}

/** Returns a `stream` listener that applies the port's limits to each new stream and dispatches it to its service. */
export function createCallRouter(
  { services, maxMessageBytes, preAuthLimiter, metrics }: RoutingOptions,
  admission: AdmissionController,
  serveByGrpcJs: StreamListener,
): StreamListener {
  const responseScheduler = new ResponseScheduler();
  const limits = { maxMessageBytes, admission };
  const delegateCall = ({ stream, headers }: ServerCall): void => {
    // grpc-js notices a reset only on `close`, which a paused stream never emits after NO_ERROR.
    stream.once("aborted", () => setImmediate(() => stream.destroy()));
    serveByGrpcJs(stream, headers);
  };
  const createRoute = (method: string, handler?: CallHandler, minResponseChunkBytes = 0): MethodRoute => ({
    admission,
    responseScheduler,
    minResponseChunkBytes,
    recordCall: metrics?.createRecorder(method) ?? (() => undefined),
    serve: handler ? (call) => serveCall(call, handler, limits) : delegateCall,
  });
  // A request that matches no route goes to grpc-js, which rejects it.
  const unknownRoute = createRoute("unknown");
  const routesByPath = new Map<string | undefined, MethodRoute>();
  for (const service of services) {
    if ("definition" in service) {
      for (const { path } of Object.values(service.definition))
        routesByPath.set(path, createRoute(path.slice(1)));
      continue;
    }
    for (const [name, handler] of Object.entries(service.handlers)) {
      const method = `${service.name}/${name}`;
      routesByPath.set(`/${method}`, createRoute(method, handler, service.minResponseChunkBytes));
    }
  }

  const rateLimiter = new StreamRateLimiter(admission.limits);
  const connections = new WeakMap<Http2Session, GrpcConnection>();
  const createConnection = (session: Http2Session) => new GrpcConnection(session as ServerHttp2Session);
  return (stream, headers) => {
    const { session } = stream;
    if (!session) return;
    const isGrpc = headers[":method"] === "POST" && headers["content-type"]?.startsWith("application/grpc");
    const route = (isGrpc ? routesByPath.get(headers[":path"]) : undefined) ?? unknownRoute;
    const call = new ServerCall(
      stream,
      headers,
      connections.getOrInsertComputed(session, createConnection),
      route,
    );
    rateLimiter.recordStream(session);
    const error = admission.admit(stream);
    if (error) call.fail(toGrpcStatus(error));
    else preAuthLimiter.admitCall(call, route.serve);
  };
}
