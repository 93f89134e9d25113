// The messages of proto/raftmeta/v1/service.proto, as proto-loader reads and writes them.
import type { MethodDefinition } from "@grpc/grpc-js";
import { MetaError, parseErrorCode } from "../common/errors.ts";
import { createMessageEncoder, loadProto, loadService } from "../grpc/proto-files.ts";

export interface Position {
  readonly clusterId: string;
  readonly epoch: number;
  readonly index: number;
}

export interface Cluster {
  readonly clusterId: string;
  readonly epoch: number;
  readonly term: number;
  readonly memberId: number;
  readonly leaderId?: number | undefined;
  readonly notReady: string;
  readonly stopping: boolean;
  readonly members: readonly { readonly id: number; readonly address: string }[];
}

export interface GetRequest {
  readonly keys: readonly string[];
  readonly local: boolean;
}

export interface ListRequest {
  readonly prefix: string;
  readonly startAfter?: string | undefined;
  readonly limit?: number | undefined;
  readonly local: boolean;
  readonly unchangedSince: Position | null;
}

export interface WatchRequest {
  readonly prefix: string;
  readonly exact: boolean;
  readonly after: Position | null;
  readonly initial: boolean;
}

export interface AwaitGrantRequest {
  readonly key: string;
  readonly ticket: number;
}

export type RequestBody = { readonly credit?: number } & (
  | { readonly kind: "write"; readonly write: Buffer }
  | { readonly kind: "get"; readonly get: GetRequest }
  | { readonly kind: "list"; readonly list: ListRequest }
  | { readonly kind: "watch"; readonly watch: WatchRequest }
  | { readonly kind: "awaitGrant"; readonly awaitGrant: AwaitGrantRequest }
  | { readonly kind: "watchHolders"; readonly watchHolders: string }
  | { readonly kind: "watchMembership"; readonly watchMembership: object }
  | { readonly kind: "reconfigure"; readonly reconfigure: string }
  | { readonly kind: "cancel"; readonly cancel: object }
  | { readonly kind?: undefined }
);

export type Request = RequestBody & { readonly id: number };

export interface Holder {
  readonly token: number;
  readonly value: Buffer;
}

export interface WireError {
  readonly code: string;
  readonly message: string;
}

export type SuccessResponseBody =
  | { readonly kind: "results"; readonly results: Buffer }
  | { readonly kind: "page"; readonly page: Buffer }
  | { readonly kind: "started"; readonly started: Position }
  | { readonly kind: "resync"; readonly resync: Position }
  | { readonly kind: "progress"; readonly progress: number }
  | { readonly kind: "token"; readonly token: number }
  | { readonly kind: "holders"; readonly holders: { readonly holders: readonly Holder[] } }
  | { readonly kind: "json"; readonly json: string };

export type ResponseBody = SuccessResponseBody | { readonly kind: "error"; readonly error: WireError };

export type Response = ResponseBody & { readonly ids: number[] };

export interface ClientMessage {
  readonly requests: readonly Request[];
}

export interface ServerMessage {
  readonly cluster: Cluster | null;
  readonly responses: readonly Response[];
}

export const PIPELINE_PROTO = "raftmeta/v1/service.proto";

/** The proto-loader options with which decoded messages have the types above. */
export const PIPELINE_LOADER_OPTIONS = { longs: Number, oneofs: true, defaults: true };

/** A member sends a message at least once per this interval. */
export const PIPELINE_KEEPALIVE_INTERVAL_MS = 1000;

const RESPONSE_OVERHEAD_BYTES = 128;

/** Keeps proto-loader's `responseDeserialize`: protobufjs 8 takes about twice as long to decode a `ServerMessage`. */
export function loadPipeline(): { Connect: MethodDefinition<ClientMessage, ServerMessage> } {
  const service = loadService(PIPELINE_PROTO, "raftmeta.v1.Pipeline", PIPELINE_LOADER_OPTIONS);
  const root = loadProto(PIPELINE_PROTO);
  const Connect = {
    ...(service.Connect as MethodDefinition<ClientMessage, ServerMessage>),
    requestSerialize: createMessageEncoder(root.lookupType("raftmeta.v1.ClientMessage")),
    responseSerialize: createMessageEncoder(root.lookupType("raftmeta.v1.ServerMessage")),
  };
  return { Connect };
}

/** Returns the credit that `response` consumes. The client and the server must compute the same value. */
export function computeCreditCost(response: ResponseBody): number {
  switch (response.kind) {
    case "page":
      return RESPONSE_OVERHEAD_BYTES + response.page.length;
    case "results":
      return RESPONSE_OVERHEAD_BYTES + response.results.length;
    case "json":
      return RESPONSE_OVERHEAD_BYTES + Buffer.byteLength(response.json);
    case "holders":
      return response.holders.holders.reduce((sum, { value }) => sum + value.length, RESPONSE_OVERHEAD_BYTES);
    default:
      return RESPONSE_OVERHEAD_BYTES;
  }
}

export function errorFromWire({ code, message }: WireError): MetaError {
  return new MetaError(parseErrorCode(code) ?? "UNKNOWN_FORMAT", message);
}
