import { createServer as createHttpServer, type RequestListener, type Server } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import fastify, { type FastifyInstance, type FastifyReply, type RouteOptions } from "fastify";
import type { Caller } from "../access/caller.ts";
import type { HostPort } from "../common/address.ts";
import { assertDefined } from "../common/assert.ts";
import { MetaError } from "../common/errors.ts";
import { LIMITS } from "../protocol/limits.ts";
import { ByteBudget } from "../transport/admission/byte-budget.ts";
import { keepNewestConnections } from "../transport/admission/connection-limit.ts";
import { listen } from "../transport/listen.ts";
import type { TlsMaterial } from "../transport/tls-material.ts";
import { ActivityRecorder } from "./activity-recorder.ts";
import type { AdminContext } from "./context.ts";
import { authorizeRequest } from "./authorize-request.ts";
import { sendError, sendText } from "./http-errors.ts";
import type { Route } from "./route.ts";
import { createClusterRoutes } from "./routes/cluster.ts";
import { createCommandRoutes } from "./routes/commands.ts";
import { createConsoleRoutes } from "./routes/console.ts";
import { createControlRoutes } from "./routes/control.ts";
import { createKeyListRoutes } from "./routes/key-list.ts";
import { createKeyRoutes } from "./routes/keys.ts";
import { createLeaseRoutes } from "./routes/leases.ts";
import { createProfileRoutes } from "./routes/profile.ts";
import { createStatusRoutes } from "./routes/status.ts";

export interface AdminPortOptions {
  readonly address: HostPort;
  readonly tls: TlsMaterial | undefined;
  /** Additional names to accept in the Host header, besides the local host name and the members' hosts. */
  readonly hostNames: readonly string[];
}

export interface ListeningPort {
  readonly address: HostPort;
  close(): Promise<void>;
}

export interface AdminPort extends ListeningPort {
  readonly routes: readonly Route[];
}

export const MAX_CONNECTIONS = 1024;
/** The total size of the request and response bodies in flight, however slow the clients are. */
const MAX_BODY_BYTES_IN_FLIGHT = 160 * 1024 * 1024;
const SERVER_LIMITS = {
  headersTimeout: 30_000,
  requestTimeout: 120_000,
  keepAliveTimeout: 72_000,
  // Large enough for a URL with the longest key, with every byte percent-encoded.
  maxHeaderSize: 4 * LIMITS.keyBytes,
};
/** Longer than the response time of the slowest route. */
const IDLE_TIMEOUT_MS = 360_000;

const SECURITY_HEADERS = {
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  "x-content-type-options": "nosniff",
  "cross-origin-resource-policy": "same-origin",
  "referrer-policy": "same-origin",
  "cache-control": "no-store",
};

export async function startAdminPort(context: AdminContext, options: AdminPortOptions): Promise<AdminPort> {
  const activity = new ActivityRecorder(context);
  const routes = [
    ...createStatusRoutes(context, activity),
    ...createClusterRoutes(context),
    ...createControlRoutes(context),
    ...createProfileRoutes(),
    ...createCommandRoutes(context),
    ...createKeyRoutes(context),
    ...createKeyListRoutes(context),
    ...createLeaseRoutes(context),
    ...createConsoleRoutes(),
  ];
  const app = createApp(context, options.tls);
  const budget = new ByteBudget(
    MAX_BODY_BYTES_IN_FLIGHT,
    "too many large values are in flight over HTTP. Try again shortly.",
  );
  for (const route of routes) app.route(createRouteOptions(route, context, options.hostNames, budget));

  const close = async () => {
    activity.stop();
    app.server.close().closeAllConnections();
    await app.close();
  };
  try {
    await app.ready();
    return { address: await listen(app.server, options.address, "admin_api_address"), routes, close };
  } catch (error) {
    await close();
    throw error;
  }
}

function createApp({ logger }: AdminContext, tls: TlsMaterial | undefined): FastifyInstance {
  const rejectSchema = () => {
    throw new Error("fastify schemas are not supported: validate the route's input with zod");
  };
  const app = fastify({
    serverFactory: (listener) => createServer(listener, tls),
    bodyLimit: 1024,
    frameworkErrors: (error, _request, reply) => void sendError(reply, error, logger),
    // Prevents fastify from loading its schema compilers, which are unused and would only take memory.
    schemaController: { compilersFactory: { buildValidator: rejectSchema, buildSerializer: rejectSchema } },
  });
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "buffer" }, (_request, body, done) => done(null, body));
  app.decorateRequest("caller");
  app.setErrorHandler((error, _request, reply) => sendError(reply, error, logger));
  app.setNotFoundHandler((request, reply) =>
    sendText(reply, 404, `there is no ${request.method} route at this path. See docs/http-api.md.`),
  );
  return app;
}

function createServer(handleRequest: RequestListener, tls: TlsMaterial | undefined): Server {
  const listener: RequestListener = (request, response) => {
    for (const [name, value] of Object.entries(SECURITY_HEADERS)) response.setHeader(name, value);
    handleRequest(request, response);
  };
  const httpsServer = tls && createHttpsServer({ ...SERVER_LIMITS, ...tls.options }, listener);
  tls?.onChange((options) => httpsServer?.setSecureContext(options));
  const server = httpsServer ?? createHttpServer(SERVER_LIMITS, listener);
  keepNewestConnections(server, MAX_CONNECTIONS);
  return server.setTimeout(IDLE_TIMEOUT_MS);
}

function createRouteOptions(
  route: Route,
  context: AdminContext,
  hostNames: readonly string[],
  budget: ByteBudget,
): RouteOptions {
  return {
    method: route.method,
    url: route.url,
    bodyLimit: route.bodyLimit,
    // Some GET routes change state, so a HEAD request must not run their handlers.
    exposeHeadRoute: route.level !== "control",
    // Runs before the body is read, so that only authorized callers can send a large body.
    onRequest: async (request, reply) => {
      request.setDecorator("caller", await authorizeRequest(context, hostNames, route.level, request.raw));
      checkPercentEncoding(request.url);
      if (route.bodyLimit === undefined) return;
      reserveBodyBytes(
        budget,
        reply,
        Math.min(Number(request.headers["content-length"] ?? Infinity), route.bodyLimit),
      );
    },
    handler: async (request, reply) => {
      const exchange = { request, reply };
      if (route.level === "status" || route.level === "page") return await route.handle(exchange);
      return await route.handle(
        exchange,
        assertDefined(request.getDecorator<Caller | undefined>("caller"), "the caller"),
      );
    },
    onSend: async (request, reply, payload) => {
      const isDataResponse = route.level === "user" && request.method === "GET" && reply.statusCode === 200;
      if (isDataResponse) reserveBodyBytes(budget, reply, (payload as Buffer | string).length);
    },
  };
}

/** The query parser would keep an invalid percent escape as literal text, which would address a different key. */
function checkPercentEncoding(url: string): void {
  try {
    decodeURIComponent(url);
  } catch (cause) {
    throw new MetaError("INVALID_ARGUMENT", "the URL is not percent-encoded UTF-8. Write % as %25.", {
      cause,
    });
  }
}

/** Reserves `byteCount` until `reply` is sent or its connection closes. Throws OVERLOADED if `budget` is exhausted. */
function reserveBodyBytes(budget: ByteBudget, reply: FastifyReply, byteCount: number): void {
  if (reply.raw.closed) return;
  const error = budget.reserve(byteCount);
  if (error) throw error;
  reply.raw.once("close", () => budget.release(byteCount));
}
