import { status, type sendUnaryData, type ServerUnaryCall, type ServerWritableStream } from "@grpc/grpc-js";
import { protoPath, service as definition, type ServingStatus } from "grpc-health-check";
import type { NodeApi } from "../node/interfaces/api.ts";
import type { ClientService } from "./client-service.ts";

const POLL_INTERVAL_MS = 250;

interface Request {
  readonly service: string;
}

interface Response {
  readonly status: ServingStatus | "SERVICE_UNKNOWN";
}

/**
 * The standard gRPC health service. The empty name and `meta.MetaService` are SERVING while this member can serve reads
 * and writes. `liveness` is always SERVING, because restarting a member does not help when its peers are down.
 */
export function createHealthService(node: NodeApi): ClientService {
  const watchers = new Map<ServerWritableStream<Request, Response>, Response["status"] | undefined>();

  function getStatuses(): Map<string, Response> {
    const ready: Response = { status: node.getStatus().notReady === undefined ? "SERVING" : "NOT_SERVING" };
    return new Map([
      ["", ready],
      ["meta.MetaService", ready],
      ["liveness", { status: "SERVING" }],
    ]);
  }

  function notifyWatchers(): void {
    if (watchers.size === 0) return;
    const current = getStatuses();
    for (const [call, lastSentStatus] of watchers) {
      const response = current.get(call.request.service) ?? { status: "SERVICE_UNKNOWN" };
      if (response.status === lastSentStatus || call.writableNeedDrain) continue;
      watchers.set(call, response.status);
      call.write(response);
    }
  }
  const pollTimer = setInterval(notifyWatchers, POLL_INTERVAL_MS).unref();

  const implementation = {
    check(call: ServerUnaryCall<Request, Response>, respond: sendUnaryData<Response>) {
      const response = getStatuses().get(call.request.service);
      if (response) respond(null, response);
      else
        respond({
          code: status.NOT_FOUND,
          details: 'unknown service. Ask for "", meta.MetaService or liveness.',
        });
    },
    list(_call: unknown, respond: sendUnaryData<object>) {
      respond(null, { statuses: Object.fromEntries(getStatuses()) });
    },
    watch(call: ServerWritableStream<Request, Response>) {
      watchers.set(call, undefined);
      call.once("cancelled", () => watchers.delete(call));
    },
  };

  function close(): void {
    clearInterval(pollTimer);
    for (const call of watchers.keys()) {
      call.emit("error", { code: status.UNAVAILABLE, details: "this member is shutting down." });
    }
  }
  return { protoFile: protoPath, definition, implementation, close };
}
