import { isDeepStrictEqual } from "node:util";
import type { ServiceDefinition } from "@grpc/grpc-js";
import type { AccessControl } from "../../access/access-control.ts";
import { parseBasicCredentials } from "../../access/basic-credentials.ts";
import { MetaError } from "../../common/errors.ts";
import { toGrpcStatus } from "../../grpc/status.ts";
import type { NodeApi } from "../../node/interfaces/api.ts";
import {
  PIPELINE_KEEPALIVE_INTERVAL_MS,
  type Cluster,
  loadPipeline,
  PIPELINE_PROTO,
} from "../../pipeline/messages.ts";
import { getRemoteAddress } from "../../common/remote-address.ts";
import type { RequestStats } from "../../metrics/request-stats.ts";
import type { ClientService } from "../client-service.ts";
import { decodeClientMessage } from "./bounded-decoding.ts";
import { ClientStream, type PipelineCall } from "./client-stream.ts";
import type { ServiceContext } from "./pending-request.ts";
import { RoundRobinScheduler } from "./round-robin-scheduler.ts";

/**
 * While the member is not ready it polls its status at this interval, so that clients need not wait for a keepalive.
 */
const READINESS_POLL_INTERVAL_MS = 50;

export interface PipelineOptions {
  readonly node: NodeApi;
  readonly access: AccessControl;
  readonly stats: RequestStats;
}

/** Creates `raftmeta.v1.Pipeline`, the service that the client library uses. */
export function createPipelineService({ node, access, stats }: PipelineOptions): ClientService {
  const context: ServiceContext = { node, stats, scheduler: new RoundRobinScheduler(), openViewCount: 0 };
  const streams = new Set<ClientStream>();
  let lastClusterInfo: Cluster | undefined;
  let readinessTimer: NodeJS.Timeout | undefined;
  let isClosed = false;

  function broadcastClusterInfo(): void {
    clearTimeout(readinessTimer);
    if (streams.size === 0) return;
    const cluster = getClusterInfo(node);
    if (cluster.notReady !== "")
      readinessTimer = setTimeout(broadcastClusterInfo, READINESS_POLL_INTERVAL_MS);
    if (isDeepStrictEqual(cluster, lastClusterInfo)) return;
    lastClusterInfo = cluster;
    for (const stream of streams) stream.sendClusterInfo(cluster);
  }

  async function acceptCall(call: PipelineCall): Promise<void> {
    const [authorization] = call.metadata.get("authorization");
    const credentials = parseBasicCredentials(authorization?.toString());
    const caller = await access.authenticateWithPassword(getRemoteAddress(call), credentials);
    if (isClosed) throw createStoppingError();
    if (call.cancelled) return;
    const stream: ClientStream = new ClientStream(call, caller, context, () => streams.delete(stream));
    streams.add(stream);
    broadcastClusterInfo();
    if (lastClusterInfo) stream.sendClusterInfo(lastClusterInfo);
  }

  // The node calls this listener in the middle of a state change, so its status is read in a microtask.
  const unsubscribe = node.onClusterChange(() => queueMicrotask(broadcastClusterInfo));
  const keepaliveTimer = setInterval(() => {
    broadcastClusterInfo();
    for (const stream of streams) stream.sendKeepalive();
  }, PIPELINE_KEEPALIVE_INTERVAL_MS).unref();

  return {
    protoFile: PIPELINE_PROTO,
    definition: createServiceDefinition(),
    implementation: {
      Connect: (call: PipelineCall) => {
        acceptCall(call).catch((error: unknown) => call.emit("error", toGrpcStatus(error)));
      },
    },
    close() {
      isClosed = true;
      unsubscribe();
      clearInterval(keepaliveTimer);
      clearTimeout(readinessTimer);
      for (const stream of streams) stream.end(createStoppingError());
    },
  };
}

function createServiceDefinition(): ServiceDefinition {
  const { Connect } = loadPipeline();
  return { Connect: { ...Connect, requestDeserialize: decodeClientMessage } };
}

function getClusterInfo(node: NodeApi): Cluster {
  const { membership, term, leader, notReady, phase } = node.getStatus();
  return {
    clusterId: membership.clusterId,
    epoch: membership.epoch,
    term,
    memberId: node.id,
    leaderId: leader?.id,
    notReady: notReady ?? "",
    stopping: phase === "stopping" || phase === "removed",
    members: membership.members.flatMap(({ id, addresses }) =>
      addresses.client === undefined ? [] : [{ id, address: addresses.client }],
    ),
  };
}

function createStoppingError(): MetaError {
  return new MetaError("UNAVAILABLE", "this member is stopping. Connect to another.");
}
