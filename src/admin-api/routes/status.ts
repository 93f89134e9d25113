import { toDatabendNode, toDatabendStatus } from "../../databend/status.ts";
import type { ActivityRecorder } from "../activity-recorder.ts";
import { requireNode, getNotReadyReason, type AdminContext } from "../context.ts";
import { sendText } from "../http-errors.ts";
import { PeerMetrics } from "../metrics/peer-metrics.ts";
import { renderMetrics } from "../metrics/render.ts";
import { createNodeView } from "../node-view.ts";
import { parseQuery, nonNegativeIntegerParameter, type HttpExchange, type Route } from "../route.ts";

/** Routes that need no credentials. Each is served from memory, with or without a quorum. */
export function createStatusRoutes(context: AdminContext, activity: ActivityRecorder): Route[] {
  const peerMetrics = new PeerMetrics(context.peerTraffic);
  const sendMetrics = async ({ reply }: HttpExchange) => {
    const { contentType, text } = await renderMetrics(context, activity.eventLoopDelay, peerMetrics);
    return reply.type(contentType).send(text);
  };
  const handlers: Record<string, (exchange: HttpExchange) => unknown> = {
    "/v1/health": () => ({ status: "pass" }),
    "/v1/ready": ({ reply }) => {
      const reason = getNotReadyReason(context.getNode()?.getStatus());
      return reason === undefined ? { status: "pass" } : sendText(reply, 503, reason);
    },
    "/v1/cluster/nodes": () =>
      requireNode(context)
        .membership.members.map(toDatabendNode)
        .map((node) => ({
          ...node,
          grpc_api_advertise_address: node.grpc_api_advertise_address ?? undefined,
        })),
    "/v1/cluster/status": () => toDatabendStatus(requireNode(context).getStatus(), context.version),
    "/v1/cluster/membership": () => requireNode(context).getMembershipReport(),
    "/v1/node": () => createNodeView(context),
    "/v1/node/activity": ({ request }) =>
      activity.getSamplesAfter(parseQuery(request, { after: nonNegativeIntegerParameter.default(0) }).after),
    "/v1/metrics": sendMetrics,
    "/metrics": sendMetrics,
  };
  return Object.entries(handlers).map(([url, handle]) => ({ method: "GET", url, level: "status", handle }));
}
