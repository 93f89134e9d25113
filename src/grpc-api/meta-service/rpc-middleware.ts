import type { OutgoingHttpHeaders } from "node:http2";
import { status } from "@grpc/grpc-js";
import type { AccessControl } from "../../access/access-control.ts";
import type { Caller } from "../../access/caller.ts";
import { isIssuedTo } from "../../access/tokens.ts";
import { hasCode, MetaError } from "../../common/errors.ts";
import { toGrpcStatus } from "../../grpc/status.ts";
import type { NodeApi } from "../../node/interfaces/api.ts";
import { TOKEN_HEADER } from "../../databend/version.ts";
import type { Member } from "../../raft/membership.ts";
import type { GrpcConnection } from "../../transport/grpc-connection.ts";
import type { MessageReader } from "../../transport/message-reader.ts";
import type { ConnectionStats, RequestStats, RequestType } from "../../metrics/request-stats.ts";
import type { CallHandler } from "../../transport/serve-call.ts";
import type { ServerCall } from "../../transport/server-call.ts";
import { parseTokenHeader } from "../header-check.ts";
import { getAdvertisedEndpoint } from "./advertised-endpoint.ts";

const LEADER_HINT_HEADER = "x-databend-meta-leader-grpc-endpoint";
/**
 * At shutdown, reads get this long to finish: Databend's clients cannot retry a read after its headers have arrived.
 */
const READ_GRACE_MS = 1000;

export interface ServiceDependencies {
  readonly node: NodeApi;
  readonly access: AccessControl;
  readonly stats: RequestStats;
  /** The size limit of a request to MetaService. */
  readonly maxMessageBytes: number;
}

/** The handler must end the call itself. This lets a watch stream stay open after its handler has resolved. */
export type StreamingHandler<Input> = (call: ServerCall, input: Input, caller: Caller) => Promise<void>;
export type UnaryHandler = (call: ServerCall, request: Buffer, caller: Caller) => Buffer | Promise<Buffer>;

interface ConnectionState {
  readonly stats: ConnectionStats;
  /** The token header of the latest authenticated call. */
  tokenHeader: unknown;
  /** The caller of `tokenHeader`. Cached only for a token issued on this connection, which is valid until revoked. */
  caller: Caller | undefined;
}

/** Wraps RPC handlers with authentication, statistics, the leader hint, and the mapping of errors to statuses. */
export class RpcMiddleware {
  readonly #dependencies: ServiceDependencies;
  readonly #streamingCalls = new Map<ServerCall, RequestType>();
  readonly #connections = new WeakMap<GrpcConnection, ConnectionState>();
  #leaderHint:
    { readonly leader: Member | undefined; readonly headers: OutgoingHttpHeaders | undefined } | undefined;
  #isClosing = false;

  constructor(dependencies: ServiceDependencies) {
    this.#dependencies = dependencies;
  }

  wrapUnary(type: RequestType, handler: UnaryHandler): CallHandler {
    const respond = async (call: ServerCall, request: Buffer) => {
      const response = await handler(call, request, this.#authenticate(call, request));
      if (type.kind === "write") this.addLeaderHint(call);
      call.end(response);
    };
    return { onRequest: (call, request) => this.#runHandler(type, respond, call, request) };
  }

  wrapServerStreaming(type: RequestType, handler: StreamingHandler<Buffer>): CallHandler {
    const respond = (call: ServerCall, request: Buffer) =>
      handler(call, request, this.#admitStream(type, call, request));
    return { onRequest: (call, request) => this.#runHandler(type, respond, call, request) };
  }

  wrapBidirectional(type: RequestType, handler: StreamingHandler<MessageReader>): CallHandler {
    const respond = (call: ServerCall, requests: MessageReader) =>
      handler(call, requests, this.#admitStream(type, call));
    return { onRequestStream: (call, requests) => this.#runHandler(type, respond, call, requests) };
  }

  wrapLogin(
    type: RequestType,
    handler: (call: ServerCall, requests: MessageReader) => Promise<void>,
  ): CallHandler {
    const respond = (call: ServerCall, requests: MessageReader) => {
      this.#trackStream(type, call);
      return handler(call, requests);
    };
    return { onRequestStream: (call, requests) => this.#runHandler(type, respond, call, requests) };
  }

  /** Adds the leader's endpoint to the response headers, if the leader is another member. */
  addLeaderHint(call: ServerCall): void {
    const { leader, id } = this.#dependencies.node;
    if (!this.#leaderHint || this.#leaderHint.leader !== leader) {
      const endpoint = leader && leader.id !== id ? getAdvertisedEndpoint(leader.addresses) : undefined;
      this.#leaderHint = {
        leader,
        headers: endpoint === undefined ? undefined : { [LEADER_HINT_HEADER]: endpoint },
      };
    }
    call.responseMetadata = this.#leaderHint.headers;
  }

  failCall(call: ServerCall, error: unknown): void {
    const failure = toGrpcStatus(error);
    if (failure.code === status.UNAVAILABLE) this.addLeaderHint(call);
    call.fail(failure);
  }

  /** Fails streaming calls with UNAVAILABLE: reads after READ_GRACE_MS, others immediately. Unary calls may finish. */
  endStreams(): void {
    this.#isClosing = true;
    for (const [call, { kind }] of this.#streamingCalls)
      if (kind !== "read") this.failCall(call, createStoppingError());
    setTimeout(() => {
      for (const call of this.#streamingCalls.keys()) this.failCall(call, createStoppingError());
    }, READ_GRACE_MS).unref();
  }

  async #runHandler<Input>(
    type: RequestType,
    respond: (call: ServerCall, input: Input) => Promise<void>,
    call: ServerCall,
    input: Input,
  ): Promise<void> {
    const connection = this.#getConnectionState(call.connection).stats;
    const startedAtMs = connection.begin();
    let failureCount = 0;
    try {
      await respond(call, input);
    } catch (error) {
      failureCount = 1;
      this.failCall(call, error);
      if (hasCode(error, "DATA_DAMAGED")) this.#dependencies.node.onReadError(error);
    }
    connection.end(type, startedAtMs, 1, failureCount);
  }

  #trackStream(type: RequestType, call: ServerCall): void {
    if (this.#isClosing) throw createStoppingError();
    this.#streamingCalls.set(call, type);
    call.onClose(() => this.#streamingCalls.delete(call));
  }

  #admitStream(type: RequestType, call: ServerCall, request?: Buffer): Caller {
    this.#trackStream(type, call);
    const caller = this.#authenticate(call, request);
    call.onClose(caller.onRevoked((error) => this.failCall(call, error)));
    return caller;
  }

  #authenticate({ connection, headers }: ServerCall, request: Buffer | undefined): Caller {
    const { access, maxMessageBytes } = this.#dependencies;
    const state = this.#getConnectionState(connection);
    let { caller } = state;
    if (!caller || caller.isRevoked || state.tokenHeader !== headers[TOKEN_HEADER]) {
      const token = parseTokenHeader(headers);
      caller = access.authenticateWithToken(connection.address, token, connection.id);
      state.stats.user = caller.author.user;
      state.tokenHeader = headers[TOKEN_HEADER];
      state.caller = isIssuedTo(String(token), connection.id) ? caller : undefined;
    }
    if (request && request.length > maxMessageBytes) {
      throw new MetaError(
        "LIMIT_EXCEEDED",
        `the request has ${request.length} bytes, and grpc_api_max_message_size is ${maxMessageBytes}. Split it up.`,
      );
    }
    return caller;
  }

  #getConnectionState(connection: GrpcConnection): ConnectionState {
    return this.#connections.getOrInsertComputed(connection, this.#createConnectionState);
  }

  readonly #createConnectionState = ({ peer }: GrpcConnection): ConnectionState => ({
    stats: this.#dependencies.stats.getConnection(peer),
    tokenHeader: undefined,
    caller: undefined,
  });
}

function createStoppingError(): MetaError {
  return new MetaError("UNAVAILABLE", "this member is shutting down. Use another one.");
}
