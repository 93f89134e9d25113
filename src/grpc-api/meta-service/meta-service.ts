import type { RequestKind } from "../../metrics/request-stats.ts";
import type { ClientService } from "../client-service.ts";
import { serveClientInfo, serveClusterStatus, serveMemberList } from "./cluster-info.ts";
import { serveHandshake } from "./handshake.ts";
import { ReadHandlers } from "./reads.ts";
import {
  RpcMiddleware,
  type ServiceDependencies,
  type StreamingHandler,
  type UnaryHandler,
} from "./rpc-middleware.ts";
import { serveWatch } from "./watch.ts";
import { serveExport, serveKeysLayout, type ExportLines } from "./export.ts";
import { META_PROTO } from "./wire.ts";
import { serveKvApi, serveKvTransaction, serveTransaction } from "./writes.ts";

/**
 * Databend's HTTP/2 library (h2 0.4.17) counts each unread DATA frame below this size against a budget, and closes the
 * connection after about 100 such frames. Only the client knows how many are unread, so every write is padded.
 */
const MIN_RESPONSE_CHUNK_BYTES = 256;

export interface MetaServiceDependencies extends ServiceDependencies {
  readonly exportLines: ExportLines;
}

/** Databend's MetaService. Every member serves every RPC itself. */
export function createMetaService(dependencies: MetaServiceDependencies): ClientService {
  const { node, access, stats } = dependencies;
  const middleware = new RpcMiddleware(dependencies);
  const reads = new ReadHandlers(node, stats, middleware);

  const defineUnary = (name: string, kind: RequestKind, handler: UnaryHandler) => ({
    [name]: middleware.wrapUnary({ kind, name }, handler),
  });
  const defineStreaming = (name: string, kind: RequestKind, handler: StreamingHandler<Buffer>) => ({
    [name]: middleware.wrapServerStreaming({ kind, name }, handler),
  });

  const handlers = {
    Handshake: middleware.wrapLogin(
      { kind: "session", name: "Handshake" },
      serveHandshake.bind(undefined, access),
    ),
    KvGetMany: middleware.wrapBidirectional(
      { kind: "read", name: "KvGetMany" },
      reads.serveKvGetMany.bind(reads),
    ),
    ...defineStreaming("KvReadV1", "read", reads.serveKvReadV1.bind(reads)),
    ...defineStreaming("KvList", "read", reads.serveKvList.bind(reads)),
    ...defineStreaming("Watch", "watch", serveWatch.bind(undefined, dependencies, middleware)),
    ...defineStreaming("Export", "cluster", serveExport.bind(undefined, dependencies)),
    ...defineStreaming("ExportV1", "cluster", serveExport.bind(undefined, dependencies)),
    ...defineStreaming("SnapshotKeysLayout", "cluster", serveKeysLayout.bind(undefined, node)),
    ...defineUnary("Transaction", "write", serveTransaction.bind(undefined, node)),
    ...defineUnary("KvTransaction", "write", serveKvTransaction.bind(undefined, node)),
    ...defineUnary("KvApi", "write", serveKvApi.bind(undefined, node)),
    ...defineUnary("MemberList", "cluster", () => serveMemberList(node)),
    ...defineUnary("GetClusterStatus", "cluster", () => serveClusterStatus(node)),
    ...defineUnary("GetClientInfo", "session", serveClientInfo),
  };
  return {
    protoFile: META_PROTO,
    name: "meta.MetaService",
    handlers,
    minResponseChunkBytes: MIN_RESPONSE_CHUNK_BYTES,
    close: () => middleware.endStreams(),
  };
}
